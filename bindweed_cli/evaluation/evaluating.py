"""Scoring a model, or saved predictions, against a labelled set. Only a model needs ONNX Runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bindweed_cli.core import limits
from bindweed_cli.core.boxes import Boxes, Ints
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import StrPath, read_text, walk
from bindweed_cli.core.names import Names, names_in
from bindweed_cli.datasets.classes import ClassMap, renamed
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.model.record import PREDICTED_RECORD, Record
from bindweed_cli.scoring.amounts import Errors, MaskScores, count_errors, pixel_counts, score_masks
from bindweed_cli.scoring.predictions import NO_PHOTO, in_common_classes, photos_named, read_predictions
from bindweed_cli.scoring.scores import SCORE_FLOOR, Protocol, Scores, score_annotations

if TYPE_CHECKING:
    from bindweed_cli.detect.detector import Detector

_MASK_SIDE = 2048  # a larger photo's masks are compared at this size


class Rules(NamedTuple):
    protocol: Protocol = "voc"
    iou: float = 0.5
    points: int | None = None


@dataclass(frozen=True)
class Evaluation:
    truth: Dataset
    scores: Scores
    masks: MaskScores | None = None
    model_threshold: float | None = None
    record: Record | None = None  # of the model that made the detections, where that is known
    min_score: float = SCORE_FLOOR  # detections were cut here

    @property
    def names(self) -> Names:
        return tuple(one.name for one in self.scores.classes)

    @cached_property
    def learned_photos(self) -> int | None:
        """How many of these photos the model was trained on. None if that cannot be known."""
        paths = [photo.path for photo in self.truth.photos if photo.exists]
        if not (self.record and self.record.trained_on and paths):
            return None
        from bindweed_cli.model.provenance import already_learned  # hashlib is slow to import

        return len(already_learned(self.record, paths))

    @cached_property
    def best_threshold(self) -> float:
        return self.scores.overall.best_threshold(self.min_score)

    @property
    def on_training_split(self) -> bool:
        return "train" in (self.truth.split, Path(self.truth.source).stem)

    @property
    def headline(self) -> str:
        """The score, with all that it rests on."""
        photos = plural(len(self.truth.photos), "photo") + " of a training split" * self.on_training_split
        line = f"{self.scores.title} {self.scores.map:.4f} on {photos}, of detections above score {self.min_score:.3g}."
        if self.learned_photos:
            line += f" The model was trained on {self.learned_photos:,} of them, so it will score lower on new photos."
        return line

    def weeds(self, stated: Sequence[str], crops: Sequence[str], class_map: ClassMap) -> list[int]:
        """Return the weeds among the scored classes, by the model's rule."""
        own, known = self.record, None
        if own and own.crops is not None:
            crop_names = {class_map.get(own.names[number], own.names[number]) for number in own.crops}
            known = tuple(number for number, name in enumerate(self.names) if name in crop_names)
        return Record(self.names, (0, 0), False, "darknet", 1, crops=known).with_crops(crops).require_weeds(stated)

    def count_errors(self, threshold: float) -> Errors:
        found = self.scores.detections
        return count_errors(self.truth.labels, found[found.scores > threshold], len(self.truth.photos), len(self.names))


def read_as_written(labelled: StrPath, reader: Reader, rules: Rules) -> Dataset:
    """Classes are renamed only once both sides are read, since predictions may go by the set's own numbers."""
    reader = replace(reader, class_map={}, clip=rules.protocol == "voc", missing_is_empty=rules.protocol == "darknet")
    return reader.load([labelled], "valid")


def evaluate_model(detector: "Detector", as_written: Dataset, class_map: ClassMap, rules: Rules) -> Evaluation:
    from bindweed_cli.core.parallel import in_streams
    from bindweed_cli.detect.pipeline import usable_picture
    from bindweed_cli.imaging.images import shrunk

    as_written = as_written.with_pixels()
    truth = renamed(as_written, class_map)
    # A mismatch of classes fails here, not after the last photo.
    renumbering, names = _renumbering(detector.names, "the model", as_written, class_map)

    def examine(index: int) -> tuple[Boxes, Ints | None]:
        if not (picture := usable_picture(truth.photos[index], detector)):
            return Boxes.of(), None
        if not (truth.has_masks and detector.has_masks):
            return detector(picture, SCORE_FLOOR), None
        masks = detector.segment(picture, SCORE_FLOOR).resized(shrunk(picture.size, _MASK_SIDE))
        return masks.boxes, _compared(masks.class_map, truth, index, renumbering, names)

    boxes, pixels = zip(*in_streams(examine, range(len(truth.photos))), strict=True)
    found = Dataset("the model", detector.names, truth.photos, Annotations.gather(boxes))
    scores = _scored(truth, *in_common_classes(found, as_written, class_map), rules)
    record, min_score = detector.record, max(SCORE_FLOOR, detector.record.score_floor)
    return Evaluation(truth, scores, score_masks(pixels), record.threshold, record, min_score)


def evaluate_predictions(
    saved: Path, as_written: Dataset, class_map: ClassMap, rules: Rules, form: str | None = None
) -> Evaluation:
    truth = renamed(as_written, class_map)
    scores = _scored(truth, *read_predictions(saved, as_written, class_map, form), rules)
    file = saved / PREDICTED_RECORD
    record = Record.from_json(read_text(file, limits.LABEL_BYTES), str(file)) if file.exists() else None
    lowest = float(scores.detections.scores.min(initial=1)) % 1  # boxes without scores have 1, and no cut
    min_score = max(record.threshold, record.score_floor) if record else lowest
    if min_score >= 0.1:
        notes.warning(f"A cut at {min_score:.2f} lowers AP. Detect with --thresh {SCORE_FLOOR}, or use --model.")
    return Evaluation(truth, scores, _saved_masks(saved, as_written, truth, class_map), None, record, min_score)


def _scored(truth: Dataset, found: Annotations, names: Names, rules: Rules) -> Scores:
    areas = truth.pixel_areas() if rules.protocol == "coco" else None
    scores = score_annotations(truth.labels, found, names, *rules, areas)
    hits = scores.matches.hits.sum()
    if not len(found):
        notes.warning("There are no detections.")
    elif hits < 0.1 * scores.overall.labels:
        in_place = np.unique(overlapping_pairs(scores.detections, scores.labels, scores.iou, any_class=True).labels)
        if len(in_place) > 4 * hits:
            notes.warning("Many boxes are in the right place with the wrong class. Do both sides number them alike?")
    return scores


def _renumbering(own: Names, source: str, as_written: Dataset, class_map: ClassMap) -> tuple[Ints, Names]:
    """Return what each value of a detector's masks is in the common classes, and those classes."""
    values = np.arange(1, len(own) + 1)
    one_of_each = Annotations.gather([Boxes.of(np.zeros((len(own), 4)), values - 1)]).with_columns(value=values)
    common, names = in_common_classes(Dataset(source, own, [], one_of_each), as_written, class_map)
    renumbering = np.zeros(len(own) + 1, np.int64)
    renumbering[common.columns["value"]] = common.classes + 1
    return renumbering, names


def _saved_masks(saved: Path, as_written: Dataset, truth: Dataset, class_map: ClassMap) -> MaskScores | None:
    if not ((saved / "masks").is_dir() and truth.has_masks):
        return None
    import cv2

    from bindweed_cli.core.parallel import in_streams

    renumbering, names = _renumbering(names_in(saved) or as_written.names, str(saved), as_written, class_map)

    def compare(pair: tuple[str, int]) -> Ints | None:
        file, index = pair
        data = np.fromfile(file, np.uint8)
        found = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
        if found is None or found.ndim != 2 or found.max() >= len(renumbering):
            raise BindweedError(f"{file} is not a mask that holds 0 for soil, and otherwise a class number plus 1.")
        return _compared(found, truth, index, renumbering, names)

    files = [file for file in walk(saved / "masks") if file.endswith(".png")]
    photos = photos_named([file.removesuffix(".png") for file in files], truth, saved / "masks").tolist()
    pairs = [(file, index) for file, index in zip(files, photos, strict=True) if index != NO_PHOTO]
    return score_masks(in_streams(compare, pairs))


def _compared(found: NDArray[Any], truth: Dataset, index: int, renumbering: Ints, names: Names) -> Ints | None:
    from bindweed_cli.datasets.masks import read_mask

    true_map = read_mask(truth, index, (found.shape[1], found.shape[0]))
    return None if true_map is None else pixel_counts(true_map, found, renumbering, len(names))
