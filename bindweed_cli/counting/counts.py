"""Counting the plants of photos, and writing the tables and the page."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.counting.cover import cover, green_in_boxes
from bindweed_cli.counting.page import Page
from bindweed_cli.counting.plots import Place
from bindweed_cli.counting.spreadsheets import format_table
from bindweed_cli.counting.tables import CLASS_MAP, GREEN_IN_BOXES, Counted, Row, photo_rows, plot_rows
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import is_grey, shrunk
from bindweed_cli.imaging.photo_files import check_not_annotated
from bindweed_cli.model.suppression import best_class_only

_COVER_SIDE = 1500


def count(
    places: Sequence[Place],
    detector: AnyDetector,
    out: Path,
    *,
    threshold: float | None = None,
    delimiter: str = ",",
    with_page: bool = True,
    progress: Callable[[Iterable[Counted]], Iterable[Counted]] = iter,
) -> tuple[dict[str, list[Row]], list[Path]]:
    """Count into the table `out` and the files beside it. Return the rows of `photos` and `plots`, and those files."""
    files = {"photos": OutputFile(out, "count")}
    if any(place.plot for place in places):
        files["plots"] = OutputFile(out.with_name(f"{out.stem}_plots.csv"), "count")
    page = Page(out, [place.photo for place in places], detector.names) if with_page else None
    counted = list(progress(in_streams(lambda place: count_photo(place, detector, threshold, page), places)))
    tables = {"photos": photo_rows(counted, detector.names), "plots": plot_rows(counted, detector.names)}
    for name, file in files.items():
        file.write(format_table(list(tables[name][0]), (list(row.values()) for row in tables[name]), delimiter))
    written = [file.path for file in files.values()]
    if page:
        written.append(page.write(counted, tables))
    else:
        Page.remove(out)  # an earlier one would show other counts
    return tables, written


def count_photo(place: Place, detector: AnyDetector, threshold: float | None, page: Page | None = None) -> Counted:
    classes = len(detector.names)
    try:
        picture = Picture.read(place.photo, detector.needed_size)
        check_not_annotated(place.photo, picture.header)
        has_colour = not is_grey(picture.pixels)
        if detector.needs_colour and not has_colour:
            raise BindweedError(f"{place.photo} has no colour, which this model needs.")
        size = shrunk(picture.size, _COVER_SIDE)
        if detector.has_masks:
            masks = detector.segment(picture, threshold)
            # Tiles see more of a large photo than a map of that size would hold.
            finest = max(size, shrunk(picture.size, max(masks.leaves.odds.shape)))
            boxes, class_map, method = masks.boxes, masks.resized(finest).class_map, CLASS_MAP
        else:
            boxes = best_class_only(detector(picture, threshold)).clipped()
            class_map, method = green_in_boxes(picture.at_least(size), boxes), GREEN_IN_BOXES if has_colour else ""
    except BindweedError as error:
        return Counted(place, np.zeros(classes, np.int64), np.zeros(classes), error=str(error))
    if page:
        page.draw(place.photo, picture.pixels, boxes, class_map)
    return Counted(place, np.bincount(boxes.classes, minlength=classes), cover(class_map, classes), method)
