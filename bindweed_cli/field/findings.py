"""What a survey found, joined from its windows' results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.field.geo_images import GeoImage
from bindweed_cli.field.geometry import Geometry, Local, area_of, polygons
from bindweed_cli.field.pieces import Piece
from bindweed_cli.field.unexplained import find_unexplained

Plants = NDArray[Any]
"""Rows of this type. `box` is in the pixels of the image numbered `image`; `point` and `radius` are in metres."""
_PLANT = [("point", "f8", 2), ("radius", "f8"), ("class", "i4"), ("score", "f8"), ("image", "i4"), ("box", "f8", 4)]
_SAME_BOX = 0.7


@dataclass(frozen=True)
class Findings:
    """One image's part of a survey, in metres."""

    image: GeoImage
    plants: Plants
    seen: Geometry
    patches: Geometry  # of clear vegetation that no box explains
    patch_boxes: Any  # the same, as boxes in the image's pixels
    vegetation_m2: float
    unexplained_m2: float


def join(
    number: int, image: GeoImage, tiling: Tiling, pieces: Sequence[Piece], place: Local, field: Geometry | None
) -> Findings:
    """Join an image's pieces. With a `field`, in metres, only what lies in it is kept."""
    locate = partial(image.locate, crs=place.crs)
    boxes = tiling.merge([piece.boxes for piece in pieces])
    counted = None if field is None else lambda pixels: shapely.intersects_xy(field, locate(pixels))
    patches, vegetation, unexplained = find_unexplained(tiling, pieces, boxes.pixels(*image.size), counted)
    boxes = _one_class_each(boxes)
    plants = np.empty(len(boxes), _PLANT)
    plants["box"] = box = boxes.pixels(*image.size)
    plants["point"] = locate((box[:, :2] + box[:, 2:]) / 2)
    plants["radius"] = np.linalg.norm(locate(box[:, 2:]) - locate(box[:, :2]), axis=1) / 2
    plants["class"], plants["score"], plants["image"] = boxes.classes, boxes.scores, number
    outline = shapely.segmentize(polygons(shapely.union_all([piece.seen for piece in pieces]).simplify(0)), 4096)
    seen = area_of(shapely.transform(outline, locate))
    if field is not None:
        seen = area_of(seen.intersection(field))
        plants = plants[shapely.dwithin(field, shapely.points(plants["point"]), plants["radius"])]
    pixel_m2 = image.mm_per_pixel.prod() / 1e6
    located = shapely.transform(patches, locate)
    return Findings(
        image, plants, seen, located, shapely.bounds(patches), vegetation * pixel_m2, unexplained * pixel_m2
    )


def _one_class_each(boxes: Boxes) -> Boxes:
    """Keep the best class of a plant that one window, or two, scored as several. The boxes come best first."""
    shapes = shapely.box(*boxes.xyxy.T)
    better, worse = shapely.STRtree(shapes).query(shapes)
    is_repeat = (better < worse) & (boxes.classes[better] != boxes.classes[worse])
    is_repeat &= iou(boxes.xyxy[better], boxes.xyxy[worse]) > _SAME_BOX
    return boxes[np.setdiff1d(np.arange(len(boxes)), worse[is_repeat])]
