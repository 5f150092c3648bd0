"""`detector recall`: how many labels lie under a proposal of any class."""

import math
from collections.abc import Iterator

from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Dataset, Photo
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import read_photo
from bindweed_cli.model.suppression import suppress

_LEAST_OBJECTNESS, _OVERLAP_LIMIT, _FOUND_IOU = 0.001, 0.4, 0.5


def running_recall(detector: Detector, dataset: Dataset) -> Iterator[str]:
    """Yield Darknet's line of totals after each photo."""

    def propose(photo: Photo) -> Boxes:
        candidates = detector.candidates(read_photo(photo.path), _LEAST_OBJECTNESS, objectness=True)
        return suppress(candidates, None, _OVERLAP_LIMIT)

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
