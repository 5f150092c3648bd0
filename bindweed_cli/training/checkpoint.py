"""What lets a killed run carry on, as plain arrays and JSON: loading it can run no code."""

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.darknet.architectures import ARCHITECTURES
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.training.settings import Settings

CHECKPOINT, VERSION = "checkpoint.npz", 3
Arrays = dict[str, NDArray[Any]]


@dataclass
class Progress:
    seconds: float = 0.0
    best_step: int = 0
    log: list[tuple[int, float, float, float | None]] = field(default_factory=list)  # step, seconds, loss, mAP50

    @property
    def maps(self) -> list[tuple[int, float]]:
        return [(step, score) for step, _, _, score in self.log if score is not None]


@dataclass
class RunState:
    """All of a checkpoint but its tensors."""

    settings: Settings
    design: str  # a cfg, or a two-stage design as JSON
    names: Names
    checksum: int | None = None  # of the data
    learned_before: tuple[str, ...] = ()  # the fingerprints of the start's photos
    fine_tunes: bool = False  # the start had weights for every layer
    progress: Progress = field(default_factory=Progress)
    step: int = 0
    seen: int = 0


def format_checkpoint(state: RunState, arrays: Arrays) -> bytes:
    file = io.BytesIO()
    contents: dict[str, Any] = {"facts": json.dumps({"version": VERSION, **asdict(state)}), **arrays}
    np.savez(file, **contents)
    return file.getvalue()


def read_checkpoint(path: Path, given: Settings) -> tuple[RunState, Arrays]:
    """Read a checkpoint of any format. `given` supplies the settings that format 1 did not store."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
        fields = json.loads(str(arrays.pop("facts")))
        version = fields["version"]
        if version > VERSION:
            raise BindweedError(f"{path} has checkpoint format {version}, from a newer bindweed. Upgrade bindweed.")
        fields = _from_format_1(fields, given) if version == 1 else fields
        return msgspec.convert(_from_format_2(fields) if version <= 2 else fields, RunState), arrays
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, msgspec.ValidationError):
        raise BindweedError(
            f"{path} is damaged. Start a new run in another --out; with --init and this folder, it keeps what was "
            "learned."
        ) from None


def _from_format_1(fields: dict[str, Any], given: Settings) -> dict[str, Any]:
    progress = fields["progress"]
    design = cfg = progress["cfg"]
    settings = asdict(given) | {name: progress[name] for name in ("recipe", "seed", "steps", "minutes")}
    if design.startswith("{"):
        parts = json.loads(design)
        cfg, backbone = parts["cfg"], "resnet18" if parts["frozen"] else "paper"
        settings |= {"recipe": "twostage", "backbone": backbone, "scales": len(parts["stages"])}
        settings["wiener"] = parts["wiener"]
    shape = parse_network(cfg, CHECKPOINT).input
    settings["size"] = shape.width, shape.height
    settings["arch"] = next((name for name in ARCHITECTURES if f"\n# {name}: " in cfg), given.arch)
    return fields | {"settings": settings, "design": design, "names": progress["names"]}


def _from_format_2(fields: dict[str, Any]) -> dict[str, Any]:
    """Without --valid, its checksum covered held-out photos, which the quick recipe went on to learn."""
    settings = fields["settings"] | {"holds_out": fields["settings"]["recipe"] != "quick"}
    return fields | {"settings": settings, "checksum": fields.get("fingerprint") if settings["valid"] else None}
