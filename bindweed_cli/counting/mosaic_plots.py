"""Plots that are polygons on a mosaic. Each is read by itself, so memory does not grow with the trial."""

from pathlib import Path

import cv2
import numpy as np
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.counting.counts import find_plants, leaf_pixels
from bindweed_cli.counting.plots import PLOT, Place, check_plots, with_role
from bindweed_cli.counting.report import PICTURE_SIDE, Page
from bindweed_cli.counting.spreadsheets import as_text
from bindweed_cli.counting.tables import Counted
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.field.tiles import GeoImage, Tiles
from bindweed_cli.field.vectors import read_layers
from bindweed_cli.imaging.images import shrunk

_SLIVER = 0.01  # of a plot: neighbours drawn by hand overlap this much
_NUDGE = np.array([0.0123, 0.0171])  # pixels: a centre exactly on a shared edge falls to one side


def read_polygons(path: Path, mosaic: GeoImage) -> list[Place]:
    """Return a place for each polygon, whose `photo` is MOSAIC#NUMBER."""
    layers = read_layers(path)
    for layer in layers:
        layer.check_areas()
    titles = list(dict.fromkeys(title for layer in layers for title in layer.columns))
    naming = with_role(titles, (*PLOT, "name", r"(field|unique)? ?id"))[:1]
    features = [(layer, index) for layer in layers for index in range(len(layer.shapes))]
    shapes = [mosaic.place.area_in_metres(layer.shapes[index]) for layer, index in features]
    if not shapely.intersects(shapes, mosaic.footprint(mosaic.place)).any():
        raise BindweedError(f"No polygon of {path} lies on {mosaic.path}. Check the coordinate systems of both.")
    tree, places = shapely.STRtree(shapes), []
    for number, ((layer, index), shape) in enumerate(zip(features, shapes, strict=True)):
        own = shape.difference(shapely.union_all([shapes[other] for other in tree.query(shape) if other < number]))
        if own.area < (1 - _SLIVER) * shape.area:
            raise BindweedError(f"{layer.describe(index)} overlaps an earlier one. A plant must be in one plot only.")
        facts = {title: as_text(layer.columns[title][index]) if title in layer.columns else "" for title in titles}
        plot = facts.pop(naming[0]) if naming else str(number + 1)
        if "fieldID" in facts:  # FIELDimageR numbers its polygons so, and it must not be taken for a site
            facts["polygon_fieldID"] = facts.pop("fieldID")
        if not plot:
            raise BindweedError(f"{layer.describe(index)} has no {naming[0]}. Each plot needs a name.")
        outline, area = mosaic.to_pixels(own, mosaic.place.crs), float(f"{shape.area:.4g}")
        places.append(Place(f"{Path(mosaic.path).name}#{number + 1}", plot, area, facts, outline))
    check_plots(path, places)
    return places


def count_polygon(
    mosaic: GeoImage, place: Place, detector: Detector, threshold: float | None, page: Page | None
) -> Counted:
    """Count the plants whose centre is in the polygon, and the leaves that are."""
    unseen = Counted(place, error=f"plot {place.plot} shows no usable ground in {mosaic.path}.", seen=0.0)
    area, classes = place.outline.intersection(shapely.box(0, 0, *mosaic.size)), len(detector.names)
    if area.area < 1:
        return unseen
    left, top, right, bottom = map(round, area.bounds)
    extent = max(1, right - left), max(1, bottom - top)
    size = shrunk(extent, PICTURE_SIDE)
    to_picture = Affine.scale(*np.divide(size, extent)) @ Affine.translation(-left, -top)
    picture_map = np.zeros(size[::-1], np.uint16)  # the class map plus 1, and 0 where nothing was counted
    tiles, found = Tiles.over(mosaic, detector.record, area), []
    inside_pixels, seen_pixels, leaves = 0, 0, np.zeros(classes)
    for tile in tiles:
        inside = tile.mask(area)
        inside_pixels += int(np.count_nonzero(inside))
        read = tile.read(needs_colour=detector.needs_colour) if inside.any() else None
        if read is None:
            found.append(Boxes.of())
            continue
        boxes, class_map = find_plants(Picture.of(read[0]), tile.size, detector.at_size(tile.size), threshold)
        x, y = (boxes.cxcywh[:, :2] * tile.size).astype(int).T
        found.append(boxes[read[1][y, x]])
        inside &= read[1]
        seen_pixels += int(np.count_nonzero(inside))
        leaves += leaf_pixels(class_map * inside, classes)
        matrix = np.reshape((to_picture @ tile.to_image(tile.size))[:6], (2, 3))
        picture_map |= cv2.warpAffine((class_map + 1) * inside, matrix, size, flags=cv2.INTER_NEAREST)
    if not seen_pixels:
        return unseen
    plants = tiles.merge(found)
    plants = plants[shapely.contains_xy(area, plants.cxcywh[:, :2] * mosaic.size + _NUDGE)]
    if page and (read := mosaic.read((left, top, right, bottom), size)):
        read[0][picture_map == 0] //= 3
        corners = (plants.pixels(*mosaic.size) - (left, top) * 2) / (extent * 2)
        page.draw(place.photo, read[0], Boxes.of(corners, plants.classes), picture_map.clip(1) - 1)
    seen = seen_pixels / inside_pixels * area.area / place.outline.area
    return Counted(place, np.bincount(plants.classes, minlength=classes), leaves / seen_pixels, seen=seen)
