"""Set the two-stage detector beside the YOLO ones on `sudars`. It carries on where it stopped.

python benchmarks/twostage_detectors.py DATA OUT

Every run has one core for ten minutes, and chooses its checkpoint on a tenth of `train`.
"""

import json
import shutil
import sys
import timeit
from pathlib import Path

import cv2
import numpy as np
import onnx
import scipy.signal
from reproduce import bindweed, milliseconds, run_all
from twostage_boxes import WEED, noisy

import bindweed_cli
from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.pipeline import detect_dataset, score_model
from bindweed_cli.evaluation.box_classifier import BoxClassifier
from bindweed_cli.model.decoding import scored_boxes
from bindweed_cli.model.suppression import best_class_only, suppress
from bindweed_cli.scoring.scores import SCORE_FLOOR, Scores, score_annotations
from bindweed_cli.twostage.measures import Measures
from bindweed_cli.twostage.wiener import wiener

RUNS = {
    "swift": ["train", "--arch", "swift", "--init", "none"],
    "proposed": ["train", "--arch", "proposed", "--init", "none"],
    "two-stage": ["twostage", "train"],
    "with the filter": ["twostage", "train", "--wiener", 3],
    "one scale": ["twostage", "train", "--scales", 1],
    "five convolutions": ["twostage", "train", "--backbone", "paper"],
}


def row(title: str, scores: Scores, *more: str) -> None:
    figures = [f"{one:.3f}" for one in (scores.map, *(each.ap for each in scores.classes))]
    print("|", " | ".join([title, *figures, *more]), "|", flush=True)


def deciding_alone(path: Path, odds: str) -> bytes:
    model = onnx.load(path)
    next(node for node in model.graph.node if node.op_type == "Mean").input[:] = [odds]
    return model.SerializeToString()


def noisy_copy(dataset: Dataset, folder: Path) -> Dataset:
    folder.mkdir(exist_ok=True)
    (folder / "obj.names").write_text("\n".join(dataset.names))
    for index, photo in enumerate(dataset.photos):
        cv2.imwrite(str(folder / f"{index}.png"), noisy(bindweed_cli.read_photo(photo.path), index))
        shutil.copyfile(photo.label_path, folder / f"{index}.txt")
    return Reader().load([folder])


def class_mcc(found: Annotations, dataset: Dataset) -> str:
    """Score the class of the best detection on each labelled plant that has one."""
    pairs = []
    for index in range(len(dataset.photos)):
        labels, boxes = dataset.labels.of_photo(index), found.of_photo(index)
        votes = (iou(labels.xyxy[:, None], boxes.xyxy) > 0.5) * boxes.scores
        pairs += [
            (true, boxes.classes[one.argmax()]) for true, one in zip(labels.classes, votes, strict=True) if one.any()
        ]
    return f"{Measures.of(*(np.transpose(pairs) == WEED)).mcc:.3f}"


def reclassified(found: Annotations, dataset: Dataset, classifier: BoxClassifier) -> Annotations:
    def again(index: int) -> Boxes:
        boxes = best_class_only(found.of_photo(index))
        if not len(boxes):
            return boxes
        odds = classifier(bindweed_cli.read_photo(dataset.photos[index].path), boxes).classes
        return suppress(scored_boxes(boxes.xyxy, boxes.scores[:, None] * odds, SCORE_FLOOR))

    return Annotations.gather(list(in_streams(again, range(len(dataset.photos)))))


def main(data: Path, out: Path) -> None:
    valid, parts = data / "sudars/valid", out / "sudars"
    if not parts.exists():
        bindweed("data", "split", data / "sudars/train", "--valid", 0.1, "--out", parts)
    common = [parts / "train", "--valid", parts / "valid", "--minutes", 10]
    results = run_all({name: ([*call, *common], valid) for name, call in RUNS.items()}, out)
    models = {name: out / "runs" / name.replace(" ", "-") / "best.onnx" for name in RUNS}
    dataset = Reader().load([valid])
    photo = next(one.path for one in dataset.photos if one.size() == (960, 540))

    print("| Detector | mAP50 | crop | weed | ms a photo |\n|---|---|---|---|---|")
    for name, result in results.items():
        figures = " | ".join(f"{one:.3f}" for one in (result["map"], *(each["ap"] for each in result["classes"])))
        print(f"| {name} | {figures} | {milliseconds(models[name], photo):.0f} |")
    for title, odds in (("softmax", "softmax"), ("ELM", "classes")):
        row(f"two-stage, the {title} alone", score_model(deciding_alone(models["two-stage"], odds), dataset, "cpu"), "")
    grainy = noisy_copy(dataset, out / "noisy")
    for name in ("two-stage", "with the filter"):
        row(f"{name}, on noisy photos", score_model(models[name].read_bytes(), grainy, "cpu"), "")

    print("\n| Classes of the boxes found | mAP50 | crop | weed | MCC |\n|---|---|---|---|---|")
    classifier = BoxClassifier.load(models["two-stage"], "cpu")
    for name in ("swift", "proposed"):
        own = detect_dataset(bindweed_cli.load(models[name], threads=1), dataset, SCORE_FLOOR)
        for title, found in ((name, own), (f"{name}, then the ELM", reclassified(own, dataset, classifier))):
            row(title, score_annotations(dataset.labels, found, dataset.names), class_mcc(found, dataset))

    examined = classifier.examine(dataset)
    for title, odds in (("softmax", examined.softmax), ("ELM", examined.classes)):
        measures = Measures.of(dataset.labels.classes == WEED, odds.argmax(axis=1) == WEED)
        print(f"\nLabelled boxes, by the {title}: {json.dumps(measures._asdict())}")
    image = bindweed_cli.read_photo(photo)
    np.seterr(all="ignore")  # SciPy divides by zero where the photo is flat
    ours, theirs = (
        1000 * min(timeit.repeat(work, number=1, repeat=10))
        for work in (lambda: wiener(image), lambda: [scipy.signal.wiener(one, 3) for one in image.T.astype(float)])
    )
    print(f"\nThe Wiener filter takes {ours:.1f} ms, and SciPy's {theirs:.1f} ms: {theirs / ours:.0f} times as long.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
