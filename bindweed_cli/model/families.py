"""How each family of models sees a photo, and what it reports."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model import decoding
from bindweed_cli.model.fitting import Fitted, fit, fit_as_darknet, fit_as_ultralytics
from bindweed_cli.model.record import FamilyName, Record
from bindweed_cli.model.suppression import OVERLAP_LIMIT, best_class_only, suppress

Decode = Callable[[Sequence[Floats], Record, Size, float], decoding.Slots]
Select = Callable[[Floats, Floats, Record, float], Boxes]


class Family(NamedTuple):
    fit: Callable[[Image, Record, Size | None], Fitted]
    pixel_type: type[np.generic]
    decode: Decode
    select: Select  # from each slot's corners and scores to what is reported, best first
    reduced_decoding: bool = False  # it was trained on JPEG photos decoded at a reduced size
    one_class_a_plant: bool = False
    has_ladder: bool = False  # it looks at several zooms
    sees_only_ground: bool = False  # other tools' models may be for any kind of picture


def _one_class_a_plant(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return best_class_only(_best_classes(xyxy, scores, threshold).clipped(), record.nms_beta, OVERLAP_LIMIT)


def _as_darknet(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return suppress(decoding.scored_boxes(xyxy, scores, threshold), record.nms_beta)


def _as_ultralytics(xyxy: Floats, scores: Floats, record: Record, threshold: float, overlap: float = 0.7) -> Boxes:
    return suppress(_best_classes(xyxy, scores, threshold), limit=overlap).clipped()


def _best_classes(xyxy: Floats, scores: Floats, threshold: float) -> Boxes:
    best = scores.max(axis=1)
    rows = np.flatnonzero(best > threshold)
    return Boxes.of(xyxy[rows], scores[rows].argmax(axis=1), best[rows])


_BINDWEED = Family(
    fit,
    np.uint8,
    decoding.decode_heads,
    _one_class_a_plant,
    reduced_decoding=True,
    one_class_a_plant=True,
    has_ladder=True,
    sees_only_ground=True,
)
FAMILIES: dict[FamilyName, Family] = {
    "bindweed": _BINDWEED,
    "twostage": _BINDWEED._replace(decode=decoding.decode_proposals),
    "darknet": Family(fit_as_darknet, np.float32, decoding.decode_heads, _as_darknet),
    "ultralytics": Family(fit_as_ultralytics, np.uint8, decoding.decode_columns, _as_ultralytics),
}


def with_layout(family: Family, shape: Sequence[int], classes: int, metadata: Mapping[str, str]) -> Family | None:
    """Adapt a family to a photo's output in one of ultralytics' layouts."""
    if len(shape) != 2:
        return None
    rows, columns = shape
    if "imgsz" not in metadata:
        yolov5 = family._replace(decode=decoding.decode_yolov5, select=partial(_as_ultralytics, overlap=OVERLAP_LIMIT))
        return yolov5 if columns == 5 + classes else None
    is_end_to_end = metadata.get("end2end") == "True" or has_nms(metadata)
    if not is_end_to_end and rows == 4 + classes:
        return family._replace(decode=decoding.decode_columns)
    keep_all = partial(_as_ultralytics, overlap=1)
    return family._replace(decode=decoding.decode_rows, select=keep_all) if columns == 6 else None


def has_nms(metadata: Mapping[str, str]) -> bool:
    return "'nms': True" in metadata.get("args", "")
