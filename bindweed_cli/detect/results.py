"""Each photo's label file and annotated picture."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import PREDICTED_NAMES, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import batched
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.datasets.yolo import boxes_in, format_labels
from bindweed_cli.detect.tiles import AnyDetector
from bindweed_cli.imaging.drawing import annotate, encode_annotated
from bindweed_cli.imaging.images import at_least, read_reduced, shrunk
from bindweed_cli.imaging.photo_files import Size, read_header

_PICTURE_SIDE = 1500  # a larger photo's picture may be a half, a quarter or an eighth of it


class Result(NamedTuple):
    size: Size
    boxes: Boxes
    picture: bytes | None = None
    error: str | None = None


@dataclass(frozen=True)
class PhotoWork:
    """All of a batch of photos' work but the writing, so that it can run on any machine."""

    detector: AnyDetector
    threshold: float
    pictures: bool
    folder: str = field(default_factory=os.getcwd)

    def __call__(self, paths: list[str]) -> list[Result]:
        results, photos = {}, {}
        for path in paths:
            try:
                photos[path] = read_reduced(self._located(path), self.detector.needed_size)
            except BindweedError as error:
                results[path] = Result((0, 0), Boxes.of(), error=str(error))
        found = self.detector.batch([pixels for pixels, _ in photos.values()], self.threshold)
        for (path, (pixels, header)), boxes in zip(photos.items(), found, strict=True):
            picture = None
            if self.pictures:
                pixels = at_least(pixels, self._located(path), shrunk(header.size, _PICTURE_SIDE))
                picture = encode_annotated(annotate(pixels, boxes, self.detector.names))
            results[path] = Result(header.size, boxes, picture)
        return [results[path] for path in paths]

    def _located(self, path: str) -> str:
        """A cluster's worker has another working folder."""
        return path if os.getcwd() == self.folder else os.path.join(self.folder, path)


def write_results(
    work: PhotoWork, photos: Mapping[str, str], out: OutputFolder, *, resume: bool, cluster: str | None
) -> Iterator[Result]:
    """Detect, write and yield in order. A photo that fails is yielded with its error, and the rest go on."""

    def files(name: str) -> list[str]:
        return [f"{name}.txt", f"{name}.jpg"][: 1 + work.pictures]

    out.claim(file for name in photos.values() for file in files(name))
    out.claim([PREDICTED_NAMES])
    done = {path for path, name in photos.items() if all(map(out.is_current, files(name)))} if resume else set()
    batches = batched((path for path in photos if path not in done), work.detector.batch_size)
    results, has_names = chain.from_iterable(spread(work, batches, cluster)), False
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
    next(results, None)  # lets the workers shut down
