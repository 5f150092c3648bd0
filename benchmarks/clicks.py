"""What a few answers about leaves give, beside drawing boxes with as many actions.

python benchmarks/clicks.py DATA OUT [--seeds 3] [--answers N] [--steps N] [--only KIND...] [SET...]

A simulated user answers from the true masks of the training photos (for beet, from the vegetation in its boxes).
Every score is on other photos: `valid`, or bonn's last 20 frames. It carries on where it stopped.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from accuracy import train_and_test

from bindweed_cli import load
from bindweed_cli.datasets.dataset import SOIL, SOIL_NAME, UNKNOWN, Dataset
from bindweed_cli.datasets.formats import points as points_file
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.imaging.images import Image, read_photo, size_of
from bindweed_cli.scoring.amounts import pixel_counts, score_masks
from bindweed_cli.synth.originals import mask_from_boxes
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.teacher.classifier import Point, Teacher, value_at
from bindweed_cli.training.teacher.features import FeatureStore
from bindweed_cli.training.teacher.questions import next_questions
from bindweed_cli.training.train import train

ANSWERS = {"peanut": 40, "soy": 80, "beet": 40, "bonn": 40}
KINDS = ("teacher", "student", "drawing")
ACTIONS_A_BOX = 3  # two corners and a class


def true_mask(dataset: Dataset, index: int) -> Image:
    image = read_photo(dataset.photos[index].path)
    mask = read_mask(dataset, index, size_of(image))
    return mask_from_boxes(image, dataset.labels.of_photo(index)) if mask is None else mask


def taught(pool: Dataset, answers: int, seed: int) -> Teacher:
    paths = [photo.path for photo in pool.photos]
    store, points = FeatureStore(paths), []
    list(store.prepare())
    while len(points) < answers:
        for spot in next_questions(Teacher(store, points), min(5, answers - len(points)), seed=seed):
            value = value_at(true_mask(pool, paths.index(spot.photo)), spot)
            points.append(Point(*spot, SOIL if value == UNKNOWN else value - 1))
    return Teacher(store, points)


def write_set(folder: Path, pool: Dataset, kind: str, actions: int, seed: int) -> None:
    """Link the photos, and add the user's points, or the boxes of random photos until the actions are spent."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.txt").write_text("\n".join(pool.names))
    for photo in pool.photos:
        (folder / Path(photo.path).name).unlink(missing_ok=True)
        (folder / Path(photo.path).name).symlink_to(photo.path)
    if kind == "student":
        names = dict(enumerate(pool.names)) | {SOIL: SOIL_NAME}
        points = taught(pool, actions, seed).points
        rows = [points_file.Point(Path(photo).name, x, y, names[class_id]) for photo, x, y, class_id in points]
        (folder / points_file.POINTS_FILE).write_text(points_file.format_points(rows))
        return
    for index in np.random.default_rng(seed).permutation(len(pool.photos)):
        if actions > 0:  # the last photo is finished, which favours drawing
            labels = pool.labels.of_photo(index)
            (folder / Path(pool.photos[index].path).name).with_suffix(".txt").write_text(format_labels(labels))
            actions -= ACTIONS_A_BOX * len(labels)


def weed_scores(test: Dataset, class_maps: list[Image]) -> dict[str, float]:
    classes, weed, counts = len(test.names), test.names.index("weed"), []
    for index, found in enumerate(class_maps):
        truth = true_mask(test, index)
        found = cv2.resize(found, size_of(truth), interpolation=cv2.INTER_NEAREST_EXACT)
        counts.append(pixel_counts(truth, found, np.arange(classes + 1), classes))
    scores = score_masks(counts)
    error, bias = (100 * one[weed] for one in scores.cover)
    return {"crop IoU": scores.iou[1 - weed], "weed IoU": scores.iou[weed], "cover error": error, "cover bias": bias}


def trial(pool: Dataset, test: Dataset, folder: Path, kind: str, actions: int, seed: int, steps: int | None) -> dict:
    if kind == "teacher":
        teacher = taught(pool, actions, seed)
        return weed_scores(test, [teacher.class_map(photo.path) for photo in test.photos])
    write_set(folder / "photos", pool, kind, actions, seed)
    crops = tuple(name for name in pool.names if name != "weed")
    model = train(Settings((str(folder / "photos"),), crops=crops, steps=steps, seed=seed), folder / "model").model
    detector = load(model)
    scores = weed_scores(test, [detector.segment(read_photo(photo.path)).class_map for photo in test.photos])
    return scores | {"mAP50": score_model(model.read_bytes(), test, "cpu").map}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sets", nargs="*", default=list(ANSWERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--answers", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_intermixed_args()
    for name in options.sets:
        pool, test = train_and_test(options.data.resolve() / name)
        actions = options.answers or ANSWERS[name]
        for kind in options.only:
            runs = []
            for seed in range(options.seeds):
                result = options.out.resolve() / f"{name}-{kind}-{actions}-{seed}" / "scores.json"
                if not result.exists():
                    result.parent.mkdir(parents=True, exist_ok=True)
                    result.write_text(json.dumps(trial(pool, test, result.parent, kind, actions, seed, options.steps)))
                runs.append(json.loads(result.read_text()))
            means = (f"{key} {np.mean([run[key] for run in runs]):.3f}" for key in runs[0])
            print(f"{name}, {actions} actions, {kind}:", "; ".join(means), flush=True)


if __name__ == "__main__":
    main()
