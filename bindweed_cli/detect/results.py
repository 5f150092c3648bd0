"""Each photo's label file and annotated picture."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bindweed_cli.boxes import Boxes
from bindweed_cli.cluster import spread
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.datasets.yolo import boxes_in, format_labels
from bindweed_cli.detect.tiles import AnyDetector
from bindweed_cli.drawing import annotate, encode_annotated
from bindweed_cli.errors import BindweedError
from bindweed_cli.images import read_reduced, shrunk
from bindweed_cli.names import PREDICTED_NAMES, format_names
from bindweed_cli.outputs import OutputFolder
from bindweed_cli.photo_files import Size, read_header

_PICTURE_SIDE = 1500  # a larger photo's picture may be a half, a quarter or an eighth of it


class Result(NamedTuple):
    size: Size
    boxes: Boxes
    picture: bytes | None = None
    error: str | None = None


@dataclass(frozen=True)
class PhotoWork:
    """All of one photo's work but the writing, so that it can run on any machine."""

    detector: AnyDetector
    threshold: float
    pictures: bool
    folder: str = field(default_factory=os.getcwd)

    def __call__(self, path: str) -> Result:
        path = path if os.getcwd() == self.folder else os.path.join(self.folder, path)
        try:
            pixels, header = read_reduced(path, self.detector.needed_size)
            boxes = self.detector(pixels, self.threshold)
            if self.pictures and max(pixels.shape) < max(shrunk(header.size, _PICTURE_SIDE)):
                pixels = read_reduced(path, lambda size: shrunk(size, _PICTURE_SIDE))[0]
        except BindweedError as error:
            return Result((0, 0), Boxes.of(), error=str(error))
        picture = encode_annotated(annotate(pixels, boxes, self.detector.names)) if self.pictures else None
        return Result(header.size, boxes, picture)


def write_results(
    work: PhotoWork, photos: Mapping[str, str], out: OutputFolder, *, resume: bool, cluster: str | None
) -> Iterator[Result]:
    """Detect, write and yield in order. A photo that fails is yielded with its error, and the rest go on."""

    def files(name: str) -> list[str]:
        return [f"{name}.txt", f"{name}.jpg"][: 1 + work.pictures]

    out.claim(file for name in photos.values() for file in files(name))
    out.claim([PREDICTED_NAMES])
    done = {path for path, name in photos.items() if all(map(out.is_current, files(name)))} if resume else set()
    results, has_names = spread(work, (path for path in photos if path not in done), cluster), False
    for path, name in photos.items():
        if path in done:
            yield Result(read_header(path).size, boxes_in(read_rows([str(out.path / f"{name}.txt")]))[0])
            continue
        if (result := next(results)).error:
            for file in filter(out.owns, files(name)):  # an earlier result must not pass for this one
                (out.path / file).unlink()
        else:
            if not has_names:
                out.write(PREDICTED_NAMES, format_names(work.detector.names))
                has_names = True
            if result.picture:
                out.write(f"{name}.jpg", result.picture)
            out.write(f"{name}.txt", format_labels(result.boxes, scores=True))
        yield result
