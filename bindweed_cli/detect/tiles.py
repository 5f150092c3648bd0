"""Until its users have moved to `load(tile=...)`."""

from bindweed_cli.detect.detector import tiled

__all__ = ["tiled"]
