"""Each photo's label file and annotated picture."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bindweed_cli.boxes import Boxes
from bindweed_cli.datasets.rows import read_rows
from bindweed_cli.datasets.yolo import boxes_in, format_labels
from bindweed_cli.detect.detector import Detector
from bindweed_cli.drawing import annotate, encode_annotated
from bindweed_cli.errors import BindweedError
from bindweed_cli.images import read_reduced, shrunk
from bindweed_cli.names import format_names
from bindweed_cli.outputs import OutputFolder
from bindweed_cli.parallel import in_streams
from bindweed_cli.photo_files import Size, read_header

NAMES = "predictions.names"
_PICTURE_SIDE = 1500  # a larger photo's picture may be a half, a quarter or an eighth of it


class Result(NamedTuple):
    path: str
    size: Size
    boxes: Boxes
    error: str | None = None


@dataclass(frozen=True)
class ResultWriter:
    detector: Detector
    out: OutputFolder
    threshold: float
    pictures: bool
    resume: bool

    def run(self, photos: Mapping[str, str]) -> Iterator[Result]:
        """Detect, write and yield in order. A photo that fails is yielded with its error, and the rest go on."""
        self.out.claim(file for name in photos.values() for file in self._files(name))
        self.out.claim([NAMES])
        has_names = False
        for result in in_streams(lambda photo: self._one(*photo), photos.items()):
            if not result.error and not has_names:
                self.out.write(NAMES, format_names(self.detector.names))
                has_names = True
            yield result

    def _files(self, name: str) -> list[str]:
        return [f"{name}.txt", f"{name}.jpg"][: 1 + self.pictures]

    def _one(self, path: str, name: str) -> Result:
        try:
            if self.resume and all(map(self.out.is_current, self._files(name))):
                return Result(
                    path, read_header(path).size, boxes_in(read_rows([str(self.out.path / f"{name}.txt")]))[0]
                )
            pixels, header = read_reduced(path, self.detector.needed_size)
            boxes = self.detector(pixels, self.threshold)
            if self.pictures and max(pixels.shape) < max(shrunk(header.size, _PICTURE_SIDE)):
                pixels = read_reduced(path, lambda size: shrunk(size, _PICTURE_SIDE))[0]
        except BindweedError as error:
            for file in filter(self.out.owns, self._files(name)):  # an earlier result must not pass for this one
                (self.out.path / file).unlink()
            return Result(path, (0, 0), Boxes.of(), str(error))
        if self.pictures:
            self.out.write(f"{name}.jpg", encode_annotated(annotate(pixels, boxes, self.detector.names)))
        self.out.write(f"{name}.txt", format_labels(boxes, scores=True))
        return Result(path, header.size, boxes)
