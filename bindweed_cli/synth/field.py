"""The field recipe: many plants a scene, blended into the light of real photos."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from bindweed_cli.core.boxes import Boxes, Floats, area, intersection
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image, size_of
from bindweed_cli.synth.plants import Plant, Survey, survey
from bindweed_cli.synth.scene import LEAST_VISIBLE, Moved, Scene, extent, move_plant, turning, view

_MOST_OVERLAP = 0.3  # of either box; more would leave a label around a hidden plant
_PLACING_TRIES = 4
_BORROWED_SHARE = 0.35
_MOST_ENLARGEMENT = 1.5
_PIXELS_PER_PLANT = 150**2


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


@dataclass(frozen=True)
class Supply:
    """One set's photos, and the plants cut from them, by class."""

    store: PhotoStore
    survey: Survey
    by_class: list[list[Plant]]  # each from small to large

    @staticmethod
    def of(store: PhotoStore, *, judge_ground: bool = True) -> "Supply":
        found = survey(store, judge_ground=judge_ground)
        classes = sorted({plant.class_id for plant in found.plants})
        by_size = sorted(found.plants, key=_side)
        return Supply(store, found, [[plant for plant in by_size if plant.class_id == one] for one in classes])

    def pick(self, rng: np.random.Generator, side: float = 0) -> Plant:
        """Choose a class first, so that rare ones become common, then a plant that can be made this large."""
        plants = self.by_class[rng.integers(len(self.by_class))]
        first = min(bisect_left(plants, side / _MOST_ENLARGEMENT, key=_side), len(plants) * 19 // 20)
        return plants[rng.integers(first, len(plants))]


def _side(plant: Plant) -> int:
    return int(max(plant.mask.shape))


class FieldRecipe:
    """Pastes plants from the user's own set and, at the sizes of those, from borrowed sets."""

    def __init__(self, own: Supply, borrowed: Sequence[Supply] = ()) -> None:
        self.own, self.borrowed = own, borrowed
        self._lenders = [supply for supply in borrowed if supply.by_class]
        labels = own.store.dataset.labels
        self._own_sides: Floats = (labels.sizes * np.array(own.store.sizes)[labels.photos]).max(axis=1)

    def scene(self, rng: np.random.Generator, photo: int) -> Scene:
        """Make a whole image on one of the set's photos."""
        store = self.own.store
        size, zoom = np.array(store.sizes[photo]), log_uniform(rng, 1, 1.3)
        corner = rng.random(2) * size * (zoom - 1)
        scene = view(
            store.pixels(photo), store.labels(photo), store.sizes[photo], corner, np.full(2, zoom), int(rng.integers(4))
        )
        scene.sources.append(store.dataset.photos[photo].path)
        self.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng, 0.5)
        return scene

    def add_plants(self, scene: Scene, rng: np.random.Generator, zoom: float) -> None:
        frame = size_of(scene.pixels)
        shadow = turning(rng.uniform(0, 360), 1)[0] * rng.uniform(0.02, 0.08), rng.uniform(0, 0.55)
        for _ in range(rng.integers(1, 3 + min(40, frame[0] * frame[1] // _PIXELS_PER_PLANT), endpoint=True)):
            borrows = self._lenders and (rng.random() < _BORROWED_SHARE or not self.own.by_class)
            supply = self._lenders[rng.integers(len(self._lenders))] if borrows else self.own
            if not supply.by_class:
                return
            # A borrowed plant takes the size of one of the user's own, so that size cannot give its class away.
            side = rng.choice(self._own_sides, 2).max() if borrows else 0
            plant = supply.pick(rng, side)
            scale = zoom * log_uniform(rng, 0.7, 1.4) * (min(_MOST_ENLARGEMENT, side / _side(plant)) if borrows else 1)
            if _paste(scene, plant, scale, shadow, rng):
                scene.sources.append(supply.store.dataset.photos[plant.photo].path)


def _paste(scene: Scene, plant: Plant, scale: float, shadow: tuple[Floats, float], rng: np.random.Generator) -> bool:
    frame = size_of(scene.pixels)
    half = np.full(2, scale * max(plant.mask.shape) / 2)
    centres = rng.random((_PLACING_TRIES, 2)) * frame
    places = np.hstack([centres - half, centres + half])[:, None] / (*frame, *frame)
    others = scene.boxes.xyxy
    crowded = (intersection(places, others) > _MOST_OVERLAP * np.minimum(area(places), area(others))).any(axis=1)
    if crowded.all():
        return False
    matrix = turning(rng.uniform(0, 360), scale, (int(rng.choice([-1, 1])), 1))
    moved = move_plant(plant, matrix, centres[crowded.argmin()], frame)
    if moved is None or moved.visible < LEAST_VISIBLE or not (solid := (moved.alpha > 96).view(np.uint8)).any():
        return False
    _blend(scene.pixels[moved.window], moved, plant, shadow[0] * 2 * half, shadow[1], rng)
    label = Boxes.of(extent(solid, moved.window, frame, plant.slack * scale), [plant.class_id])
    scene.boxes = Boxes.merge([scene.boxes, label])
    return True


def _blend(
    ground: Image, moved: Moved, plant: Plant, offset: Floats, darkness: float, rng: np.random.Generator
) -> None:
    """Lay a plant on the ground, with its shadow, and lit more like the soil that it lands on."""
    light = (
        (np.mean(cv2.mean(ground)[:3]) / max(plant.soil_brightness, 20)) ** rng.uniform(0, 0.7)
        if plant.soil_brightness
        else 1
    )
    gains = np.clip(light, 0.6, 1.5) * np.exp(rng.normal(0, 0.05, 3))
    leaves = cv2.transform(moved.pixels, np.diag(gains))
    alpha = moved.alpha.astype(np.float32) / 255
    cast = cv2.warpAffine(alpha, np.column_stack([np.eye(2), offset]), size_of(alpha), flags=cv2.INTER_NEAREST)
    shade = 1 - darkness * cv2.blur(cast, (3, 3))
    shaded = cv2.multiply(ground, cv2.cvtColor(shade, cv2.COLOR_GRAY2BGR), dtype=cv2.CV_8U)
    ground[:] = cv2.blendLinear(leaves, shaded, alpha, 1 - alpha)


def relit(image: Image, rng: np.random.Generator, strength: float = 1.0) -> Image:
    """Vary the exposure, the gamma and the white balance."""
    gain, gamma = (log_uniform(rng, low, high) ** strength for low, high in ((0.6, 1.3), (0.75, 1.35)))
    gains = gain * np.exp(rng.normal(0, 0.04 * strength, 3))
    table = (255 * np.linspace(0, 1, 256)[:, None] ** gamma * gains).clip(0, 255).round().astype(np.uint8)
    return cv2.LUT(image, table[:, None])
