"""Each photo's label file, annotated picture and mask, in a folder that holds one run."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2

from bindweed_cli import __version__
from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.masks import Masks
from bindweed_cli.core.names import PREDICTED_NAMES, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import batched
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.drawing import annotate, encode_annotated, tinted
from bindweed_cli.imaging.images import shrunk, size_of
from bindweed_cli.imaging.photo_files import Size, read_header
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.model.record import PREDICTED_RECORD

_PICTURE_SIDE = 1500  # a larger photo's picture may be a half, a quarter or an eighth of it
_LABELS, _PICTURE, _MASK = "{}.txt", "{}.jpg", "masks/{}.png"
_FORMS = (_PICTURE, _MASK, _LABELS)
_SOURCES = ".sources.json"  # the path that each result's name stands for


class Result(NamedTuple):
    size: Size
    boxes: Boxes
    files: Mapping[str, bytes] = {}  # by the form of their names
    error: str | None = None
    warning: str | None = None


@dataclass(frozen=True)
class PhotoWork:
    """All of a batch of photos' work but the writing, so that it can run on any machine."""

    detector: Detector
    threshold: float
    pictures: bool
    masks: bool = False
    folder: str = field(default_factory=os.getcwd)

    @property
    def forms(self) -> list[str]:
        return [_PICTURE] * self.pictures + [_MASK] * self.masks + [_LABELS]

    def __call__(self, paths: list[str]) -> list[Result]:
        results, photos, warnings = {}, {}, {}
        for path in paths:
            try:
                photos[path], warnings[path] = self._read(path)
            except BindweedError as error:
                results[path] = Result((0, 0), Boxes.of(), error=str(error))
        if self.masks:
            for path, photo in photos.items():
                masks = self.detector.segment(photo, self.threshold)
                results[path] = self._result(photo, masks.boxes, masks)
        else:
            found = self.detector.batch(list(photos.values()), self.threshold)
            results |= dict(zip(photos, map(self._result, photos.values(), found), strict=True))
        return [results[path]._replace(warning=warnings.get(path)) for path in paths]

    def _read(self, path: str) -> tuple[Picture, str | None]:
        """Return a usable photo, or for another tool's model any photo, with what is wrong with it."""
        # A cluster's worker has another working folder.
        located = path if os.getcwd() == self.folder else os.path.join(self.folder, path)
        photo = Picture.read(located, self.detector.needed_size)
        why = why_unusable(photo.pixels, needs_colour=self.detector.needs_colour)
        if why and self.detector.family.sees_only_ground:
            raise BindweedError(f"{path} {why}, so its plants cannot be found.")
        return photo, why and f"{path} {why}, so plants may be missed."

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
        return Result(photo.size, boxes, files)


class ResultFolder(OutputFolder):
    """`detect`'s folder. It holds the results of one model, threshold and tile, and one source under each name."""

    def __init__(self, path: Path, work: PhotoWork, sources: Mapping[str, str]) -> None:
        """`sources` maps each photo or video to its results' name."""
        detector = work.detector
        settings = f"{__version__} {detector.checksum} {detector.names} {work.threshold} {detector.tile}"
        super().__init__(path, "detect", settings)
        self._sources = json.loads((path / _SOURCES).read_text()) if self.is_current(_SOURCES) else {}
        for source, name in sources.items():
            own, labels = os.path.abspath(source) if os.path.isfile(source) else name, _LABELS.format(name)
            is_taken = self._sources.get(name, own) != own and (self.owns(labels) or self.owns(f"{name}.jsonl"))
            if is_taken and not self.is_current(labels, _version(source)):  # or it is the same photo, moved
                raise BindweedError(
                    f"{path} holds the results of {self._sources[name]}, which those of {source} would replace. "
                    "Choose another --out, or give both in one call."
                )
            self._sources[name] = own

    def begin(self) -> None:
        """Replace the results of other settings, and record these. A camera's recording cannot be remade, and stays."""
        self.hold()
        outdated = [name for name in self.outdated() if not re.fullmatch(r"camera_.*\.(mp4|jsonl)", name)]
        for name in outdated:
            self.remove(name)
        if results := set(outdated) - {_SOURCES}:
            notes.info(f"This run replaces {plural(len(results), 'file')} that other settings left in {self.path}.")
        self.write(_SOURCES, json.dumps(self._sources))


def write_results(
    work: PhotoWork, photos: Mapping[str, str], out: ResultFolder, *, resume: bool, cluster: str | None
) -> Iterator[Result]:
    """Detect, write and yield in order. A photo that fails is yielded with its error, and the rest go on."""
    out.claim([PREDICTED_NAMES, PREDICTED_RECORD])
    out.claim(form.format(name) for name in photos.values() for form in work.forms)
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
            out.begin()
            # `map` must know the labels' classes, threshold and model.
            out.write(PREDICTED_NAMES, format_names(work.detector.names))
            out.write(PREDICTED_RECORD, replace(work.detector.record, threshold=work.threshold).to_json())
        for form in _FORMS:
            file = form.format(name)
            if form in result.files:
                out.write(file, result.files[form], versions[path])
            elif result.error or not out.is_current(file, versions[path]):
                out.remove(file)  # an earlier photo's result must not pass for this one's
        yield result
    next(results, None)  # lets the workers shut down


def _read_back(labels: Path) -> Boxes:
    from bindweed_cli.datasets.formats.yolo import boxes_in
    from bindweed_cli.datasets.rows import read_rows

    return boxes_in(read_rows([str(labels)]))[0]


def _version(path: str) -> str:
    """Describe a file in a way that changes when it is replaced, even by a copy that keeps its dates."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
