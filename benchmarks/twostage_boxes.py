"""Test the second paper's claims on labelled boxes: its table, what each stage adds, and its baselines.

python benchmarks/twostage_boxes.py SET [METHOD...]

SET has train/, valid/ and a groups.csv of overlapping photos, as `sudars` has. The features are those of
`twostage train`: frozen ImageNet stages, which never train on any box. A row is the mean of five splits.
"""

import csv
import sys
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
from skimage.feature import graycomatrix, graycoprops, hog
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bindweed_cli import read_photo
from bindweed_cli.core.groups import Groups
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.evaluation.box_classifier import BoxClassifier, Measures
from bindweed_cli.imaging.images import resize, size_of
from bindweed_cli.training.imagenet import resnet18_weights
from bindweed_cli.training.recipes.twostage.design import design_for
from bindweed_cli.training.recipes.twostage.graph import to_onnx
from bindweed_cli.training.recipes.twostage.rcnn import MultiscaleRcnn
from bindweed_cli.training.settings import Settings
from bindweed_cli.twostage.elm import ELMClassifier
from bindweed_cli.twostage.farmland import Trial
from bindweed_cli.twostage.kernel_elm import ElmSettings, tune

WEED, SPLITS, RUN_OF_FRAMES, PATCH = 1, 5, 20, (48, 48)


def imagenet_features(dataset: Dataset, wiener: int = 1) -> np.ndarray:
    design = design_for(dataset, Settings((), wiener=wiener))
    module = MultiscaleRcnn(design, len(dataset.names))
    module.backbone.load_weights(resnet18_weights(design.backbone))
    return BoxClassifier(to_onnx(module, design.record(dataset.names)), "ImageNet", "cpu").examine(dataset).features


def patch_features(dataset: Dataset, describe) -> np.ndarray:
    rows = []
    for index, photo in enumerate(dataset.photos):
        image = read_photo(photo.path)
        for left, top, right, bottom in dataset.labels.of_photo(index).pixels(*size_of(image)).astype(int):
            rows.append(describe(resize(image[top : bottom + 1, left : right + 1], PATCH)))
    return np.array(rows)


def texture(patch: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY) // 8
    pairs = graycomatrix(grey, (1, 2, 4), np.arange(4) * np.pi / 4, 32, symmetric=True, normed=True)
    return np.ravel([graycoprops(pairs, one) for one in ("contrast", "homogeneity", "energy", "correlation")])


def colour_and_texture(patch: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(patch, cv2.COLOR_BGR2HSV)
    return np.hstack([*(np.bincount(hsv[..., axis].ravel() // 8, minlength=32) for axis in range(3)), texture(patch)])


def random_search(cost, bounds, evaluations: int, seed: int) -> Trial:
    points = np.random.default_rng(seed).uniform(*np.transpose(bounds), (evaluations, len(bounds)))
    return min((Trial(point, cost(point)) for point in points), key=lambda trial: trial.cost)


def elm(choose=tune, **tuning):
    def fit(features, classes, photos, seed):
        machine = choose(features, classes, photos, seed, **tuning).fitted(features, classes)
        return lambda others: machine.outputs(others).argmax(axis=1)

    return fit


def scikit(*steps):
    return lambda features, classes, photos, seed: make_pipeline(*steps).fit(features, classes).predict


def leak_free_groups(names: list[str], overlaps: Path) -> np.ndarray:
    """Number the photos that stay together: those known to overlap, and runs of frames."""
    groups, first = Groups(len(names)), {}
    for row in csv.DictReader(overlaps.read_text().splitlines()):
        photo = names.index(Path(row["image"]).name)
        groups.join(first.setdefault(row["group"], photo), photo)
    for earlier, later in pairwise(sorted(range(len(names)), key=lambda index: (len(names[index]), names[index]))):
        groups.join(earlier, later, RUN_OF_FRAMES)
    return groups.numbers()


def main(folder: Path, *wanted: str) -> None:
    dataset = Reader().load([folder / "train", folder / "valid"])
    names, classes = [Path(photo.path).name for photo in dataset.photos], dataset.labels.classes
    photos = np.argsort(np.argsort(names))[dataset.labels.photos]  # numbered as they would be in one folder
    groups = leak_free_groups(names, folder / "groups.csv")[dataset.labels.photos]
    folds = {
        "random": list(StratifiedKFold(10, shuffle=True, random_state=0).split(classes, classes)),
        "groups": list(StratifiedGroupKFold(10, shuffle=True, random_state=0).split(classes, classes, groups)),
    }
    deep, patches = cache(partial(imagenet_features, dataset)), partial(patch_features, dataset)
    svm = scikit(StandardScaler(), SVC(C=10, class_weight="balanced"))
    forest = scikit(RandomForestClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0))
    methods = {
        "Ours": (deep, elm()),
        "With the filter": (partial(deep, 3), elm()),
        "Balanced error": (deep, elm(fitness="balanced")),
        "Untuned": (deep, elm(lambda *given: ElmSettings())),
        "Random search": (deep, elm(search=random_search)),
        "Random units": (deep, scikit(ELMClassifier(4500, 90, 0.5, {0: 4, WEED: 1}, 0))),
        "Softmax": (deep, scikit(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))),
        "One scale": (lambda: deep()[:, -256:], elm()),
        # The paper gives no settings for its baselines, so these are the usual ones.
        "HOG, SVM": (partial(patches, partial(hog, cells_per_block=(2, 2), channel_axis=2)), svm),
        "GLCM texture, SVM": (partial(patches, texture), svm),
        "Colour and texture, random forest": (partial(patches, colour_and_texture), forest),
    }
    print(f"| | Split | Sensitivity | Specificity | Accuracy | F-score | MCC |\n{'|---' * 7}|")
    for title in wanted or methods:
        features, fit = methods[title][0](), methods[title][1]
        for kind, tenths in [("groups", 2)] + [("random", 2), ("random", 3), ("random", 4)] * (title == "Ours"):
            results = []
            for seed in range(SPLITS):
                test = np.concatenate([folds[kind][(2 * seed + step) % 10][1] for step in range(tenths)])
                train = np.setdiff1d(np.arange(len(classes)), test)
                predict = fit(features[train], classes[train], photos[train], seed)
                results.append(Measures.of(classes[test] == WEED, predict(features[test]) == WEED))
            *rates, mcc = np.array(results, float).T
            cells = [title, f"{kind}, {100 - 10 * tenths}:{10 * tenths}", *(f"{100 * one.mean():.2f}" for one in rates)]
            print("|", " | ".join(cells), f"| {mcc.mean():.3f} ± {mcc.std(ddof=1):.3f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
