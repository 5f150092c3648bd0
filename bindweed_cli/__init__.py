"""bindweed tells weeds from crops in field photos. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["BindweedError", "Boxes", "Detector", "Scores", "load", "read_photo", "score"]

if TYPE_CHECKING:
    from bindweed_cli.boxes import Boxes
    from bindweed_cli.detect.detector import Detector, load
    from bindweed_cli.errors import BindweedError
    from bindweed_cli.images import read_photo
    from bindweed_cli.scoring.scores import Scores, score
else:
    _HOMES = {
        "BindweedError": "errors",
        "Boxes": "boxes",
        "Detector": "detect.detector",
        "Scores": "scoring.scores",
        "load": "detect.detector",
        "read_photo": "images",
        "score": "scoring.scores",
    }

    def __getattr__(name: str) -> object:
        """Import on first use, so that `bindweed --help` never waits for numpy."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
