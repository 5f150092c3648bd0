"""Counts and cover, as tables per photo and per plot. What was not counted is blank, never zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.counting.cover import cover
from bindweed_cli.counting.plots import Place
from bindweed_cli.detect.tiles import AnyDetector
from bindweed_cli.imaging.images import at_least, read_reduced, shrunk
from bindweed_cli.imaging.photo_files import check_not_annotated
from bindweed_cli.model.suppression import best_class_only

Row = dict[str, object]
_COVER_SIDE = 1500


class Counted(NamedTuple):
    place: Place
    counts: Ints
    cover: Floats
    error: str | None = None


def count_photo(place: Place, detector: AnyDetector, threshold: float | None) -> Counted:
    classes = len(detector.names)
    try:
        pixels, header = read_reduced(place.photo, detector.needed_size)
        check_not_annotated(place.photo, header)
        boxes = best_class_only(detector(pixels, threshold)).clipped()
        pixels = at_least(pixels, place.photo, shrunk(header.size, _COVER_SIDE))
    except BindweedError as error:
        return Counted(place, np.zeros(classes, np.int64), np.zeros(classes), str(error))
    return Counted(place, np.bincount(boxes.classes, minlength=classes), cover(pixels, boxes, classes))


def photo_rows(counted: Sequence[Counted], names: Names) -> list[Row]:
    return [
        {
            "photo": one.place.photo,
            "plot": one.place.plot,
            "status": f"failed: {one.error}" if one.error else "ok",
            **_figures([one], names),
        }
        for one in counted
    ]


def plot_rows(counted: Sequence[Counted], names: Names) -> list[Row]:
    plots: dict[str, list[Counted]] = {}
    for one in counted:
        if one.place.plot:
            plots.setdefault(one.place.plot, []).append(one)
    return [
        {"plot": plot, "photos": len(own), "photos_failed": sum(bool(one.error) for one in own), **_figures(own, names)}
        for plot, own in plots.items()
    ]


def _figures(photos: Sequence[Counted], names: Names) -> Row:
    """Rates come from the photos that worked. A count that lacks a photo would be too low, so it is blank."""
    good = [one for one in photos if not one.error]
    areas = [one.place.area_m2 for one in good if one.place.area_m2]
    area = sum(areas) if good and len(areas) == len(good) else None
    figures: Row = {"area_m2": area}
    for index, name in enumerate(names):
        count = sum(int(one.counts[index]) for one in good)
        shares = [one.cover[index] for one in good]
        figures[f"{name}_count"] = count if len(good) == len(photos) else None
        figures[f"{name}_per_m2"] = count / area if area else None
        figures[f"{name}_cover_percent"] = (
            100 * float(np.average(shares, weights=areas if area else None)) if good else None
        )
    return figures
