"""What a MODEL argument means: an ONNX file, a cfg with its weights, or a bundled model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.names import Names, format_names, numbered
from bindweed_cli.model.record import Record, stamp_cfg

# Running an export never waits for Darknet's readers.
if TYPE_CHECKING:
    from bindweed_cli.darknet.network import Network
    from bindweed_cli.darknet.weights import Weights


@dataclass(frozen=True)
class DarknetModel:
    network: "Network"
    weights: "Weights"
    record: Record

    def to_onnx(self, *, half: bool = False) -> bytes:
        from bindweed_cli.model.export.graph import build_onnx  # onnx is slow to import

        return build_onnx(self.network, self.weights, self.record, half=half)

    def files(self, threshold: float) -> dict[str, bytes | str]:
        from bindweed_cli.darknet.cfg import encode_cfg
        from bindweed_cli.darknet.network import parse_network

        record = replace(self.record, threshold=threshold)
        cfg = stamp_cfg(self.network.text, record)
        stamped = DarknetModel(parse_network(cfg), self.weights, record)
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
    if isinstance(model, str) and model in bundled and not _is_a_run(path):
        return bundled[model]
    if not path.exists():
        raise BindweedError(f"{model}: no such file, and no bundled model of that name ({', '.join(bundled)}).")
    trained = path / f"best{bundled_suffix}"
    if trained.is_file():
        return trained
    if path.is_dir() and (path / "best.onnx").is_file():
        raise BindweedError(f"{model} has no best.cfg. This needs a Darknet model, which a two-stage one is not.")
    if path.is_dir() or path.suffix.lower() == ".weights":
        raise BindweedError(f"{model} is not a model. Give an .onnx file, or a .cfg with its .weights beside it.")
    return path


def _is_a_run(folder: Path) -> bool:
    """A run's folder wins over a bundled model of its name, even unfinished. A folder of photos does not."""
    return any(any(folder.glob(pattern)) for pattern in ("best.*", ".bindweed-train", ".bindweed-twostage"))


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def read_darknet_model(cfg: StrPath, weights: StrPath | None = None, names: StrPath | None = None) -> DarknetModel:
    """Read a cfg and its weights and names, which by default have the cfg's stem."""
    from bindweed_cli.darknet.network import read_network
    from bindweed_cli.darknet.weights import read_weights

    network = read_network(cfg)
    weights = Path(weights or Path(cfg).with_suffix(".weights"))
    if not weights.is_file():
        raise BindweedError(f"{cfg} needs weights, and {weights} does not exist. Give them with --weights.")
    names = names or names_file_of(cfg, network.classes)
    return DarknetModel(network, read_weights(weights, network), Record.of(network, class_names(network, names)))


def names_file_of(cfg: StrPath, classes: int) -> Path | None:
    """Find a cfg's names: by its stem, in cfg/coco.data as `darknet detect` does, or in a file beside it."""
    cfg = Path(cfg)
    if cfg.with_suffix(".names").is_file():
        return cfg.with_suffix(".names")
    for path in (cfg.with_suffix(".data"), cfg.with_name("coco.data"), Path("cfg/coco.data")):
        if _names_in(path, classes):
            return path
    # A file with another cfg's stem belongs to that one.
    others = [path for pattern in ("*.names", "*.data", "classes.txt") for path in sorted(cfg.parent.glob(pattern))]
    beside = {_names_in(path, classes): path for path in others if not path.with_suffix(".cfg").exists()}
    fitting = [path for names, path in beside.items() if names]
    if len(fitting) > 1:
        notes.warning(f"{some_of([path.name for path in fitting])} could each name {cfg}'s classes. Give --names.")
    return fitting[0] if len(fitting) == 1 else None


def _names_in(path: Path, classes: int) -> Names:
    """Return the names that a file gives, if it exists and gives so many."""
    try:
        return fitting_names(path, classes, "the model") if path.is_file() else ()
    except BindweedError:
        return ()


def class_names(network: "Network", path: StrPath | None) -> Names:
    return fitting_names(path, network.classes, network.source) if path else numbered(network.classes)


def fitting_names(path: StrPath, classes: int, model: StrPath) -> Names:
    from bindweed_cli.darknet.data_file import read_given_names

    names = read_given_names(path)
    if len(names) != classes:
        raise BindweedError(f"{path} names {len(names)} classes, but {model} has {classes}.")
    return names
