"""The small, versioned record that travels with every model."""

import json
import re
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.imaging.photo_files import Size

if TYPE_CHECKING:
    from bindweed_cli.darknet.network import Network

VERSION = 3
DEFAULT_THRESHOLD = 0.25
FamilyName = Literal["bindweed", "twostage", "darknet", "ultralytics"]
_CFG_LINE = re.compile(r"^\ufeff?# bindweed: (.*)\n?", re.MULTILINE)
_WINDOW = 2048  # a large window has few seams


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
            if "family" not in fields:
                fields["family"] = _family_of_flags(fields.pop("as_darknet"), fields.pop("two_stage", False))
            heads = [head | {"anchors": tuple(map(tuple, head["anchors"]))} for head in fields["heads"]]
            fields.update(names=tuple(fields["names"]), size=tuple(fields["size"]))
            fields.update(heads=tuple(Decoding(**head) for head in heads))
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
            threshold=extras.get("threshold", DEFAULT_THRESHOLD),
            mm_per_pixel=extras.get("mm_per_pixel"),
            grey=extras.get("grey", False),
        )


def stamp_cfg(
    text: str, threshold: float = DEFAULT_THRESHOLD, mm_per_pixel: float | None = None, *, grey: bool = False
) -> str:
    """Mark a cfg as trained on bindweed's pixels, with what Darknet has no key for."""
    extras = {"version": VERSION, "threshold": threshold, "mm_per_pixel": mm_per_pixel, "grey": grey}
    return f"# bindweed: {json.dumps(extras)}\n" + _CFG_LINE.sub("", text).removeprefix("\ufeff")


def _family_of_flags(as_darknet: bool, two_stage: bool) -> FamilyName:
    """Versions 1 and 2 have these in place of a family."""
    if two_stage:
        return "twostage"
    return "darknet" if as_darknet else "bindweed"


def _versioned(text: str, source: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(text)
        version = fields.pop("version")
        if version > VERSION:
            raise BindweedError(f"{source} has model format {version}, from a newer bindweed. Upgrade bindweed.")
        if not 0 <= fields["threshold"] <= 1:
            raise _damaged(source)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(source) from None
    return fields


def _damaged(source: str) -> BindweedError:
    return BindweedError(f"{source}: bindweed's model record is damaged. Restore the file from a copy.")
