"""bindweed tells weeds from crops in field photos. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
DEFAULT_MODEL = "beet"
__all__ = [
    "BindweedError",
    "Boom",
    "Boxes",
    "Detector",
    "Masks",
    "Scores",
    "Sprayer",
    "TiledDetector",
    "load",
    "read_photo",
    "score",
    "tiled",
]

if TYPE_CHECKING:
    from bindweed_cli.core.boxes import Boxes
    from bindweed_cli.core.errors import BindweedError
    from bindweed_cli.core.masks import Masks
    from bindweed_cli.detect.detector import Detector, TiledDetector, load, tiled
    from bindweed_cli.imaging.images import read_photo
    from bindweed_cli.scoring.scores import Scores, score
    from bindweed_cli.spray.sprayer import Boom, Sprayer
else:
    _HOMES = {
        "BindweedError": "core.errors",
        "Boxes": "core.boxes",
        "Detector": "detect.detector",
        "Masks": "core.masks",
        "Scores": "scoring.scores",
        "Boom": "spray.sprayer",
        "Sprayer": "spray.sprayer",
        "TiledDetector": "detect.detector",
        "load": "detect.detector",
        "read_photo": "imaging.images",
        "score": "scoring.scores",
        "tiled": "detect.detector",
    }

    def __getattr__(name: str) -> object:
        """Import on first use, so that `bindweed --help` never waits for numpy."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
