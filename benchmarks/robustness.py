"""The model card's figures: a beet model on photos that it never trained on, as they are and disturbed.

python benchmarks/robustness.py DATA [MODEL]
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

import bindweed_cli as bindweed
from bindweed_cli.core.boxes import Boxes, iou
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.detect.tiles import tiled
from bindweed_cli.imaging.images import size_of
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.synth.scene import Scene, extent, move_plant, turning, view
from bindweed_cli.synth.supply import Supply

BEET, WEED = 0, 1
Sample = tuple[np.ndarray, Boxes]


def samples(store: PhotoStore) -> list[Sample]:
    return [(store.pixels(index), store.labels(index)) for index in range(len(store))]


def redone(photos: list[Sample], change: Callable[[np.ndarray], np.ndarray]) -> list[Sample]:
    return [(change(image), labels) for image, labels in photos]


def zoomed(photos: list[Sample], zoom: float) -> Iterator[Sample]:
    """Change the ground scale in a frame of the same size: plants shrink on grey, or fill its parts."""
    for image, labels in photos:
        size = size_of(image)
        for corner in np.ndindex((int(np.ceil(zoom)),) * 2):
            scene = view(Scene(image, labels), size, np.array(corner) * size, np.full(2, zoom), 0)
            yield scene.pixels, scene.boxes


def joined(photos: list[Sample], across: int) -> Iterator[Sample]:
    """Show more ground with more pixels, as a phone held higher does."""
    for first in range(0, len(photos), across):
        parts = [photos[(first + 5 * number) % len(photos)] for number in range(across**2)]
        rows = [np.hstack([image for image, _ in parts[row::across]]) for row in range(across)]
        boxes = [
            Boxes.of((labels.xyxy + divmod(number, across) * 2) / across, labels.classes)
            for number, (_, labels) in enumerate(parts)
        ]
        yield np.vstack(rows), Boxes.merge(boxes)


def duller(image: np.ndarray) -> np.ndarray:
    """Make the leaves greyer, bluer and darker."""
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    leaves = (hsv[..., 0] > 30) & (hsv[..., 0] < 80)
    hsv[leaves] = hsv[leaves] * (1, 0.5, 0.8) + (12, 0, 0)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def calls(detector: AnyDetector, photos: list[Sample], class_id: int) -> str:
    """Count the labels of a class that the model, at its own threshold, calls by the other class, or misses."""
    said = []
    for image, labels in photos:
        found = detector(image)
        for box in labels.xyxy[labels.classes == class_id]:
            said += found.classes[iou(found.xyxy, box) > 0.3][:1].tolist() or [None]
    return f"{said.count(1 - class_id)}; {said.count(None)} of {len(said)}"


def bare_soil(photos: list[Sample], side: int) -> list[np.ndarray]:
    """Return a window with no label and no vegetation, from each photo that has one."""
    windows = []
    for image, labels in photos:
        busy = clear_vegetation(image)
        for left, top, right, bottom in labels.pixels(*size_of(image)).astype(int):
            busy[top:bottom, left:right] = 255
        places = [np.s_[y : y + side, x : x + side] for y in range(0, 513 - side, 16) for x in range(0, 513 - side, 16)]
        windows += [image[place] for place in places if not busy[place].any()][:1]
    return windows


def framed(window: np.ndarray, mode: str, **fill: int) -> np.ndarray:
    """Pad a window to the photos' 512 px, so that it keeps its scale."""
    return np.pad(window, ((0, 512 - len(window)), (0, 512 - len(window)), (0, 0)), mode, **fill)


def kept_class(detector: AnyDetector, store: PhotoStore, class_id: int, soils: list[np.ndarray]) -> str:
    """Paste each large plant of a class on foreign soil, and count how often its best box has that class."""
    plants = [plant for plant in Supply.of(store).plants if plant.class_id == class_id and plant.side >= 80]
    outcomes = []
    for number, plant in enumerate(plants):
        image = framed(soils[number % len(soils)], "symmetric")
        moved = move_plant(plant, turning(0, min(1, 250 / plant.side)), np.array([256, 256]), (512, 512))
        solid = (moved.alpha > 127).astype(np.uint8)
        cv2.copyTo(moved.pixels, solid, image[moved.window])
        found = detector(image)
        outcomes += found[iou(found.xyxy, extent(solid, moved.window, (512, 512))) > 0.3].classes[:1].tolist()
    right = outcomes.count(class_id)
    return f"{right} of {len(plants)}; {len(outcomes) - right} got the other class, and the rest no box of their size"


def main(data: Path, model: str | None = None) -> None:
    detector = tiled(bindweed.load(model), None)  # as the commands run it
    beet_store, sesame_store, bonn_store = (
        PhotoStore(Reader().load([data / name], "valid"), lambda size: size) for name in ("beet", "sesame", "bonn")
    )
    beet, sesame = samples(beet_store), samples(sesame_store)
    tests = {
        "`beet/valid`": beet,
        "`bonn`, another camera": samples(bonn_store),
        "`beet/valid` with half the pixels a side": redone(
            beet, lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        ),
        "With twice the pixels a side": redone(beet, lambda image: cv2.resize(image, None, fx=2, fy=2)),
        "Nine photos joined in one": list(joined(beet, 3)),
        "Plants a third as large in 512 px": list(zoomed(beet, 1 / 3)),
        "Half as large": list(zoomed(beet, 0.5)),
        "Twice as large": list(zoomed(beet, 2)),
        "Three times as large": list(zoomed(beet, 3)),
        "Half as bright": redone(beet, lambda image: image // 2),
        "Blurred by 1.5 px": redone(beet, lambda image: cv2.GaussianBlur(image, (0, 0), 1.5)),
        "Leaves greyer and darker": redone(beet, duller),
    }
    print(
        "| Photos | mAP50 | beet | weed | Beet called weed; missed | Weeds called beet; missed |\n" + "|---" * 6 + "|"
    )
    for name, photos in tests.items():
        found = detector.batch([image for image, _ in photos], 0.005)
        scores = bindweed.score([labels for _, labels in photos], found, detector.names)
        aps = [f"{ap:.3f}" for ap in (scores.map, *(one.ap for one in scores.classes))]
        print("|", " | ".join([name, *aps, calls(detector, photos, BEET), calls(detector, photos, WEED)]), "|")
    weed_only = [set(detector(image).classes) for image, labels in sesame if set(labels.classes) == {WEED}]
    print(f"weed-only photos of sesame/valid with a weed and no beet: {weed_only.count({WEED})} of {len(weed_only)}")
    beet_soil, sesame_soil = bare_soil(beet, 160), bare_soil(sesame, 128)
    print("beet/valid's beet on sesame soil, still beet:", kept_class(detector, beet_store, BEET, sesame_soil))
    print("sesame/valid's weeds on beet soil, still weed:", kept_class(detector, sesame_store, WEED, beet_soil))
    windows = [framed(soil, "constant", constant_values=128) for soil in beet_soil + sesame_soil]
    print(f"boxes on bare soil: {sum(map(len, detector.batch(windows)))} in {len(windows)} windows")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
