"""How each family of models sees a photo, and what it reports."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.decoding import Slots, decode_columns, decode_heads, decode_proposals, scored_boxes
from bindweed_cli.model.fitting import Fitted, fit, fit_as_darknet, fit_as_ultralytics
from bindweed_cli.model.record import FamilyName, Record
from bindweed_cli.model.suppression import OVERLAP_LIMIT, best_class_only, suppress

_ULTRALYTICS_OVERLAP = 0.7

Decode = Callable[[Sequence[Floats], Record, Size, float], Slots]
Select = Callable[[Floats, Floats, Record, float], Boxes]


class Family(NamedTuple):
    fit: Callable[[Image, Record, Size | None], Fitted]
    pixel_type: type[np.generic]
    decode: Decode
    select: Select  # from each slot's corners and scores to what is reported, best first
    reduced_decoding: bool = False  # it was trained on JPEG photos decoded at a reduced size
    one_class_a_plant: bool = False
    has_ladder: bool = False  # it looks at several zooms
    trains_masks: bool = False  # Darknet trains no layer that a head does not read


def _one_class_a_plant(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return best_class_only(_best_classes(xyxy, scores, threshold).clipped(), record.nms_beta, OVERLAP_LIMIT)


def _as_darknet(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return suppress(scored_boxes(xyxy, scores, threshold), record.nms_beta)


def _as_ultralytics(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return suppress(_best_classes(xyxy, scores, threshold), limit=_ULTRALYTICS_OVERLAP).clipped()


def without_suppression(xyxy: Floats, scores: Floats, record: Record, threshold: float) -> Boxes:
    return _best_classes(xyxy, scores, threshold).clipped().best_first()


def _best_classes(xyxy: Floats, scores: Floats, threshold: float) -> Boxes:
    best = scores.max(axis=1)
    rows = np.flatnonzero(best > threshold)
    return Boxes.of(xyxy[rows], scores[rows].argmax(axis=1), best[rows])


_BINDWEED = Family(
    fit,
    np.uint8,
    decode_heads,
    _one_class_a_plant,
    reduced_decoding=True,
    one_class_a_plant=True,
    has_ladder=True,
    trains_masks=True,
)
FAMILIES: dict[FamilyName, Family] = {
    "bindweed": _BINDWEED,
    "twostage": _BINDWEED._replace(decode=decode_proposals, trains_masks=False),
    "darknet": Family(fit_as_darknet, np.float32, decode_heads, _as_darknet),
    "ultralytics": Family(fit_as_ultralytics, np.uint8, decode_columns, _as_ultralytics),
}
