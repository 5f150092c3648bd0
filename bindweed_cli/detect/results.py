"""Each photo's label file, annotated picture and mask, in a folder that holds one run."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.masks import Masks
from bindweed_cli.core.names import PREDICTED_NAMES, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import batched
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.drawing import annotate, encode_annotated, tinted
from bindweed_cli.imaging.images import is_grey, shrunk, size_of
from bindweed_cli.imaging.photo_files import Size, read_header

_PICTURE_SIDE = 1500  # a larger photo's picture may be a half, a quarter or an eighth of it
_LABELS, _PICTURE, _MASK = "{}.txt", "{}.jpg", "masks/{}.png"
_FORMS = (_PICTURE, _MASK, _LABELS)


class Result(NamedTuple):
    size: Size
    boxes: Boxes
    files: Mapping[str, bytes] = {}  # by the form of their names
    error: str | None = None
    lacks_colour: bool = False  # which the model goes by


@dataclass(frozen=True)
class PhotoWork:
    """All of a batch of photos' work but the writing, so that it can run on any machine."""

    detector: AnyDetector
    threshold: float
    pictures: bool
    masks: bool = False
    folder: str = field(default_factory=os.getcwd)

    @property
    def forms(self) -> list[str]:
        return [_PICTURE] * self.pictures + [_MASK] * self.masks + [_LABELS]

    def __call__(self, paths: list[str]) -> list[Result]:
        results, photos = {}, {}
        for path in paths:
            try:
                photos[path] = Picture.read(self._located(path), self.detector.needed_size)
            except BindweedError as error:
                results[path] = Result((0, 0), Boxes.of(), error=str(error))
        if self.masks:
            for path, photo in photos.items():
                masks = self.detector.segment(photo, self.threshold)
                results[path] = self._result(photo, masks.boxes, masks)
        else:
            found = self.detector.batch(list(photos.values()), self.threshold)
            results |= dict(zip(photos, map(self._result, photos.values(), found), strict=True))
        return [results[path] for path in paths]

    def _result(self, photo: Picture, boxes: Boxes, masks: Masks | None = None) -> Result:
        files = {}
        if self.pictures:
            pixels = photo.at_least(shrunk(photo.size, _PICTURE_SIDE))
            if masks:
                pixels = tinted(pixels, masks.resized(size_of(pixels)).class_map)
            files[_PICTURE] = encode_annotated(annotate(pixels, boxes, self.detector.names))
        if masks:
            files[_MASK] = cv2.imencode(".png", masks.class_map)[1].tobytes()
        files[_LABELS] = format_labels(boxes, scores=True).encode()
        return Result(photo.size, boxes, files, lacks_colour=self.detector.needs_colour and is_grey(photo.pixels))

    def _located(self, path: str) -> str:
        """A cluster's worker has another working folder."""
        return path if os.getcwd() == self.folder else os.path.join(self.folder, path)


def write_results(
    work: PhotoWork, photos: Mapping[str, str], out: OutputFolder, *, resume: bool, cluster: str | None
) -> Iterator[Result]:
    """Detect, write and yield in order. A photo that fails is yielded with its error, and the rest go on."""
    out.claim([PREDICTED_NAMES, *(form.format(name) for name in photos.values() for form in work.forms)])
    versions, done = {path: _version(path) for path in photos}, set()
    if resume:
        out.hold()
        for path, name in photos.items():
            if all(out.is_current(form.format(name), versions[path]) for form in work.forms):
                done.add(path)
    batches = batched((path for path in photos if path not in done), work.detector.batch_size)
    results, has_begun = chain.from_iterable(spread(work, batches, cluster)), False
    for path, name in photos.items():
        if path in done:
            yield Result(read_header(path).size, _read_back(out.path / _LABELS.format(name)))
            continue
        result = next(results)
        if not (has_begun or result.error):  # a run that does nothing changes nothing
            has_begun = True
            remove_other_runs(out)
            out.write(PREDICTED_NAMES, format_names(work.detector.names))
        for form in _FORMS:
            file = form.format(name)
            if form in result.files:
                out.write(file, result.files[form], versions[path])
            elif result.error or not out.is_current(file, versions[path]):
                out.remove(file)  # an earlier photo's result must not pass for this one's
        yield result
    next(results, None)  # lets the workers shut down


def remove_other_runs(out: OutputFolder) -> None:
    """Delete the results of another model, threshold or tile. A camera's recording cannot be made again, and stays."""
    out.hold()
    outdated = [
        name for name in out.outdated() if not (name.startswith("camera_") and name.endswith((".mp4", ".jsonl")))
    ]
    for name in outdated:
        out.remove(name)
    if outdated:
        notes.info(f"This run replaces {plural(len(outdated), 'file')} that other settings left in {out.path}.")


def _read_back(labels: Path) -> Boxes:
    from bindweed_cli.datasets.rows import read_rows
    from bindweed_cli.datasets.formats.yolo import boxes_in

    return boxes_in(read_rows([str(labels)]))[0]


def _version(path: str) -> str:
    """Describe a file in a way that changes when it is replaced, even by a copy that keeps its dates."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
