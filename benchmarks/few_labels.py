"""What ten labelled photos give on a crop that the start has never seen, beside labelling them all.

python benchmarks/few_labels.py DATA OUT SET SEEDS [TRAIN_OPTION...]

Add --unlabelled to learn from the other photos. SET is sesame, soy or bonn, whose first 30 frames are trained on.
Each seed draws its own ten; all are labelled once. It carries on where it stopped.
"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np
from inputs import BINDWEED, run

from bindweed_cli.core.boxes import Flags
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader

CLASS_MAP = {"caruru_weed": "weed", "grassy_weed": "weed"}


def pool_and_test(data: Path, name: str) -> tuple[Dataset, Dataset]:
    reader = Reader(class_map=CLASS_MAP)
    if name != "bonn":
        return reader.load([data / name], "train"), reader.load([data / name], "valid")
    frames = reader.load([data / name])
    is_early = np.arange(len(frames.photos)) < 30
    return frames.subset(is_early), frames.subset(~is_early)


def write(folder: Path, dataset: Dataset, labelled: Flags) -> Path:
    """Link every photo, and write the boxes of the labelled ones."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / "obj.names").write_text("\n".join(dataset.names))
        for index, photo in enumerate(dataset.photos):
            link = folder / Path(photo.path).name
            link.symlink_to(photo.path)
            if labelled[index]:
                link.with_suffix(".txt").write_text(format_labels(dataset.labels.of_photo(index)))
    return folder


def ten_of(dataset: Dataset, seed: int) -> Flags:
    """Draw ten photos that show each class on at least three."""
    rng = np.random.default_rng(seed)
    while True:
        chosen = rng.permutation(len(dataset.photos)) < 10
        labels = dataset.subset(chosen).labels
        if all(len(set(labels.photos[labels.classes == one])) >= 3 for one in range(len(dataset.names))):
            return chosen


def main(data: Path, out: Path, name: str, seeds: int, options: list[str]) -> None:
    pool, test = pool_and_test(data, name)
    test_folder = write(out / f"{name}-test", test, np.ones(len(test.photos), bool))
    maps: dict[str, list[float]] = {"ten": [], "all": []}
    for seed in range(seeds):
        choices = {"ten": ten_of(pool, seed)} | ({} if seed else {"all": np.ones(len(pool.photos), bool)})
        for kind, labelled in choices.items():
            photos, model = write(out / f"{name}-{kind}-{seed}", pool, labelled), out / f"{name}-{kind}-{seed}-model"
            run(BINDWEED, "train", photos, "--out", model, "--seed", seed, "--resume", *(options or ["--minutes", 2]))
            scores = json.loads(run(BINDWEED, "map", "--gt", test_folder, "--model", model, "--json").output)
            maps[kind].append(scores["map"])
    for kind, values in maps.items():
        print(f"{name}, {kind} labelled: mAP50 {statistics.mean(values):.3f}, of", *(f"{one:.3f}" for one in values))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3], int(sys.argv[4]), sys.argv[5:])
