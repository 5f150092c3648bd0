"""Detections in the text and JSON that Darknet prints."""

import json
from typing import TYPE_CHECKING

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.names import Names
from bindweed_cli.imaging.photo_files import Size

if TYPE_CHECKING:
    from bindweed_cli.darknet.network import Network

JSON_START, JSON_BETWEEN, JSON_END = "[\n", ", \n", "\n]"
_LAYER_TYPES = {"region": 27, "yolo": 28, "Gaussian_yolo": 29}
_JSON_OBJECT = (
    '  {"class_id":%d, "name":%s, "relative_coordinates":'
    '{"center_x":%.6f, "center_y":%.6f, "width":%.6f, "height":%.6f}, "confidence":%.6f}'
)


def shown(boxes: Boxes, names: Names) -> Boxes:
    """Leave out the classes whose name begins `dont_show`."""
    return boxes[np.array([not name.startswith("dont_show") for name in names])[boxes.classes]]


def json_frame(number: int, path: str, boxes: Boxes, names: Names) -> str:
    """Return one photo's entry of Darknet's `-out` file, with its strings escaped."""
    quoted = np.array([json.dumps(name) for name in names], object)[boxes.classes]
    values = np.column_stack([boxes.classes, quoted, boxes.cxcywh, boxes.scores])
    objects = ", \n".join([_JSON_OBJECT] * len(boxes)) % tuple(values.ravel())
    return f'{{\n "frame_id":{number}, \n "filename":{json.dumps(path)}, \n "objects": [ \n{objects}\n ] \n}}'


def head_lines(network: "Network") -> str:
    types = {index: _LAYER_TYPES[network.sections[index].kind] for index in network.heads}
    return "".join(f" Detection layer: {index} - type = {number} \n" for index, number in types.items())


def text_lines(boxes: Boxes, names: Names, size: Size, *, with_boxes: bool) -> str:
    """Return `detector test`'s lines: by left edge, and a box's best class first."""
    boxes = boxes[np.lexsort((-boxes.scores, boxes.xyxy[:, 0]))]
    line, columns = "%s: %.0f%%", [np.array(names, object)[boxes.classes], boxes.scores * 100]
    if with_boxes:
        line += "\t(left_x: %4.0f   top_y: %4.0f   width: %4.0f   height: %4.0f)"
        columns.append(np.hstack([boxes.xyxy[:, :2], boxes.sizes]) * (size * 2))
    return f"{line}\n" * len(boxes) % tuple(np.column_stack(columns).ravel())
