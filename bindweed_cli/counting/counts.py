"""Counting the plants of photos, and writing the tables and the page."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.counting.cover import cover, green_in_boxes
from bindweed_cli.counting.plots import Place
from bindweed_cli.counting.spreadsheets import format_table
from bindweed_cli.counting.tables import Counted, Row, photo_rows, plot_rows
from bindweed_cli.detect.tiles import AnyDetector
from bindweed_cli.imaging.images import at_least, is_grey, read_reduced, shrunk
from bindweed_cli.imaging.photo_files import check_not_annotated
from bindweed_cli.model.suppression import best_class_only

_COVER_SIDE = 1500


def count_photo(place: Place, detector: AnyDetector, threshold: float | None) -> Counted:
    classes = len(detector.names)
    try:
        pixels, header = read_reduced(place.photo, detector.needed_size)
        check_not_annotated(place.photo, header)
        if is_grey(pixels):
            raise BindweedError(f"{place.photo} has no colour, which this model needs.")
        boxes = best_class_only(detector(pixels, threshold)).clipped()
        pixels = at_least(pixels, place.photo, shrunk(header.size, _COVER_SIDE))
    except BindweedError as error:
        return Counted(place, np.zeros(classes, np.int64), np.zeros(classes), error=str(error))
    shares = cover(green_in_boxes(pixels, boxes), classes)
    return Counted(place, np.bincount(boxes.classes, minlength=classes), shares, "green in boxes")


class CountFiles:
    """Where a count's results go. One of the user's files in the way is an error at once."""

    def __init__(self, table: Path, places: Sequence[Place]) -> None:
        self.tables = {"photos": table}
        if any(place.plot for place in places):
            self.tables["plots"] = table.with_name(f"{table.stem}_plots.csv")
        self._folder = OutputFolder(table.parent, "count")
        self._folder.claim(path.name for path in self.tables.values())

    def write(self, tables: dict[str, list[Row]], delimiter: str) -> None:
        for name, path in self.tables.items():
            rows = tables[name]
            self._folder.write(path.name, format_table(list(rows[0]), (list(row.values()) for row in rows), delimiter))


def count(
    places: Sequence[Place],
    detector: AnyDetector,
    files: CountFiles,
    *,
    threshold: float | None = None,
    delimiter: str = ",",
    progress: Callable[[Iterable[Counted]], Iterable[Counted]] = iter,
) -> dict[str, list[Row]]:
    """Count, write the results, and return the rows of `photos` and of `plots`."""
    counted = list(progress(in_streams(lambda place: count_photo(place, detector, threshold), places)))
    tables = {"photos": photo_rows(counted, detector.names), "plots": plot_rows(counted, detector.names)}
    files.write(tables, delimiter)
    return tables
