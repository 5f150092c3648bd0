"""A window for `detector demo`, where there can be one."""

import os
import sys

import cv2

from bindweed_cli.core.errors import notes
from bindweed_cli.imaging.images import Image

_TITLE = "Demo"
_QUIT_KEYS = (27, ord("q"))  # 27 is Esc


def open_window() -> bool:
    """Open the window or, with a note, return False."""
    # Qt ends the whole process when it finds no screen, so OpenCV must not be asked.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        cause = "There is no screen"
    else:
        try:
            cv2.namedWindow(_TITLE, cv2.WINDOW_NORMAL)
            return True
        except cv2.error:
            cause = "This build of OpenCV is headless"
    notes.warning(f"{cause}, so no window is shown. To keep the pictures, add -out_filename result.mp4")
    return False


def show(picture: Image) -> bool:
    """Show a picture, and tell whether the user wants more."""
    cv2.imshow(_TITLE, picture)
    return cv2.waitKey(1) & 0xFF not in _QUIT_KEYS
