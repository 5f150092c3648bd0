"""Test the second paper's claims on labelled boxes. It carries on where it stopped.

python benchmarks/twostage_boxes.py DATA OUT

The features are those of `twostage train`: frozen ImageNet stages, which never train on any box.
Each row is the mean of five splits. Times are processor seconds.
"""

import csv
import re
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from box_baselines import BASELINES, patches
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bindweed_cli import read_photo
from bindweed_cli.core.groups import Groups
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.box_classifier import BoxClassifier
from bindweed_cli.training.families.twostage.design import design_for
from bindweed_cli.training.families.twostage.graph import RcnnModel
from bindweed_cli.training.families.twostage.rcnn import MultiscaleRcnn
from bindweed_cli.training.imagenet import resnet18_weights
from bindweed_cli.twostage.farmland import Trial
from bindweed_cli.twostage.measures import Measures
from bindweed_cli.twostage.tuning import Settings, tune

WEED, NOISE, SPLITS = 1, 20, 5
RUN_OF_FRAMES = 20
LAST_STAGE = slice(-256, None)


def noisy(image: np.ndarray, seed: int) -> np.ndarray:
    noise = NOISE * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return (image + noise).round().clip(0, 255).astype(np.uint8)


def random_search(cost, bounds, evaluations: int, seed: int) -> Trial:
    points = np.random.default_rng(seed).uniform(*np.transpose(bounds), (evaluations, len(bounds)))
    return min((Trial(point, cost(point)) for point in points), key=lambda trial: trial.cost)


class Benchmark:
    """All of a set's labelled boxes, whichever split they came in."""

    def __init__(self, folder: Path, out: Path) -> None:
        self.dataset = dataset = Reader().load([folder / "train", folder / "valid"])
        self.classes, self.photos = dataset.labels.classes, dataset.labels.photos
        names = [Path(photo.path).name for photo in dataset.photos]
        self.in_greenhouse = np.char.startswith(names, "IMG_")[self.photos]
        self.groups = _leak_free(names, folder / "groups.csv")[self.photos]
        self.out = out / f"{folder.name}-boxes"
        self.out.mkdir(parents=True, exist_ok=True)

    def remembered(self, name: str, work: Callable[[], object]) -> tuple[np.ndarray, float]:
        """Return an array, and the seconds that it took to make."""
        if not (path := self.out / f"{re.sub(r'[^a-zA-Z0-9]+', '-', name)}.npz").exists():
            before = time.process_time()
            np.savez(path, result=work(), seconds=time.process_time() - before)
        with np.load(path) as stored:
            return stored["result"], float(stored["seconds"])

    def features(self, wiener: int = 1, with_noise: bool = False) -> tuple[np.ndarray, float]:
        def extract() -> np.ndarray:
            dataset, design = self.dataset, design_for(self.dataset, "resnet18", None, 3, wiener, 0)
            module = MultiscaleRcnn(design, len(dataset.names))
            module.backbone.load_weights(resnet18_weights(design.backbone))
            classifier = BoxClassifier(RcnnModel(module, design.record(dataset.names)).to_onnx(), "ImageNet", "cpu")

            def examine(index: int) -> np.ndarray:
                image = read_photo(dataset.photos[index].path)
                return classifier(noisy(image, index) if with_noise else image, dataset.labels.of_photo(index)).features

            return np.vstack(list(in_streams(examine, np.unique(self.photos).tolist())))

        return self.remembered(f"features {wiener} {with_noise}", extract)

    def elm(self, wiener: int = 1, with_noise: bool = False, columns: slice = slice(None), **tuning: object):
        def answer(train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
            features = self.features(wiener, with_noise)[0][:, columns]
            given = features[train], self.classes[train]
            settings = Settings() if tuning.get("untuned") else tune(*given, self.photos[train], seed, **tuning)
            return settings.fitted(*given, seed).predict(features[test])

        self.features(wiener, with_noise)  # outside the row's time
        return answer

    def other(self, features: np.ndarray, estimator):
        return lambda train, test, seed: estimator.fit(features[train], self.classes[train]).predict(features[test])

    def row(self, title: str, answer, kind: str, tenths: int = 2, rows: np.ndarray | None = None) -> None:
        """Print the mean measures over splits that each test some tenths of the boxes."""
        rows = np.arange(len(self.classes)) if rows is None else np.flatnonzero(rows)
        dealer = (StratifiedKFold if kind == "random" else StratifiedGroupKFold)(10, shuffle=True, random_state=0)
        folds = [
            rows[test]
            for _, test in dealer.split(rows, self.classes[rows], None if kind == "random" else self.groups[rows])
        ]

        def measure(seed: int) -> Measures:
            test = np.concatenate([folds[(2 * seed + step) % 10] for step in range(tenths)])
            return Measures.of(self.classes[test] == WEED, answer(np.setdiff1d(rows, test), test, seed) == WEED)

        ratio = f"{100 - 10 * tenths}:{10 * tenths}"
        results, seconds = self.remembered(f"{title} {kind} {ratio}", lambda: list(map(measure, range(SPLITS))))
        means = " | ".join(f"{100 * mean:.2f}" for mean in results.mean(axis=0)[:4])
        mcc = f"{results[:, 4].mean():.3f} ± {results[:, 4].std(ddof=1):.3f}"
        print(
            f"| {title} | {kind}, {ratio} | {means} | {mcc} | {seconds / SPLITS:.0f} |",
            flush=True,
        )


def _leak_free(names: list[str], overlaps: Path) -> np.ndarray:
    """Number the photos that stay together: those known to overlap, and runs of frames."""
    groups, first = Groups(len(names)), {}
    for row in csv.DictReader(overlaps.read_text().splitlines()):
        photo = names.index(Path(row["image"]).name)
        groups.join(first.setdefault(row["group"], photo), photo)
    order = sorted(range(len(names)), key=lambda index: (len(names[index]), names[index]))
    for earlier, later in pairwise(order):
        groups.join(earlier, later, RUN_OF_FRAMES)
    return groups.numbers()


def table(title: str) -> None:
    print(f"\n| {title} | Split | Sensitivity | Specificity | Accuracy | F-score | MCC | s |\n{'|---' * 8}|")


def main(data: Path, out: Path) -> None:
    sudars, sesame = (Benchmark(data / name, out) for name in ("sudars", "sesame"))
    kinds = ("random", "groups")
    print(f"The features of sudars' {len(sudars.classes):,} boxes take {sudars.features()[1]:.0f} s.")
    table("What each stage adds")
    for title, answer in {
        "The default": sudars.elm,
        "With the filter": partial(sudars.elm, 3),
        "Balanced error": partial(sudars.elm, fitness="balanced"),
        "Untuned": partial(sudars.elm, untuned=True),
        "Random search": partial(sudars.elm, search=random_search),
        "Softmax": lambda: sudars.other(
            sudars.features()[0], make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
        ),
        "One scale": partial(sudars.elm, columns=LAST_STAGE),
        "Noisy": partial(sudars.elm, 1, True),
        "Noisy, with the filter": partial(sudars.elm, 3, True),
    }.items():
        sudars.row(title, answer(), "groups")
    table("The paper's table")
    for kind in kinds:
        for tenths in (2, 3, 4):
            sudars.row("The default", sudars.elm(), kind, tenths)
    sudars.row("Always weed", lambda train, test, seed: np.full(len(test), WEED), "random")
    sudars.row("Greenhouse means crop", lambda train, test, seed: ~sudars.in_greenhouse[test], "random")
    for kind in kinds:
        sudars.row("The greenhouse alone", sudars.elm(), kind, rows=sudars.in_greenhouse)
    for kind in kinds:
        sesame.row("sesame", sesame.elm(), kind)
    table("Baselines")
    cut = cache(lambda: patches(sudars.dataset))
    for title, (describe, estimator) in BASELINES.items():
        features, _ = sudars.remembered(title, lambda describe=describe: np.array(list(map(describe, cut()))))
        for kind in kinds:
            sudars.row(title, sudars.other(features, estimator), kind)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
