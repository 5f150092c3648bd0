"""Test the second paper's claims on labelled boxes. It carries on where it stopped.

python benchmarks/twostage_boxes.py DATA OUT [ROW...]

A ROW such as "The default groups 80:20" limits it to that one.
The features are those of `twostage train`: frozen ImageNet stages, which never train on any box.
A row is the mean of five splits, or the set's own one. Times are processor seconds.
"""

import csv
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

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
from bindweed_cli.evaluation.box_classifier import BoxClassifier
from bindweed_cli.training.imagenet import resnet18_weights
from bindweed_cli.training.recipes.twostage.design import design_for
from bindweed_cli.training.recipes.twostage.graph import RcnnModel
from bindweed_cli.training.recipes.twostage.rcnn import MultiscaleRcnn
from bindweed_cli.training.settings import Settings
from bindweed_cli.twostage.elm import ELMClassifier
from bindweed_cli.twostage.farmland import Trial
from bindweed_cli.twostage.measures import Measures
from bindweed_cli.twostage.tuning import ElmSettings, tune

WEED, NOISE, SPLITS = 1, 20, 5
RUN_OF_FRAMES = 20
LAST_STAGE = slice(-256, None)


class Method(NamedTuple):
    features: Callable[[], np.ndarray]  # made outside a row's time
    answer: Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]  # from features, train, test and a seed


def noisy(image: np.ndarray, seed: int) -> np.ndarray:
    noise = NOISE * np.random.default_rng(seed).standard_normal(image.shape, np.float32)
    return (image + noise).round().clip(0, 255).astype(np.uint8)


def random_search(cost, bounds, evaluations: int, seed: int) -> Trial:
    points = np.random.default_rng(seed).uniform(*np.transpose(bounds), (evaluations, len(bounds)))
    return min((Trial(point, cost(point)) for point in points), key=lambda trial: trial.cost)


class Benchmark:
    """All of a set's labelled boxes, whichever split they came in."""

    def __init__(self, folder: Path, out: Path, wanted: tuple[str, ...]) -> None:
        self.wanted = wanted
        self.dataset = dataset = Reader().load([folder / "train", folder / "valid"])
        self.classes, self.photos = dataset.labels.classes, dataset.labels.photos
        names = [Path(photo.path).name for photo in dataset.photos]
        self.in_greenhouse = np.char.startswith(names, "IMG_")[self.photos]
        self.in_valid = np.array([folder / "valid" in Path(photo.path).parents for photo in dataset.photos])[
            self.photos
        ]
        self.by_name = np.argsort(np.argsort(names))[self.photos]  # the numbers that photos in one folder would have
        self.groups = _leak_free(names, folder / "groups.csv")[self.photos]
        self.out = out / f"{folder.name}-boxes"
        self.out.mkdir(parents=True, exist_ok=True)

    def remembered(self, name: str, work: Callable[[], object]) -> tuple[np.ndarray, float]:
        """Return an array, and the seconds that it took to make."""
        path = self.out / f"{re.sub(r'[^a-zA-Z0-9]+', '-', name)}.npz"
        if not path.exists():
            before = time.process_time()
            np.savez(path, result=work(), seconds=time.process_time() - before)
        with np.load(path) as stored:
            return stored["result"], float(stored["seconds"])

    def features(self, wiener: int = 1, with_noise: bool = False) -> tuple[np.ndarray, float]:
        def extract() -> np.ndarray:
            dataset, design = self.dataset, design_for(self.dataset, Settings((), wiener=wiener))
            module = MultiscaleRcnn(design, len(dataset.names))
            module.backbone.load_weights(resnet18_weights(design.backbone))
            classifier = BoxClassifier(RcnnModel(module, design.record(dataset.names)).to_onnx(), "ImageNet", "cpu")

            def examine(index: int) -> np.ndarray:
                image = read_photo(dataset.photos[index].path)
                return classifier(noisy(image, index) if with_noise else image, dataset.labels.of_photo(index)).features

            return np.vstack(list(in_streams(examine, np.unique(self.photos).tolist())))

        return self.remembered(f"features {wiener} {with_noise}", extract)

    def elm(self, wiener: int = 1, with_noise: bool = False, columns: slice = slice(None), **tuning: object) -> Method:
        def answer(features: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
            given = features[train], self.classes[train]
            settings = ElmSettings() if tuning.get("untuned") else tune(*given, self.by_name[train], seed, **tuning)
            return settings.fitted(*given).outputs(features[test]).argmax(axis=1)

        return Method(lambda: self.features(wiener, with_noise)[0][:, columns], answer)

    def other(self, estimator, features: Callable[[], np.ndarray] | None = None) -> Method:
        def answer(features: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int) -> np.ndarray:
            return estimator.fit(features[train], self.classes[train]).predict(features[test])

        return Method(features or (lambda: self.features()[0]), answer)

    def tested(self, kind: str, tenths: int, rows: np.ndarray) -> list[np.ndarray]:
        """Return the rows that each split tests."""
        if kind == "valid":
            return [rows[self.in_valid[rows]]]
        if kind == "random":
            dealt = StratifiedKFold(10, shuffle=True, random_state=0).split(rows, self.classes[rows])
        else:
            dealt = StratifiedGroupKFold(10, shuffle=True, random_state=0).split(
                rows, self.classes[rows], self.groups[rows]
            )
        folds = [rows[test] for _, test in dealt]
        return [np.concatenate([folds[(2 * split + step) % 10] for step in range(tenths)]) for split in range(SPLITS)]

    def row(self, title: str, method: Method, kind: str, tenths: int = 2, only: np.ndarray | None = None) -> None:
        """Print the mean measures over splits that each test some tenths of the boxes."""
        ratio = f"{100 - 10 * tenths}:{10 * tenths}"
        name = f"{title} {kind} {ratio}"
        if self.wanted and name not in self.wanted:
            return
        rows = np.arange(len(self.classes)) if only is None else np.flatnonzero(only)
        features, tests = method.features(), self.tested(kind, tenths, rows)

        def measure(seed: int, test: np.ndarray) -> Measures:
            answers = method.answer(features, np.setdiff1d(rows, test), test, seed)
            return Measures.of(self.classes[test] == WEED, answers == WEED)

        results, seconds = self.remembered(name, lambda: [measure(*split) for split in enumerate(tests)])
        means = " | ".join(f"{100 * mean:.2f}" for mean in results.mean(axis=0)[:4])
        spread = f" ± {results[:, 4].std(ddof=1):.3f}" if len(tests) > 1 else ""
        mcc = f"{results[:, 4].mean():.3f}{spread}"
        print(f"| {title} | {kind}, {ratio} | {means} | {mcc} | {seconds / len(tests):.0f} |", flush=True)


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


def main(data: str, out: str, *wanted: str) -> None:
    sudars, sesame = (Benchmark(Path(data, name), Path(out), wanted) for name in ("sudars", "sesame"))
    kinds = ("random", "groups")
    print(f"The features of sudars' {len(sudars.classes):,} boxes take {sudars.features()[1]:.0f} s.")
    table("What each stage adds")
    for title, method in {
        "The default": sudars.elm(),
        "With the filter": sudars.elm(3),
        "Balanced error": sudars.elm(fitness="balanced"),
        "Untuned": sudars.elm(untuned=True),
        "Random search": sudars.elm(search=random_search),
        "Random units": sudars.other(ELMClassifier(4500, 90, 0.5, {0: 4, WEED: 1}, 0)),
        "Softmax": sudars.other(make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))),
        "One scale": sudars.elm(columns=LAST_STAGE),
        "Noisy": sudars.elm(1, True),
        "Noisy, with the filter": sudars.elm(3, True),
    }.items():
        sudars.row(title, method, "groups")
    table("The paper's table")
    for kind in kinds:
        for tenths in (2, 3, 4):
            sudars.row("The default", sudars.elm(), kind, tenths)
    sudars.row("The default", sudars.elm(), "valid")
    for title, is_weed in {"Always weed": sudars.classes >= 0, "Greenhouse means crop": ~sudars.in_greenhouse}.items():
        sudars.row(title, Method(is_weed.copy, lambda guesses, train, test, seed: guesses[test]), "random")
    for kind in kinds:
        sudars.row("The greenhouse alone", sudars.elm(), kind, only=sudars.in_greenhouse)
    for kind in kinds:
        sesame.row("sesame", sesame.elm(), kind)
    table("Baselines")
    cut = cache(lambda: patches(sudars.dataset))
    for title, (describe, estimator) in BASELINES.items():
        features = cache(lambda describe=describe: np.array(list(map(describe, cut()))))
        for kind in kinds:
            sudars.row(title, sudars.other(estimator, features), kind)


if __name__ == "__main__":
    main(*sys.argv[1:])
