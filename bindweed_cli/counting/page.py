"""The page that shows the result, and then which pixels of each photo were counted."""

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.files import distinct_stems, portable
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.counting.plots import design_columns
from bindweed_cli.counting.tables import Counted, Measures, Plot
from bindweed_cli.counting.treatments import Treatment, treatment_name
from bindweed_cli.imaging.drawing import colour_of, encode_annotated, tinted
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of
from bindweed_cli.reports.pages import render

PICTURE_SIDE = 960
_BOX_MARGIN = np.array([-3, -3, 3, 3])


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
