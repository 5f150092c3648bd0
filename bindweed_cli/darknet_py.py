"""The functions of Darknet's `darknet.py`, so that its scripts run after one changed import.

from bindweed_cli import darknet_py as darknet
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from bindweed_cli.compat.inputs import open_detector, read_model
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.drawing import colour_of
from bindweed_cli.imaging.images import Image
from bindweed_cli.model.suppression import suppress

Box = tuple[float, float, float, float]
"""Centre x, centre y, width and height, in pixels."""
Detection = tuple[str, str, Box]
"""A class's name, its score in percent as text, and its box."""
Colours = Mapping[str, tuple[int, int, int]]


class IMAGE:
    def __init__(self, w: int, h: int, c: int) -> None:
        if c not in (1, 3):
            raise BindweedError(f"An image has 1 or 3 channels, not {c}.")
        self.w, self.h, self.c = w, h, c
        self.pixels: Image = np.zeros((h, w, c), np.uint8)


def load_network(
    config_file: StrPath, data_file: StrPath, weights: StrPath, batch_size: int = 1
) -> tuple[Detector, list[str], Colours]:
    """Return the network, its class names and a colour for each. `batch_size` has no effect."""
    # darknet.py stretches, whatever the cfg says.
    network = open_detector(read_model(Path(data_file), Path(config_file), Path(weights), letterbox=False), "auto")
    return network, list(network.names), class_colors(network.names)


def class_colors(names: Sequence[str]) -> Colours:
    return {name: colour_of(index) for index, name in enumerate(names)}


def network_width(net: Detector) -> int:
    return net.record.size[0]


def network_height(net: Detector) -> int:
    return net.record.size[1]


make_image = IMAGE


def copy_image_from_bytes(image: IMAGE, data: bytes) -> None:
    """Fill an image from RGB or grey bytes, row by row."""
    values = np.frombuffer(data, np.uint8)
    if values.size != image.pixels.size:
        raise BindweedError(
            f"A {image.w}x{image.h}x{image.c} image takes {image.pixels.size:,} bytes, not {values.size:,}. "
            "Resize the uint8 array to that size first."
        )
    pixels = values.reshape(image.pixels.shape)
    image.pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if image.c == 3 else pixels.copy()


def free_image(image: IMAGE) -> None:
    """Do nothing: Python frees an image once no name holds it."""


def detect_image(
    network: Detector,
    class_names: Sequence[str],
    image: IMAGE,
    thresh: float = 0.5,
    hier_thresh: float = 0.5,
    nms: float = 0.45,
) -> list[Detection]:
    """Return the detections, sorted by their scores' text. `nms=0` suppresses none, and `hier_thresh` has no effect."""
    boxes = network.candidates(image.pixels, thresh)
    boxes = boxes[boxes.classes < len(class_names)]
    if nms:
        boxes = suppress(boxes, None, nms)  # by plain IoU, whatever the cfg's nms_kind
    places = boxes.cxcywh * (image.w, image.h, image.w, image.h)
    rows = zip(boxes.classes.tolist(), boxes.scores.tolist(), places.tolist(), strict=True)
    detections = [(class_names[class_id], str(round(100 * score, 2)), tuple(box)) for class_id, score, box in rows]
    return sorted(detections, key=lambda detection: detection[1])


def bbox2points(bbox: Box) -> tuple[int, int, int, int]:
    """Return left, top, right and bottom in whole pixels."""
    x, y, width, height = bbox
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def draw_boxes(detections: Sequence[Detection], image: Image, colors: Colours) -> Image:
    """Draw on the array itself, and return it."""
    for name, percent, box in detections:
        corners, caption = bbox2points(box), f"{name} [{float(percent):.2f}]"
        cv2.rectangle(image, corners[:2], corners[2:], colors[name])
        cv2.putText(image, caption, (corners[0], corners[1] - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colors[name], 2)
    return image


def print_detections(detections: Sequence[Detection], coordinates: bool = False) -> None:
    """Print as darknet.py does, which calls a box's centre `left_x` and `top_y`."""
    print("\nObjects:")
    for name, percent, (x, y, width, height) in detections:
        place = f"    (left_x: {x:.0f}   top_y:  {y:.0f}   width:   {width:.0f}   height:  {height:.0f})"
        print(f"{name}: {percent}%{place if coordinates else ''}")
