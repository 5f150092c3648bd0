"""`detector test`: photos one at a time, as they are named."""

import os
import time
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import OutputFile, side_picture
from bindweed_cli.darknet import reports
from bindweed_cli.darknet.network import Network
from bindweed_cli.datasets.formats.yolo import darknet_label_path
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.drawing import annotate, encode_annotated
from bindweed_cli.imaging.images import read_photo, size_of
from bindweed_cli.scoring.scores import SCORE_FLOOR


def detect_photos(
    detector: Detector,
    network: Network,
    paths: Iterable[str],
    *,
    thresh: float,
    ext_output: bool,
    out: Path | None,
    save_labels: bool,
) -> Generator[str | BindweedError, None, None]:
    """Yield each photo's text, or its error. The JSON file is written at the end, or when the run is stopped."""
    names, heading, frames = detector.names, reports.head_lines(network), []
    picture = side_picture("predictions.jpg", "test")
    json_file = OutputFile(out, "test") if out else None
    try:
        for number, path in enumerate(paths, 1):
            try:
                pixels = read_photo(path)
                start = time.perf_counter()
                boxes = reports.shown(detector(pixels, thresh), names)
                timing = f"{path}: Predicted in {1000 * (time.perf_counter() - start):f} milli-seconds.\n"
                yield heading + timing + reports.text_lines(boxes, names, size_of(pixels), with_boxes=ext_output)
                if out:
                    frames.append(reports.json_frame(number, path, boxes[boxes.scores > SCORE_FLOOR], names))
                if picture:
                    picture.write(encode_annotated(annotate(pixels, boxes, names)))
                if save_labels:
                    _save_labels(path, boxes)
            except BindweedError as error:
                yield error
    finally:
        if json_file and frames:
            json_file.write(reports.JSON_START + reports.JSON_BETWEEN.join(frames) + reports.JSON_END)


def _save_labels(photo: str, boxes: Boxes) -> None:
    best_class_only = np.sort(np.unique(boxes.xyxy, axis=0, return_index=True)[1])
    text, path = format_labels(boxes[best_class_only], decimals=4).encode(), darknet_label_path(photo)
    if os.path.exists(path) and Path(path).read_bytes() != text:
        raise BindweedError(f"{path} exists, and labels are never overwritten. Delete it to save new ones.")
    write_whole(path, text)
