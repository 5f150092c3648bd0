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
from bindweed_cli.model.record import DEFAULT_THRESHOLD
from bindweed_cli.training.drafts import Drafts
from bindweed_cli.training.settings import Settings

CHECKPOINT, VERSION = "checkpoint.npz", 2
Arrays = dict[str, NDArray[Any]]


@dataclass
class Progress:
    seconds: float = 0.0
    best_map: float = -1.0
    best_step: int = 0
    threshold: float = DEFAULT_THRESHOLD
    log: list[tuple[int, float, float, float | None]] = field(default_factory=list)  # step, seconds, loss, mAP50
    drafts: Drafts | None = None

    @property
    def has_widened(self) -> bool:
        """Tell whether the held-out and unlabelled photos have joined the training ones."""
        return self.drafts is not None


@dataclass
class Facts:
    """All of a checkpoint but its tensors."""

    settings: Settings
    design: str  # a cfg, or a two-stage design as JSON
    names: Names
    fingerprint: int | None  # of the photos' names and labels; format 1 has none
    progress: Progress = field(default_factory=Progress)
    step: int = 0
    seen: int = 0


def format_checkpoint(facts: Facts, arrays: Arrays) -> bytes:
    file = io.BytesIO()
    contents: dict[str, Any] = {"facts": json.dumps({"version": VERSION, **asdict(facts)}), **arrays}
    np.savez(file, **contents)
    return file.getvalue()


def read_checkpoint(path: Path, given: Settings) -> tuple[Facts, Arrays]:
    """Read a checkpoint of any format. `given` supplies the settings that format 1 did not store."""
    try:
        with np.load(path) as file:
            arrays = dict(file)
        fields = json.loads(str(arrays.pop("facts")))
        version = fields["version"]
        if version > VERSION:
            raise BindweedError(f"{path} has checkpoint format {version}, from a newer bindweed. Upgrade bindweed.")
        return msgspec.convert(_from_format_1(fields, given) if version == 1 else fields, Facts), arrays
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
    return fields | {"settings": settings, "design": design, "names": progress["names"], "fingerprint": None}
