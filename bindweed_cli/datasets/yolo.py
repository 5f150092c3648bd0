"""Moved to formats/yolo.py."""

from bindweed_cli.datasets.formats.yolo import boxes_in, darknet_label_path

__all__ = ["boxes_in", "darknet_label_path"]
