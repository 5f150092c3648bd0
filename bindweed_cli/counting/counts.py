"""Counting each picture's plants and leaves, and from those the tables, the figure and the page."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Boxes, Ints, area
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFile, OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.counting.plots import Place
from bindweed_cli.counting.report import PICTURE_SIDE, Page, Summary, reliability, summaries
from bindweed_cli.counting.spreadsheets import format_table
from bindweed_cli.counting.tables import Counted, Measures, Row, gather_plots, photo_rows, plot_rows, rounded
from bindweed_cli.counting.treatments import compare, find_control, treatment_name
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image, shrunk
from bindweed_cli.imaging.photo_files import Size, check_not_annotated
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.imaging.vegetation import box_mask, clear_vegetation, pixel_boxes
from bindweed_cli.model.suppression import best_class_only

_COVER_SIDE = 1500
_TABLES = {"photos": ".csv", "plots": "_plots.csv", "treatments": "_treatments.csv"}
_PNG, _SVG, _PAGE = "_treatments.png", "_treatments.svg", ".html"


class Counts(NamedTuple):
    tables: dict[str, list[Row]]
    summaries: dict[str, Summary]
    remarks: list[str]  # why figures are blank
    reliability: list[str]
    written: list[Path]


def count_photo(place: Place, detector: Detector, threshold: float | None, page: Page | None) -> Counted:
    classes = len(detector.names)
    try:
        picture = Picture.read(place.photo, detector.needed_size)
        check_not_annotated(place.photo, picture.header)
        if why := why_unusable(picture.pixels, needs_colour=detector.needs_colour):
            raise BindweedError(f"{place.photo} {why}.")
        size = shrunk(picture.size, max(_COVER_SIDE, *detector.sizes(picture.size)[0]))
        boxes, class_map = find_plants(picture, size, detector, threshold)
        if page:
            page.draw(place.photo, picture.at_least(shrunk(picture.size, PICTURE_SIDE)), boxes, class_map)
    except BindweedError as error:
        return Counted(place, error=str(error))
    cover = leaf_pixels(class_map, classes) / class_map.size
    has_cover = detector.has_masks or detector.needs_colour or not why_unusable(picture.pixels)  # green needs colour
    return Counted(place, np.bincount(boxes.classes, minlength=classes), cover if has_cover else None)


def find_plants(picture: Picture, size: Size, detector: Detector, threshold: float | None) -> tuple[Boxes, Image]:
    """Return the plants, and a class map of at least this size: 0 for soil, or a leaf's class + 1."""
    if detector.has_masks:
        masks = detector.segment(picture, threshold)
        return masks.boxes, masks.resized(size).class_map
    boxes = best_class_only(detector(picture, threshold)).clipped()
    return boxes, green_in_boxes(picture.at_least(size), boxes)


def green_in_boxes(image: Image, boxes: Boxes) -> Image:
    """Make a class map from the green pixels in boxes. A pixel in several goes to the smallest."""
    boxes = boxes[np.argsort(-area(boxes.xyxy), kind="stable")]
    owners = np.zeros(image.shape[:2], np.uint16)
    for box, class_id in zip(pixel_boxes(boxes, image), boxes.classes, strict=True):
        left, top, right, bottom = box
        # Otsu's split follows the light, but needs soil in view.
        split, sure = box_mask(image, box)[0], clear_vegetation(image[top:bottom, left:right])
        owners[top:bottom, left:right][(sure if split is None else split | sure) > 0] = class_id + 1
    return owners


def leaf_pixels(class_map: Image, classes: int) -> Ints:
    return np.bincount(class_map[class_map > 0], minlength=classes + 1)[1:]


def count(
    places: Sequence[Place],
    detector: Detector,
    out: Path,
    *,
    by_class: bool = True,
    control: str | None = None,
    threshold: float | None = None,
    delimiter: str = ",",
    with_page: bool = True,
    count_place: Callable[[Place, Detector, float | None, Page | None], Counted] = count_photo,
    progress: Callable[[Iterable[Counted]], Iterable[Counted]] = iter,
) -> Counts:
    """Count into the table `out` and the files beside it. Without `by_class`, give only the cover of all plants."""
    if control is not None:
        control = find_control(places, control)
        detector.record.require_weeds()
    endings = {".csv": True, _TABLES["plots"]: any(one.plot for one in places), _PAGE: with_page}
    endings |= dict.fromkeys([_TABLES["treatments"], _PNG, _SVG], any(map(treatment_name, places)))
    files = {end: OutputFile(out.with_name(out.stem + end), "count") for end, is_made in endings.items() if is_made}
    measures, pictures = Measures.of(detector, by_class), out.with_name(f"{out.stem}_pictures")
    page = Page(pictures, [one.photo for one in places], measures) if with_page else None
    counted = list(progress(in_streams(lambda place: count_place(place, detector, threshold, page), places)))
    plots = gather_plots(counted, measures)
    treatments = compare(plots, control, measures)
    tables = {"photos": photo_rows(counted, measures), "plots": plot_rows(plots)}
    tables["treatments"] = [one.row for one in treatments]
    remarks = [f"{one.title}: {one.row['note']}" for one in treatments if one.row["note"]]
    for name in measures.classes:
        if {row[f"{name}_cover_percent"] for row in tables["photos"] if row[f"{name}_count"]} == {0}:
            remarks.append(f"The model finds plants of {name} but none of their leaves, so do not trust its cover.")
    result = Counts(
        tables,
        summaries(tables, measures),
        remarks,
        reliability(detector.record if by_class else None),
        [file.path for file in files.values()],
    )
    for ending in endings.keys() - files.keys():  # an earlier run's would show other counts
        with suppress(BindweedError):  # the user's own files stay
            OutputFile(out.with_name(out.stem + ending), "count").path.unlink(missing_ok=True)
            if ending == _PAGE and pictures.is_dir():
                OutputFolder(pictures, "count").replace_all([])
    for name, rows in tables.items():
        if rows:
            cells = (list(map(rounded, row, row.values())) for row in rows)
            files[_TABLES[name]].write(format_table(list(rows[0]), cells, delimiter))
    svg = b""
    if treatments:
        from bindweed_cli.counting.figure import draw  # matplotlib is slow to import

        png, svg = draw(treatments, measures, with_control=control is not None)
        files[_PNG].write(png)
        files[_SVG].write(svg)
    if page:
        files[_PAGE].write(page.render(counted, plots, treatments, figure=svg, result=result))
    return result
