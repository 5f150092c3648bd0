"""Boxes as the lines of a label file, apart from the readers so that `detect` never waits for those."""

import numpy as np

from bindweed_cli.core.boxes import Boxes


def format_labels(boxes: Boxes, *, scores: bool = False, decimals: int = 6) -> str:
    columns = [boxes.classes[:, None], boxes.cxcywh, *([boxes.scores[:, None]] if scores else [])]
    row = "%d" + f" %.{decimals}f" * (4 + scores) + "\n"
    return row * len(boxes) % tuple(np.hstack(columns).ravel().tolist())
