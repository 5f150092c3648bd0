"""Moved to formats/coco.py."""

from bindweed_cli.datasets.formats.coco import Category, Identifier, coco_key, format_coco

__all__ = ["Category", "Identifier", "coco_key", "format_coco"]
