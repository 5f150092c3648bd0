"""What finding the scale gains and costs, and what masks cost: python benchmarks/looking.py DATA [MODEL]."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

import bindweed_cli as bindweed
from bindweed_cli import Boxes
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.imaging.images import Image

Labelled = list[tuple[Image, Boxes]]


def labelled(path: Path) -> Labelled:
    dataset = Reader().load([path])
    return [(bindweed.read_photo(one.path), dataset.labels.of_photo(n)) for n, one in enumerate(dataset.photos)]


def collage(photos: Labelled, columns: int, rows: int, seed: int) -> tuple[Image, Boxes]:
    order = np.resize(np.random.default_rng(seed).permutation(len(photos)), (rows, columns))
    parts = []
    for (row, column), index in np.ndenumerate(order):
        labels = photos[index][1]
        parts.append(Boxes.of((labels.xyxy + (column, row) * 2) / ((columns, rows) * 2), labels.classes))
    return np.vstack([np.hstack([photos[index][0] for index in line]) for line in order]), Boxes.merge(parts)


def least_ms(*works: Callable[[], object]) -> list[float]:
    """Take turns, so that a busy machine slows all alike."""
    times = np.zeros((20, len(works), 5))
    for turn, work, repeat in np.ndindex(times.shape):
        start = time.process_time()
        works[work]()
        times[turn, work, repeat] = time.process_time() - start
    return (1000 * times.min(axis=(0, 2))).tolist()


def main(data: Path, model: str | None = None) -> None:
    cv2.setNumThreads(1)
    whole, beet = bindweed.load(model, threads=1), labelled(data / "beet/valid")
    sets = {
        "`beet/valid`, three times enlarged": [(cv2.resize(image, None, fx=3, fy=3), boxes) for image, boxes in beet],
        "Collages of 2x2 of its photos": [collage(beet, 2, 2, seed) for seed in range(6)],
        "4x3": [collage(beet, 4, 3, seed) for seed in range(2)],
        "8x6, 4096x3072 px": [collage(beet, 8, 6, 0)],
        "`bonn`": labelled(data / "bonn"),
    }
    print("| Beet AP; weed AP; ms a photo | Whole | Scale found | `--tile 512` |\n|---|---|---|---|")
    for title, photos in sets.items():
        cells = []
        for detector in (whole, bindweed.tiled(whole), bindweed.tiled(whole, 512)):
            start = time.process_time()
            found = detector.batch([image for image, _ in photos], 0.005)
            ms = 1000 * (time.process_time() - start) / len(photos)
            scores = bindweed.score([boxes for _, boxes in photos], found, whole.names)
            cells.append("; ".join(f"{one.ap:.2f}" for one in scores.classes) + f"; {ms:.0f}")
        print(f"| {title} | {' | '.join(cells)} |")

    frame = cv2.resize(collage(beet, 2, 1, 0)[0][:, :768], (1200, 800))
    boxes, masks = least_ms(lambda: whole(frame), lambda: whole.segment(frame).class_map)
    print(f"\nA 1200x800 frame: {boxes:.2f} ms, and {masks:.2f} with its class map ({masks / boxes:.2f} times).")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
