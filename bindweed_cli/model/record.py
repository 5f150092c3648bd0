"""The small, versioned record that travels with every model."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.darknet.layers import Decoding
from bindweed_cli.darknet.network import Network
from bindweed_cli.imaging.photo_files import Size

VERSION, _DARKNET_VERSION = 2, 1  # version 2 adds two-stage models
DEFAULT_THRESHOLD = 0.25
_CFG_LINE = re.compile(r"^\ufeff?# bindweed: (.*)\n?", re.MULTILINE)


@dataclass(frozen=True)
class Record:
    """All that turning a photo into boxes takes, beside the network itself."""

    names: Names
    size: Size
    letterbox: bool  # keep the photo's proportions, rather than stretch it
    as_darknet: bool  # Darknet's float resize, full padding and unclipped boxes, rather than the fast path
    stride: int
    heads: tuple[Decoding, ...]
    nms_beta: float | None
    threshold: float = DEFAULT_THRESHOLD
    mm_per_pixel: float | None = None  # on the ground, per network pixel
    two_stage: bool = False  # the network returns boxes and scores, and has no heads to decode
    wiener: int = 1  # the side of the filter's window; 1 changes nothing

    def working_size(self, photo: Size) -> Size:
        """Return the size at which the network sees a photo, padding aside."""
        if not self.letterbox:
            return self.size
        (width, height), (across, down) = photo, self.size
        if across * height < down * width:
            return across, max(1, height * across // width)
        return max(1, width * down // height), down

    def to_json(self) -> str:
        fields = asdict(self)
        if not self.two_stage:  # so that a robot with an older bindweed runs the model too
            del fields["two_stage"], fields["wiener"]
        return json.dumps({"version": VERSION if self.two_stage else _DARKNET_VERSION, **fields})

    @staticmethod
    def from_json(text: str, source: str) -> "Record":
        fields = _versioned(text, source)
        try:
            heads = [head | {"anchors": tuple(map(tuple, head["anchors"]))} for head in fields["heads"]]
            fields.update(names=tuple(fields["names"]), size=tuple(fields["size"]))
            fields.update(heads=tuple(Decoding(**head) for head in heads))
            return Record(**fields)
        except (KeyError, TypeError):
            raise _damaged(source) from None

    @staticmethod
    def of(network: Network, names: Names) -> "Record":
        """Read the record from a cfg. What Darknet has no key for is in a `# bindweed:` comment."""
        line = _CFG_LINE.search(network.text)
        extras = _versioned(line[1], network.source) if line else {}
        heads = list(network.heads.values())
        return Record(
            names=names,
            size=(network.input.width, network.input.height),
            letterbox=network.letterbox,
            as_darknet=not line,
            stride=network.stride,
            heads=tuple(head.decoding for head in heads),
            nms_beta=heads[-1].nms_beta if heads else None,
            threshold=extras.get("threshold", DEFAULT_THRESHOLD),
            mm_per_pixel=extras.get("mm_per_pixel"),
        )


def stamp_cfg(text: str, threshold: float = DEFAULT_THRESHOLD, mm_per_pixel: float | None = None) -> str:
    """Mark a cfg as trained on the fast path's pixels, with what Darknet has no key for."""
    extras = {"version": _DARKNET_VERSION, "threshold": threshold, "mm_per_pixel": mm_per_pixel}
    return f"# bindweed: {json.dumps(extras)}\n" + _CFG_LINE.sub("", text).removeprefix("\ufeff")


def _versioned(text: str, source: str) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads(text)
        if (version := fields.pop("version")) > VERSION:
            raise BindweedError(f"{source} has model format {version}, from a newer bindweed. Upgrade bindweed.")
        if not 0 <= fields["threshold"] <= 1:
            raise _damaged(source)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(source) from None
    return fields


def _damaged(source: str) -> BindweedError:
    return BindweedError(f"{source}: bindweed's model record is damaged. Restore the file from a copy.")
