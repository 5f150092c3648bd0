"""The results for people: the main figures as text, and a page that shows which pixels of each photo were counted."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import quote

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import plural
from bindweed_cli.core.files import distinct_stems, portable
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.counting.plots import design_columns
from bindweed_cli.counting.tables import PLANT_COVER, Counted, Measures, Plot, Row, rounded
from bindweed_cli.counting.treatments import Treatment, treatment_name
from bindweed_cli.imaging.drawing import colour_of, encode_annotated, tinted
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of
from bindweed_cli.model.record import Record
from bindweed_cli.reports.pages import render

PICTURE_SIDE = 960
_BOX_MARGIN = np.array([-3, -3, 3, 3])


class Summary(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int


def summaries(tables: dict[str, list[Row]], measures: Measures) -> dict[str, Summary]:
    """Summarise the plots, or else the photos, and any treatments."""
    name = "plots" if tables["plots"] else "photos"
    found = {name: _summary(tables[name], [name[:-1]], [*_main(measures.classes), PLANT_COVER, "seen_percent"])}
    if tables["treatments"]:
        main = _main(measures.weeds[-1:]) or [PLANT_COVER]
        shown = [measure + ending for measure in main for ending in ("_mean", "_control_percent")]
        found["treatments"] = _summary(tables["treatments"], [], ["plots", *shown])
    return found


def cell(row: Row, title: str) -> str:
    """Write a mean with its standard error, and a control with its interval. Only total control reads 100."""
    value = rounded(title, row[title])
    if value is None:
        return "-"
    if title.endswith("_control_percent"):
        parts = (row[title.removesuffix("percent") + part] for part in ("percent", "low", "high"))
        percent, *bounds = (100 if one == 100 else min(99, round(one)) for one in parts if one is not None)
        interval = " to ".join(map(str, bounds)) or "no interval"
        return f"{percent} ({interval})" if bounds or value else "0"
    if title.endswith("_mean") and (error := row[title.removesuffix("mean") + "se"]):
        # At most two digits of the error, and three of the mean
        decimals = min(3, max(0, 1 - math.floor(math.log10(max(error, row[title] / 10)))))
        return f"{row[title]:.{decimals}f} ± {error:.{decimals}f}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def reliability(record: Record | None) -> list[str]:
    """Say how far the figures of this model, or of none, can be trusted."""
    if record is None:
        return ["Without --model, only the cover of all plants is given. No error was measured on photos like these."]
    known = record.accuracy
    if known is None:
        return ["No errors were measured for this model. Measure them on labelled photos, with bindweed map."]
    lines = [
        f"The model was checked on {plural(known.photos, 'labelled photo')} that it had not learned, at its own "
        "threshold. On photos like those, the mean absolute error (and mean error) per photo is:"
    ]
    for number, name in enumerate(record.names):
        count, cover = f"{known.count_error[number]:.1f} plants ({known.count_bias[number]:+.1f})", "not measured"
        if known.cover_error and known.cover_bias:
            cover = f"{known.cover_error[number]:.2f} points ({known.cover_bias[number]:+.2f})"
        lines.append(f"{name}: count {count}, cover {cover}.")
    return lines


def _main(names: Iterable[str]) -> list[str]:
    return [name + ending for name in names for ending in ("_cover_percent", "_count")]


def _summary(rows: list[Row], first: list[str], figures: list[str]) -> Summary:
    labels = first + design_columns(rows[0])
    titles = labels + [title for title in dict.fromkeys(figures) if title in rows[0]]
    return Summary(list(map(_heading, titles)), [[cell(row, title) for title in titles] for row in rows], len(labels))


def _heading(title: str) -> str:
    if title.endswith("_control_percent"):
        return "control % (95% interval)"
    return title.replace("_percent", " %").replace("_mean", " ± SE").replace("_", " ")


class Page:
    """Its pictures are files in `folder`, since a trial may have thousands."""

    def __init__(self, folder: Path, photos: Sequence[str], measures: Measures) -> None:
        self._folder, self._measures = OutputFolder(folder, "count"), measures
        paths = list(map(portable, photos))
        stems = distinct_stems(paths, [PureWindowsPath(path).stem for path in paths], "_")
        self._names = {photo: f"{stem}.jpg" for photo, stem in zip(photos, stems, strict=True)}
        self._folder.replace_all(self._names.values(), reading=photos)

    def draw(self, photo: str, pixels: Image, boxes: Boxes, class_map: Image) -> None:
        """Tint the leaves, and keep the boxes clear of them."""
        if not self._measures.classes:
            boxes, class_map = Boxes.of(), np.minimum(class_map, 1)
        picture = tinted(resize(pixels, shrunk(size_of(pixels), PICTURE_SIDE)), class_map)
        corners = (boxes.pixels(*size_of(picture)) + _BOX_MARGIN).round().astype(int)
        for box, class_id in zip(corners.tolist(), boxes.classes.tolist(), strict=True):
            cv2.rectangle(picture, box[:2], box[2:], colour_of(class_id), 2)
        self._folder.write(self._names[photo], encode_annotated(picture))

    def render(
        self, counted: Sequence[Counted], plots: Sequence[Plot], treatments: Sequence[Treatment], **others: object
    ) -> bytes:
        """Show the photos by treatment, then those of plots without one, then those without a plot."""
        sections = [(one.title, one.plots) for one in treatments]
        rest = [plot for plot in plots if not treatment_name(plot.place)]
        rest += [Plot(one.place, [one], {}) for one in counted if not one.place.plot]
        self._folder.close()
        return render(
            "counts.html",
            sections=sections + [("Other photos" if treatments else "Photos", rest)] * bool(rest),
            links={one: quote(os.fsencode(f"{self._folder.path.name}/{name}")) for one, name in self._names.items()},
            colours=["#" + bytes(colour_of(number)[::-1]).hex() for number in range(len(self._measures.classes))],
            measures=self._measures,
            counted=counted,
            design=design_columns(counted[0].place.facts),
            **others,
        )
