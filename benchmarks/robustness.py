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
from bindweed_cli.imaging.images import size_of
from bindweed_cli.imaging.vegetation import clear_vegetation
from bindweed_cli.synth.plants import survey
from bindweed_cli.synth.scene import extent, move_plant, turning, view

BEET, WEED = 0, 1
Sample = tuple[np.ndarray, Boxes]


def samples(store: PhotoStore) -> list[Sample]:
    return [(store.pixels(index), store.labels(index)) for index in range(len(store))]


def redone(photos: list[Sample], change: Callable[[np.ndarray], np.ndarray]) -> list[Sample]:
    return [(change(image), labels) for image, labels in photos]


def zoomed(photos: list[Sample], zoom: float) -> Iterator[Sample]:
    """Change the ground scale in a frame of the same size: plants shrink on grey, or fill its quarters."""
    for image, labels in photos:
        size = size_of(image)
        for corner in np.ndindex((2, 2) if zoom > 1 else (1, 1)):
            scene = view(image, labels, size, np.array(corner) * size, np.full(2, zoom), 0)
            yield scene.pixels, scene.boxes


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


def kept_class(detector: bindweed.Detector, store: PhotoStore, class_id: int, soils: list[np.ndarray]) -> str:
    """Paste each large plant of a class on foreign soil, and count how often its best box has that class."""
    plants = [plant for plant in survey(store).plants if plant.class_id == class_id and max(plant.mask.shape) >= 80]
    outcomes = []
    for number, plant in enumerate(plants):
        image = framed(soils[number % len(soils)], "symmetric")
        moved = move_plant(plant, turning(0, min(1, 250 / max(plant.mask.shape))), np.array([256, 256]), (512, 512))
        cv2.copyTo(moved.pixels, solid := (moved.alpha > 127).astype(np.uint8), image[moved.window])
        found = detector(image)
        outcomes += found[iou(found.xyxy, extent(solid, moved.window, (512, 512))) > 0.3].classes[:1].tolist()
    right = outcomes.count(class_id)
    return f"{right} of {len(plants)}; {len(outcomes) - right} got the other class, and the rest no box of their size"


def main(data: Path, model: str | None = None) -> None:
    detector = bindweed.load(model)
    beet_store, sesame_store = (
        PhotoStore(Reader().load([data / name], "valid"), lambda size: size) for name in ("beet", "sesame")
    )
    beet, sesame = samples(beet_store), samples(sesame_store)
    disturbed = {
        "as it is": beet,
        "half the pixels a side": redone(
            beet, lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        ),
        "twice the pixels a side": redone(beet, lambda image: cv2.resize(image, None, fx=2, fy=2)),
        "plants half as large": list(zoomed(beet, 0.5)),
        "plants twice as large": list(zoomed(beet, 2)),
        "half as bright": redone(beet, lambda image: image // 2),
        "blurred, sigma 1.5 px": redone(beet, lambda image: cv2.GaussianBlur(image, (0, 0), 1.5)),
    }
    for name, photos in disturbed.items():
        found = detector.batch([image for image, _ in photos], 0.005)
        scores = bindweed.score([labels for _, labels in photos], found, detector.names)
        print(
            f"beet/valid, {name}: mAP50 {scores.map:.3f},",
            ", ".join(f"{one.name} {one.ap:.3f}" for one in scores.classes),
        )
    weed_only = [set(detector(image).classes) for image, labels in sesame if set(labels.classes) == {WEED}]
    print(f"weed-only photos of sesame/valid with a weed and no beet: {weed_only.count({WEED})} of {len(weed_only)}")
    beet_soil, sesame_soil = bare_soil(beet, 160), bare_soil(sesame, 128)
    print("beet/valid's beet on sesame soil, still beet:", kept_class(detector, beet_store, BEET, sesame_soil))
    print("sesame/valid's weeds on beet soil, still weed:", kept_class(detector, sesame_store, WEED, beet_soil))
    windows = [framed(soil, "constant", constant_values=128) for soil in beet_soil + sesame_soil]
    print(f"boxes on bare soil: {sum(map(len, detector.batch(windows)))} in {len(windows)} windows")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
