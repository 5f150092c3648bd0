"""bindweed tells weeds from crops in field photos. docs/python.md describes this API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.2"
DEFAULT_MODEL = "beet"

if TYPE_CHECKING:
    from bindweed_cli.core.boxes import Boxes as Boxes
    from bindweed_cli.core.errors import BindweedError as BindweedError
    from bindweed_cli.core.masks import Masks as Masks
    from bindweed_cli.detect.detector import Detector as Detector
    from bindweed_cli.detect.detector import TiledDetector as TiledDetector
    from bindweed_cli.detect.detector import load as load
    from bindweed_cli.detect.detector import tiled as tiled
    from bindweed_cli.imaging.images import read_photo as read_photo
    from bindweed_cli.scoring.scores import Scores as Scores
    from bindweed_cli.scoring.scores import score as score
    from bindweed_cli.spray.sprayer import Boom as Boom
    from bindweed_cli.spray.sprayer import Sprayer as Sprayer
else:
    _MODULES = {
        **dict.fromkeys(("Detector", "TiledDetector", "load", "tiled"), "detect.detector"),
        **dict.fromkeys(("Scores", "score"), "scoring.scores"),
        **dict.fromkeys(("Boom", "Sprayer"), "spray.sprayer"),
        "BindweedError": "core.errors",
        "Boxes": "core.boxes",
        "Masks": "core.masks",
        "read_photo": "imaging.images",
    }
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        """Import on first use, so that `bindweed --help` never waits for numpy."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
