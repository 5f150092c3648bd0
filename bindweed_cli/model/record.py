"""The small, versioned record that travels with every model."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.errors import BindweedError, some_of
from bindweed_cli.core.names import Names, class_numbers
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.imaging.photo_files import Size

if TYPE_CHECKING:
    from bindweed_cli.darknet.network import Network

VERSION = 4
DEFAULT_THRESHOLD = 0.25
PREDICTED_RECORD = "predictions.record"  # in `detect`'s folder: its model's record, with the threshold that it used
FamilyName = Literal["bindweed", "twostage", "darknet", "ultralytics"]
_CFG_LINE = re.compile(r"^\ufeff?# bindweed: (.*)\n?", re.MULTILINE)
_WINDOW = 2048  # a large window has few seams
_LARGE_PLANT, _FEW = 192, 0.03  # network pixels; a share of the plants
# Darknet has no key for these.
_IN_CFG_LINE = ("threshold", "mm_per_pixel", "grey", "crops", "accuracy", "trained_on", "min_zoom", "photo_size")


@dataclass(frozen=True)
class Accuracy:
    """What was measured on labelled photos that the model had not learned. Errors are means per photo, by class."""

    photos: int
    map50: float
    map50_range: tuple[float, float] | None  # None if the photos were too few
    count_error: tuple[float, ...]
    count_bias: tuple[float, ...]  # found minus true
    cover_error: tuple[float, ...] | None = None  # in percentage points; None if the photos had no masks
    cover_bias: tuple[float, ...] | None = None


@dataclass(frozen=True)
class Record:
    """All that turning a photo into boxes takes, beside the network itself."""

    names: Names
    size: Size
    letterbox: bool  # keep the photo's proportions, rather than stretch it
    family: FamilyName  # whose way of seeing photos the network was trained on
    stride: int
    heads: tuple[Decoding, ...] = ()
    nms_beta: float | None = None
    threshold: float = DEFAULT_THRESHOLD
    mm_per_pixel: float | None = None  # on the ground, per network pixel
    wiener: int = 1  # the side of the filter's window; 1 changes nothing
    grey: bool = False  # it was trained on photos without colour
    fixed_input: bool = False  # the network takes no other size
    crops: tuple[int, ...] | None = None  # the classes that are crop; None if nobody has said
    accuracy: Accuracy | None = None
    trained_on: tuple[str, ...] = ()  # the fingerprints of the photos that it, or its start, has learned
    min_zoom: float = 0.5  # the ladder's first zoom; at zoom 1 a photo fills the input
    photo_size: Size | None = None  # the median of its training photos
    score_floor: float = 0.0  # the network itself drops what scores less

    def with_zooms(self, photos: Sequence[Size], plant_sides: ArrayLike) -> "Record":
        """Fit the ladder to the training photos' own sizes, and to their plants' longer sides in network pixels."""
        is_large = np.asarray(plant_sides) > _LARGE_PLANT
        min_zoom = 0.5 if np.count_nonzero(is_large) > _FEW * is_large.size else 1.0
        width, height = sorted(photos, key=math.prod)[len(photos) // 2]
        return replace(self, min_zoom=min_zoom, photo_size=(int(width), int(height)))

    def with_crops(self, crops: Sequence[str]) -> "Record":
        """Return this record with these classes as the crop, if any are given."""
        return replace(self, crops=tuple(sorted(set(class_numbers(crops, self.names))))) if crops else self

    @property
    def weeds(self) -> list[int] | None:
        """The classes that are not crop. Where the crop is unknown, a class called `weed`, or else None."""
        if self.crops is not None:
            return [number for number in range(len(self.names)) if number not in self.crops]
        return [self.names.index("weed")] if "weed" in self.names else None

    def require_weeds(self, stated: Sequence[str] = ()) -> list[int]:
        """Return the `stated` classes or, without any, the model's weeds."""
        weeds = class_numbers(stated, self.names) if stated else self.weeds
        if weeds is None:
            raise BindweedError(
                f"The model does not say which of its classes are crop: {some_of(self.names, 8)}. "
                "Name each crop with --crop CLASS."
            )
        return weeds

    @property
    def window(self) -> Size:
        """The most of a large picture that the network is shown at once, in its own pixels."""
        side = max(_WINDOW, 2 * max(self.size))
        return self.size if self.fixed_input else (side, side)

    def working_size(self, photo: Size) -> Size:
        """Return the size at which the network sees a photo, padding aside."""
        if not self.letterbox:
            return self.size
        (width, height), (across, down) = photo, self.size
        if across * height < down * width:
            return across, max(1, height * across // width)
        return max(1, width * down // height), down

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **asdict(self)})

    @staticmethod
    def from_json(text: str, source: str) -> "Record":
        fields = _versioned(text, source)
        try:
            if "family" not in fields:  # versions 1 and 2
                family = "darknet" if fields.pop("as_darknet") else "bindweed"
                fields["family"] = "twostage" if fields.pop("two_stage", False) else family
            fields["heads"] = tuple(Decoding(**head) for head in fields["heads"])
            record = Record(**fields)
        except (KeyError, TypeError):
            raise _damaged(source) from None
        if record.family not in get_args(FamilyName):
            raise _damaged(source)
        return record

    @staticmethod
    def of(network: "Network", names: Names) -> "Record":
        """Read the record from a cfg. What Darknet has no key for is in a `# bindweed:` comment."""
        line = _CFG_LINE.search(network.text)
        extras = _versioned(line[1], network.source) if line else {}
        heads = list(network.heads.values())
        return Record(
            names=names,
            size=(network.input.width, network.input.height),
            letterbox=network.letterbox,
            family="bindweed" if line else "darknet",
            stride=network.stride,
            heads=tuple(head.decoding for head in heads),
            nms_beta=heads[-1].nms_beta if heads else None,
            **{name: extras[name] for name in _IN_CFG_LINE if name in extras},
        )


def stamp_cfg(text: str, record: Record) -> str:
    """Mark a cfg as trained on bindweed's pixels, and add what Darknet has no key for."""
    fields = asdict(record)
    extras = {"version": VERSION} | {name: fields[name] for name in _IN_CFG_LINE}
    return f"# bindweed: {json.dumps(extras)}\n" + _CFG_LINE.sub("", text).removeprefix("\ufeff")


def _versioned(text: str, source: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = _with_tuples(json.loads(text))
        version = fields.pop("version")
        if version > VERSION:
            raise BindweedError(f"{source} has model format {version}, from a newer bindweed. Upgrade bindweed.")
        if not 0 <= fields["threshold"] <= 1:
            raise _damaged(source)
        if version < 4:
            fields["min_zoom"] = 1.0  # its threshold was chosen on one look
        if fields.get("accuracy"):
            fields["accuracy"] = Accuracy(**fields["accuracy"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(source) from None
    return fields


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(one) for key, one in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _damaged(source: str) -> BindweedError:
    return BindweedError(f"{source}: bindweed's model record is damaged. Restore the file from a copy.")
