"""`detector valid`: every detection in a list, in the files that VOC's and COCO's scorers take."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.datasets.layouts import read_list
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import read_photo, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.suppression import suppress

_THRESHOLD, _OVERLAP_LIMIT = 0.001, 0.6
_COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_COCO_NUMBER = re.compile(r"(?:COCO_\w+_)?([0-9]+)")

Found = tuple[Size, Boxes]


class Submission:
    """Checks the `.data` file and the way to the results first. `detect` and then `write` do the work."""

    def __init__(self, data: DataFile, names: Names, out: str | None) -> None:
        listing = data.file("valid")
        if listing is None:
            raise data.section.error("valid", "this needs valid=, the list of photos to detect in.")
        self.photos = read_list(listing)
        if not self.photos:
            raise BindweedError(f"{listing} lists no photos.")
        self._form = data.section.word("eval", "voc")
        self._check_form(data, names)
        self._ids = [Path(photo).stem for photo in self.photos]
        if self._form == "coco":
            self._ids = [_coco_id(stem) for stem in self._ids]
            self.files = [f"{out or 'coco_results'}.json"]
        else:
            self.files = [(out or "comp4_det_test_") + re.sub(r"[/\\]", "_", name) + ".txt" for name in names]
        _check_distinct(self._ids, f"{listing}: results name a photo by its stem, and several photos are")
        _check_distinct(self.files, "Each class needs a name of its own, but several would be written to")
        self.folder = OutputFolder(data.written("results") or "results", "valid")
        self.folder.claim(self.files)

    def _check_form(self, data: DataFile, names: Names) -> None:
        if self._form in ("bdd", "imagenet", "kitti"):
            raise data.section.error("eval", f"eval={self._form} is not supported. Use eval=voc or eval=coco.")
        if self._form == "coco" and len(names) > len(_COCO_CATEGORIES):
            raise data.section.error("eval", f"COCO has ids for 80 classes, not {len(names)}. Use eval=voc.")

    def detect(self, detector: Detector) -> Iterator[Found]:
        def detect_photo(path: str) -> Found:
            pixels = read_photo(path)
            size, candidates = size_of(pixels), detector.candidates(pixels, _THRESHOLD)
            # Here alone, Darknet measures the distance between two boxes' centres in pixels.
            in_pixels = replace(candidates, xyxy=candidates.pixels(*size))
            kept = suppress(in_pixels, detector.record.nms_beta, _OVERLAP_LIMIT)
            return size, replace(kept, xyxy=kept.xyxy / (size * 2))

        return in_streams(detect_photo, self.photos)

    def write(self, found: Sequence[Found]) -> None:
        photos = [(photo_id, *one) for photo_id, one in zip(self._ids, found, strict=True)]
        if self._form == "coco":
            entries = ",\n".join(entry for photo in photos for entry in _coco_entries(*photo))
            self.folder.write(self.files[0], f"[\n{entries}\n]\n")
            return
        lines: list[list[str]] = [[] for _ in self.files]
        for photo in photos:
            for class_id, line in _voc_lines(*photo):
                lines[class_id].append(line)
        for file, own in zip(self.files, lines, strict=True):
            self.folder.write(file, os.fsencode("".join(own)))


def _voc_lines(stem: str, size: Size, boxes: Boxes) -> Iterator[tuple[int, str]]:
    corners = (boxes.pixels(*size) + 1).clip(1, size * 2)
    for class_id, score, (left, top, right, bottom) in zip(boxes.classes, boxes.scores, corners.tolist(), strict=True):
        yield class_id, f"{stem} {score:f} {left:f} {top:f} {right:f} {bottom:f}\n"


def _coco_entries(image_id: str, size: Size, boxes: Boxes) -> Iterator[str]:
    inside = replace(boxes, xyxy=boxes.xyxy.clip(0, 1))
    places = np.hstack([inside.xyxy[:, :2], inside.sizes]) * (size * 2)
    for class_id, score, (left, top, width, height) in zip(boxes.classes, boxes.scores, places.tolist(), strict=True):
        yield (
            f'{{"image_id":{image_id}, "category_id":{_COCO_CATEGORIES[class_id]}, '
            f'"bbox":[{left:f}, {top:f}, {width:f}, {height:f}], "score":{score:f}}}'
        )


def _coco_id(stem: str) -> str:
    """Return the id as JSON. A stem that is no number stays text, where Darknet would give them all the id 0."""
    number = _COCO_NUMBER.fullmatch(stem)
    return json.dumps(int(number[1]) if number else stem)


def _check_distinct(names: Sequence[str], complaint: str) -> None:
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise BindweedError(f"{complaint} {name}. Rename them.")
