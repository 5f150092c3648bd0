"""`detector map`, `recall` and `valid`: what Darknet reports of the `valid` list."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.datasets.dataset import Dataset, Photo
from bindweed_cli.datasets.layouts import read_list
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import read_photo, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.suppression import suppress
from bindweed_cli.scoring.scores import Scores

_THRESHOLD, _FOUND_IOU = 0.001, 0.5
_RECALL_OVERLAP, _VALID_OVERLAP = 0.4, 0.6  # the limits of suppression
_COCO_CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
_COCO_NUMBER = re.compile(r"(?:COCO_\w+_)?([0-9]+)")

Found = tuple[Size, Boxes]


def map_report(scores: Scores, threshold: float) -> str:
    lines = [f" detections_count = {len(scores.overall.scores)}, unique_truth_count = {scores.overall.labels}  "]
    for index, one in enumerate(scores.classes):
        own = one.curve.at(threshold)
        lines.append(
            f"class_id = {index}, name = {one.name}, ap = {100 * (one.ap or 0):2.2f}%   \t (TP = {own.hits}, FP = "
            f"{own.false_positives}) "
        )
    tally = scores.overall.at(threshold)
    overlap = scores.matches.overlaps[scores.matches.hits & (scores.detections.scores > threshold)].sum()
    method = f"{scores.points} Recall-points" if scores.points else "Area-Under-Curve for each unique Recall"
    lines += [
        "",
        f" for conf_thresh = {threshold:1.2f}, precision = {tally.precision:1.2f}, recall = {tally.recall:1.2f}, "
        f"F1-score = {tally.f1:1.2f} ",
        f" for conf_thresh = {threshold:0.2f}, TP = {tally.hits}, FP = {tally.false_positives}, FN = {tally.misses}, "
        f"average IoU = {100 * overlap / max(1, tally.hits + tally.false_positives):2.2f} % ",
        "",
        f" IoU threshold = {100 * scores.iou:2.0f} %, used {method} ",
        f" mean average precision (mAP@{scores.iou:0.2f}) = {scores.map:f}, or {100 * scores.map:2.2f} % ",
    ]
    return "\n".join(lines) + "\n"


def running_recall(detector: Detector, dataset: Dataset) -> Iterator[str]:
    """Yield, after each photo, Darknet's line of how many labels lie under a proposal of any class."""

    def propose(photo: Photo) -> Boxes:
        candidates = detector.candidates(read_photo(photo.path), _THRESHOLD, objectness=True)
        return suppress(candidates, None, _RECALL_OVERLAP)

    labels = dataset.labels[~dataset.labels.difficult]
    found, total, proposals, overlap = 0, 0, 0, 0.0
    for index, boxes in enumerate(in_streams(propose, dataset.photos)):
        best = iou(labels.of_photo(index).xyxy[:, None], boxes.xyxy).max(axis=1, initial=0)
        found += int((best > _FOUND_IOU).sum())
        total += len(best)
        proposals += len(boxes)
        overlap += float(best.sum())
        percent = 100 / total if total else math.nan
        yield (
            f"{index:5d} {found:5d} {total:5d}\tRPs/Img: {proposals / (index + 1):.2f}"
            f"\tIOU: {overlap * percent:.2f}%\tRecall:{found * percent:.2f}%"
        )


def write_submission(
    detector: Detector, data: DataFile, out: str | None, progress: Callable[[Iterable[Found], int], Iterable[Found]]
) -> None:
    """Write every detection in the files that VOC's and COCO's scorers take. Detect only once the checks pass."""
    listing, form, names = data.file("valid"), data.section.word("eval", "voc"), detector.names
    photos = read_list(listing) if listing else []
    if not photos:
        raise data.section.error("valid", "this needs valid=, a list of the photos to detect in.")
    if form in ("bdd", "imagenet", "kitti"):
        raise data.section.error("eval", f"eval={form} is not supported. Use eval=voc or eval=coco.")
    ids = [Path(photo).stem for photo in photos]
    files = [(out or "comp4_det_test_") + re.sub(r"[/\\]", "_", name) + ".txt" for name in names]
    if form == "coco":
        if len(names) > len(_COCO_CATEGORIES):
            raise data.section.error("eval", f"COCO has ids for 80 classes, not {len(names)}. Use eval=voc.")
        ids, files = list(map(_coco_id, ids)), [f"{out or 'coco_results'}.json"]
    _check_distinct(ids, f"{listing}: results name a photo by its stem, and several photos are")
    _check_distinct(files, "Each class needs a name of its own, but several would be written to")
    folder = OutputFolder(data.written("results") or "results", "valid")
    folder.claim(files)

    found = progress(in_streams(partial(_detect, detector), photos), len(photos))
    results = [(photo_id, *one) for photo_id, one in zip(ids, found, strict=True)]
    if form == "coco":
        entries = ",\n".join(entry for result in results for entry in _coco_entries(*result))
        folder.write(files[0], f"[\n{entries}\n]\n")
        return
    lines: list[list[str]] = [[] for _ in files]
    for stem, size, boxes in results:
        corners = (boxes.pixels(*size) + 1).clip(1, size * 2).tolist()
        for class_id, score, (left, top, right, bottom) in zip(boxes.classes, boxes.scores, corners, strict=True):
            lines[class_id].append(f"{stem} {score:f} {left:f} {top:f} {right:f} {bottom:f}\n")
    for file, own in zip(files, lines, strict=True):
        folder.write(file, os.fsencode("".join(own)))


def _detect(detector: Detector, path: str) -> Found:
    pixels = read_photo(path)
    size, candidates = size_of(pixels), detector.candidates(pixels, _THRESHOLD)
    # Here alone, Darknet measures the distance between two boxes' centres in pixels.
    kept = suppress(replace(candidates, xyxy=candidates.pixels(*size)), detector.record.nms_beta, _VALID_OVERLAP)
    return size, replace(kept, xyxy=kept.xyxy / (size * 2))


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
