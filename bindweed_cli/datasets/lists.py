"""Moved to layouts.py."""

from bindweed_cli.datasets.layouts import SPLIT_NAMES, read_list

__all__ = ["SPLIT_NAMES", "read_list"]
