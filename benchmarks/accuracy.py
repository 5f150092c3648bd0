"""What `bindweed train` gives on real sets, from ten boxed photos and from all. It carries on where it stopped.

python benchmarks/accuracy.py DATA OUT [ROW...] [--seeds N] [--train "train --steps 800"]

A ROW is a set, such as `peanut`, or `peanut-ten` or `peanut-all`. Each seed draws its own ten photos, and all are
trained on once. Models learn from boxes alone, and are scored on `valid`, which training never sees. Counts and
cover are the weeds', per photo. Give each recipe its own OUT.
"""

import argparse
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
from inputs import BINDWEED, run

from bindweed_cli import load
from bindweed_cli.core.boxes import Flags
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.evaluation.evaluating import Rules, evaluate_model
from bindweed_cli.model.provenance import already_learned
from bindweed_cli.training.validation import measure

SETS = ("beet", "sudars", "sesame", "soy", "peanut", "bonn")
COLUMNS = "Set", "Photos", "mAP50", "By seed", "Count error; bias", "Cover error; bias", "Ranges that hold", "Seconds"
RANGE_PHOTOS = 12


def train_and_test(folder: Path) -> tuple[Dataset, Dataset]:
    reader = Reader(class_map={"caruru_weed": "weed", "grassy_weed": "weed"})
    if (folder / "valid").is_dir():
        return reader.load([folder], "train"), reader.load([folder], "valid")
    frames = reader.load([folder])
    is_early = np.arange(len(frames.photos)) < 0.6 * len(frames.photos)
    return frames.subset(is_early), frames.subset(~is_early)


def ten_and_others(dataset: Dataset, seed: int) -> tuple[Flags, Flags]:
    """Draw ten photos that show each class on at least three, and a few others."""
    rng = np.random.default_rng(seed)
    while True:
        places = rng.permutation(len(dataset.photos))
        labels = dataset.subset(places < 10).labels
        if all(len(set(labels.photos[labels.classes == one])) >= 3 for one in range(len(dataset.names))):
            return places < 10, (places >= 10) & (places < 10 + RANGE_PHOTOS)


def write_boxes(dataset: Dataset, folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "obj.names").write_text("\n".join(dataset.names))
    for index, photo in enumerate(dataset.photos):
        link = folder / Path(photo.path).name
        link.symlink_to(photo.path)
        link.with_suffix(".txt").write_text(format_labels(dataset.labels.of_photo(index)))


def train_once(photos: Dataset, others: Dataset | None, test: Dataset, folder: Path, command: list[object]) -> dict:
    """Train and test once. Ten photos give no range of their own, so `others` give one."""
    result = folder / "result.json"
    if not result.exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_boxes(photos, folder / "set")
        seconds = run(BINDWEED, *command, folder / "set", "--out", folder / "model").seconds
        model, weed = folder / "model/best.onnx", test.names.index("weed")
        detector = load(model)
        tested = evaluate_model(detector, test, {}, Rules())
        accuracy = (measure(model.read_bytes(), photos, others, "cpu")[0] if others else detector.record).accuracy
        figures = {
            "map": tested.scores.map,
            "count": [one[weed] for one in tested.count_errors(detector.record.threshold)],
            "cover": [100 * one[weed] for one in tested.masks.cover] if tested.masks else None,
            "range": accuracy.map50_range if accuracy else None,
            "seconds": seconds,
        }
        result.write_text(json.dumps(figures))
    return json.loads(result.read_text())


def cells(results: list[dict]) -> list[str]:
    def errors(key: str) -> str:
        return "{:.2f}; {:+.2f}".format(*np.mean([one[key] for one in results], axis=0)) if results[0][key] else ""

    holds = [one["range"][0] <= one["map"] <= one["range"][1] for one in results if one["range"]]
    return [
        f"{np.mean([one['map'] for one in results]):.3f}",
        ", ".join(f"{one['map']:.3f}" for one in results),
        errors("count"),
        errors("cover"),
        f"{sum(holds)} of {len(holds)}",
        f"{np.mean([one['seconds'] for one in results]):.0f}",
    ]


def main(data: Path, out: Path, rows: list[str], seeds: int, train: str) -> None:
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for row in rows:
        name, _, only = row.partition("-")
        pool, test = train_and_test(data.resolve() / name)
        is_seen = already_learned(load("beet").record, [photo.path for photo in pool.photos])
        draws = {"ten": [tuple(map(pool.subset, ten_and_others(pool, seed))) for seed in range(seeds)]}
        draws["all"] = [(pool, None)]
        for kind in [only] if only else draws:
            results = [
                train_once(*draw, test, out / f"{name}-{kind}-{seed}", [*shlex.split(train), "--seed", seed])
                for seed, draw in enumerate(draws[kind])
            ]
            title = [f"`{name}`" + " †" * bool(is_seen), str(len(draws[kind][0][0].photos))]
            print("|", " | ".join(title + cells(results)), "|", flush=True)
    print("\n† The bundled model, which is the default start, has learned photos of this set.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("rows", nargs="*", default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--train", default="train", help='the command, such as "twostage train --minutes 10"')
    main(**vars(parser.parse_args()))
