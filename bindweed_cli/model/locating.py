"""What a MODEL argument means: an ONNX file, a cfg with its weights, or a bundled model."""

from dataclasses import dataclass, replace
from pathlib import Path

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.names import Names, format_names, numbered, read_names
from bindweed_cli.darknet.cfg import encode_cfg
from bindweed_cli.darknet.network import Network, parse_network, read_network
from bindweed_cli.darknet.weights import Weights, read_weights
from bindweed_cli.model.record import Record, stamp_cfg


@dataclass(frozen=True)
class DarknetModel:
    network: Network
    weights: Weights
    record: Record

    def as_darknet_runs_it(self, *, letterbox: bool = False) -> "DarknetModel":
        record = replace(self.record, as_darknet=True, letterbox=letterbox or self.record.letterbox)
        return replace(self, record=record)

    def to_onnx(self, *, half: bool = False) -> bytes:
        from bindweed_cli.model.graph import build_onnx  # onnx is slow to import

        return build_onnx(self.network, self.weights, self.record, half=half)

    def files(self, threshold: float) -> dict[str, bytes | str]:
        cfg = stamp_cfg(self.network.text, threshold, self.record.mm_per_pixel)
        stamped = DarknetModel(parse_network(cfg), self.weights, replace(self.record, threshold=threshold))
        return {
            ".weights": self.weights.to_bytes(),
            ".cfg": encode_cfg(cfg),
            ".names": format_names(self.record.names),
            ".onnx": stamped.to_onnx(),
        }


def bundled_folder() -> Path:
    """Return `weights/`: inside the package once installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "weights" if (package / "weights").is_dir() else package.parent / "weights"


def locate_model(model: StrPath, bundled_suffix: str = ".onnx") -> Path:
    """Return the .onnx or .cfg file that a MODEL argument stands for."""
    path = Path(model)
    bundled = {file.stem: file for file in sorted(bundled_folder().glob(f"*{bundled_suffix}"))}
    if isinstance(model, str) and model in bundled:
        return bundled[model]
    if not path.exists():
        raise BindweedError(f"{model}: no such file, and no bundled model of that name ({', '.join(bundled)}).")
    if path.is_dir() and (trained := path / f"best{bundled_suffix}").is_file():
        return trained
    if path.is_dir() and (path / "best.onnx").is_file():
        raise BindweedError(f"{model} has no best.cfg. This needs a Darknet model, which a two-stage one is not.")
    if path.is_dir() or path.suffix.lower() == ".weights":
        raise BindweedError(f"{model} is not a model. Give an .onnx file, or a .cfg with its .weights beside it.")
    return path


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_darknet_model(cfg: StrPath, weights: StrPath | None = None, names: StrPath | None = None) -> DarknetModel:
    """Read a cfg and its weights and names, which by default have the cfg's stem."""
    network = read_network(cfg)
    weights = Path(weights or Path(cfg).with_suffix(".weights"))
    if not weights.is_file():
        raise BindweedError(f"{cfg} needs weights, and {weights} does not exist. Give them with --weights.")
    if names is None and (beside := Path(cfg).with_suffix(".names")).is_file():
        names = beside
    return DarknetModel(network, read_weights(weights, network), Record.of(network, class_names(network, names)))


def class_names(network: Network, path: StrPath | None) -> Names:
    return fitting_names(path, network.classes, network.source) if path else numbered(network.classes)


def fitting_names(path: StrPath, classes: int, model: StrPath) -> Names:
    names = read_names(path)
    if len(names) != classes:
        raise BindweedError(f"{path} names {len(names)} classes, but {model} has {classes}.")
    return names
