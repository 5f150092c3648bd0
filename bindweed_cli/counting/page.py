"""The page that shows which pixels of each photo were counted."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from urllib.parse import quote

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import distinct_stems, portable
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFile, OutputFolder
from bindweed_cli.counting.tables import Counted, Row, summary_columns
from bindweed_cli.imaging.drawing import annotate, colour_of, encode_annotated, tinted
from bindweed_cli.imaging.images import Image, resize, shrunk, size_of
from bindweed_cli.reports.pages import render

_PICTURE_SIDE = 1024


class Page:
    """`NAME.html` beside the table `NAME.csv`. Its pictures are files, since a trial may have thousands."""

    def __init__(self, table: Path, photos: Sequence[str], names: Names) -> None:
        self._file, self._pictures = _outputs(table)
        self._names = names
        paths = list(map(portable, photos))
        stems = distinct_stems(paths, [PureWindowsPath(path).stem for path in paths], "_")
        self._picture_names = {photo: f"{stem}.jpg" for photo, stem in zip(photos, stems, strict=True)}
        self._pictures.replace_all(self._picture_names.values(), reading=photos)

    @staticmethod
    def remove(table: Path) -> None:
        with suppress(BindweedError):  # the user's own files stay
            file, pictures = _outputs(table)
            if file.path.exists():
                file.path.unlink()
                pictures.replace_all([])

    def draw(self, photo: str, pixels: Image, boxes: Boxes, class_map: Image) -> None:
        small = resize(pixels, shrunk(size_of(pixels), _PICTURE_SIDE))
        picture = annotate(tinted(small, class_map), boxes, self._names, scores=False)
        self._pictures.write(self._picture_names[photo], encode_annotated(picture))

    def write(self, counted: Sequence[Counted], tables: dict[str, list[Row]]) -> Path:
        folder, plots = self._pictures.path.name, tables["plots"]
        titles, figures = summary_columns(plots, self._names) if plots else ([], [])
        links = [quote(os.fsencode(f"{folder}/{self._picture_names[one.place.photo]}")) for one in counted]
        self._file.write(
            render(
                "counts.html",
                classes=[(name, "#" + bytes(colour_of(index)[::-1]).hex()) for index, name in enumerate(self._names)],
                methods={one.cover_method for one in counted},
                photos=list(zip(counted, links, strict=True)),
                failed=sum(bool(one.error) for one in counted),
                header=[
                    title.replace("_cover_percent", " cover %").removesuffix("_count") for title in titles + figures
                ],
                plots=[[row[key] for key in titles + figures] for row in plots],
            )
        )
        self._pictures.close()
        return self._file.path


def _outputs(table: Path) -> tuple[OutputFile, OutputFolder]:
    pictures = table.with_name(f"{table.stem}_pictures")
    return OutputFile(table.with_suffix(".html"), "count"), OutputFolder(pictures, "count")
