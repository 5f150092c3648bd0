"""How good `prelabel`'s drafts and picks are, and `count`'s counts and cover. It carries on where it stopped.

python benchmarks/scientist.py DATA OUT [drafts|counts|picks]...
"""

import json
import random
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from reproduce import bindweed, run_all

from bindweed_cli import load, read_photo, score
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.pairs import overlapping_pairs
from bindweed_cli.labelling.drafts import look_at, model_fits, pick

SOY = {"soy_plant": "crop", "caruru_weed": "weed", "grassy_weed": "weed"}
PICKS, STEPS, SEEDS = 10, 500, (0, 1, 2)


def crop_and_weed(data: Path, name: str):
    dataset = Reader(class_map=SOY).load([data / name], "valid")
    is_weed = np.array([one == "weed" for one in dataset.names])
    return replace(
        dataset, names=("crop", "weed"), labels=replace(dataset.labels, classes=is_weed[dataset.labels.classes] * 1)
    )


def drafts(data: Path, out: Path) -> None:
    detector = load()
    print("\n| Set | Drafts from | Precision | Recall | Class right |\n|---|---|---|---|---|")
    for name in ("beet", "soy"):
        dataset = crop_and_weed(data, name)
        labels = [dataset.labels.of_photo(index) for index in range(len(dataset.photos))]
        for rows in (False, True):
            looks = [look_at(photo.path, detector, detector.record.threshold, rows=rows) for photo in dataset.photos]
            for source in ("model", "vegetation"):
                found = [getattr(look, f"from_{source}") for look in looks]
                blind = score(
                    *([replace(one, classes=one.classes * 0) for one in side] for side in (labels, found)), ["plant"]
                )
                classed = score(labels, found, dataset.names)
                pairs = overlapping_pairs(classed.detections, classed.labels, 0.5, any_class=True)
                right = np.mean(classed.detections.classes[pairs.detections] == classed.labels.classes[pairs.labels])
                tally, default = (
                    blind.overall.at(0),
                    " (the default here)" * (not rows and model_fits(looks) == (source == "model")),
                )
                print(
                    f"| {name} | {source}{' and rows' * rows}{default} | {tally.precision:.2f} | "
                    f"{tally.recall:.2f} | {right:.2f} |"
                )


def counts(data: Path, out: Path) -> None:
    mapping = ",".join(f"{old}={new}" for old, new in SOY.items())
    bindweed("train", data / "soy/train", "--class-map", mapping, "--steps", 1000, "--out", out / "soy", "--resume")
    print(
        "\n| Set | Class | Labelled a photo | Count error | Bias | Outlined cover | Cover error | The same from "
        "boxes |\n|---|---|---|---|---|---|---|---|"
    )
    for name, model in (("beet", "beet"), ("soy", out / "soy")):
        dataset, detector = Reader(class_map=SOY).load([data / name], "valid"), load(model)
        rows = json.loads(
            bindweed(
                "count", *(one.path for one in dataset.photos), "--model", model, "--out", out / f"{name}.csv", "--json"
            )
        )["photos"]
        for class_id, class_name in enumerate(dataset.names):
            truths = [
                (labels := dataset.labels.of_photo(index))[labels.classes == class_id] for index in range(len(rows))
            ]
            errors = np.array(
                [row[f"{class_name}_count"] - len(truth) for row, truth in zip(rows, truths, strict=True)]
            )
            cells = [
                f"{np.mean(list(map(len, truths))):.1f}",
                f"{np.abs(errors).mean():.1f}",
                f"{errors.mean():+.1f}",
                "-",
                "-",
                "-",
            ]
            if name == "soy":
                outlined = np.array(
                    [painted([one for outline in truth.outlines for one in outline or ()]) for truth in truths]
                )
                found = [
                    (boxes := detector(read_photo(one.path))).xyxy[boxes.classes == class_id] for one in dataset.photos
                ]
                boxed = np.array([painted(list(xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))) for xyxy in found])
                measured = np.array([row[f"{class_name}_cover_percent"] for row in rows])
                cells[3:] = [
                    f"{outlined.mean():.1f}%",
                    *(f"{np.abs(one - outlined).mean():.1f} points" for one in (measured, boxed)),
                ]
            print(f"| {name} | {class_name} | {' | '.join(cells)} |")


def painted(polygons: list[np.ndarray]) -> float:
    mask = np.zeros((1280, 1280), np.uint8)
    for points in polygons:
        cv2.fillPoly(mask, [(points * 1280).round().astype(np.int32)], 1)
    return 100 * mask.mean()


def picks(data: Path, out: Path) -> None:
    """Train from scratch on ten photos of `train`, picked without a model or at random, and score on `valid`."""
    paths = [photo.path for photo in Reader().load([data.resolve() / "beet/train"]).photos]
    looks, runs = [look_at(path, None, 0, rows=False) for path in paths], {}
    for seed in SEEDS:
        for way, chosen in (
            ("picked", [look.path for look in pick(looks, PICKS, seed)]),
            ("random", random.Random(seed).sample(paths, PICKS)),
        ):
            (listing := out / f"{way}{seed}.txt").write_text("\n".join(chosen))
            sets = [listing, "--valid", listing, "--names", data / "beet/obj.names"]
            runs[f"{way} {seed}"] = (
                [*sets, "--init", "none", "--size", 512, "--steps", STEPS, "--seed", seed],
                data / "beet/valid",
            )
    results = run_all(runs, out)
    print("\n| Ten photos | mAP50 | seeds |\n|---|---|---|")
    for way in ("picked", "random"):
        maps = [results[f"{way} {seed}"]["map"] for seed in SEEDS]
        print(f"| {way} | {np.mean(maps):.3f} | {', '.join(f'{one:.3f}' for one in maps)} |")


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[3:] or ("drafts", "counts", "picks"):
        globals()[part](Path(sys.argv[1]), Path(sys.argv[2]))
