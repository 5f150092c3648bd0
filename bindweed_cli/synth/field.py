"""The field recipe: many plants a scene, blended into the light of real photos."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bindweed_cli.imaging.images import size_of
from bindweed_cli.synth.camera import log_uniform, relit
from bindweed_cli.synth.pasting import Sun, paste, scatter_litter
from bindweed_cli.synth.plants import CutOut
from bindweed_cli.synth.scene import Scene, view
from bindweed_cli.synth.supply import Supply

_MOST_ENLARGEMENT = 1.6
_PIXELS_PER_PLANT = 150**2
_LEAST_SIDE = 10
_OWN_JITTER = 0.3
_LARGE_FIRST = 0.4  # under 1, a class's larger plants are pasted more often, so that size does not give the class away
_CLEAR_SIDE = 48  # a smaller cut-out is as much soil as leaf. On other ground it would teach that soil is a plant.
_PLENTY = 200


class _Pool(NamedTuple):
    """One set's plants of one class, from small to large."""

    supply: Supply
    plants: list[CutOut]
    sides: list[int]

    def count_at_least(self, side: float) -> int:
        """Count the clear cut-outs that can be made this large."""
        return len(self.sides) - bisect_left(self.sides, max(side / _MOST_ENLARGEMENT, _CLEAR_SIDE))

    def pick(self, rng: Generator, side: float) -> CutOut:
        """Choose among those plants, or else among the largest."""
        return self.plants[-1 - rng.integers(max(self.count_at_least(side), 1 + len(self.plants) // 10))]


class _Choice(NamedTuple):
    supply: Supply
    plant: CutOut
    scale: float
    jitter: float


class FieldRecipe:
    """Pastes plants from the user's own set, and from auxiliary sets."""

    def __init__(self, own: Supply, auxiliary: Sequence[Supply] = ()) -> None:
        self.own, self.auxiliary = own, auxiliary
        classes = sorted({plant.class_id for supply in (own, *auxiliary) for plant in supply.plants})
        self._own_pools = [pool for one in classes for pool in _pools([own], one)]
        # The user's own plants count twice.
        self._by_class = [_pools([own, own, *auxiliary], one) for one in classes]

    def scene(self, rng: Generator, photo: int) -> Scene:
        """Make a whole image on one of the set's photos."""
        store = self.own.store
        size, zoom = store.sizes[photo], log_uniform(rng, 1, 1.3)
        corner = rng.random(2) * size * (zoom - 1)
        scene = view(self.own.originals.scene(photo, False), size, corner, np.full(2, zoom), rng.integers(4))
        scene.sources.append(store.dataset.photos[photo].path)
        self.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng, 0.5)
        return scene

    def add_plants(self, scene: Scene, rng: Generator, zoom: float) -> None:
        """Paste the set's own plants, about as large as they are at this `zoom`, with every class equally likely."""
        choices = []
        for _ in range(_count(scene, rng) if self._own_pools else 0):
            pool = self._own_pools[rng.integers(len(self._own_pools))]
            plant = pool.plants[int(len(pool.plants) * rng.random() ** _LARGE_FIRST)]
            choices.append(_Choice(self.own, plant, zoom * log_uniform(rng, 0.7, 1.4), _OWN_JITTER))
        _paste_all(scene, choices, Sun.random(rng), rng)

    def add_any_plants(self, scene: Scene, rng: Generator) -> None:
        """Paste stones, straw, and every set's plants in any size and green, so that neither gives a class away."""
        sun, largest, choices = Sun.random(rng), 0.9 * min(size_of(scene.pixels)), []
        scatter_litter(scene, sun, rng)
        for _ in range(_count(scene, rng) + rng.integers(2, 8) if self._by_class else 0):
            side = _LEAST_SIDE * (largest / _LEAST_SIDE) ** (rng.random() ** 0.8)
            pools = self._by_class[rng.integers(len(self._by_class))]
            pool = pools[weighted_index([source_weight(pool.count_at_least(side)) for pool in pools], rng)]
            plant = pool.pick(rng, side)
            choices.append(_Choice(pool.supply, plant, min(_MOST_ENLARGEMENT, side / plant.side), 1))
        _paste_all(scene, choices, sun, rng)


def source_weight(count: int) -> float:
    """Weigh a source by its number of things: all with plenty are alike, and one with few is not worn out."""
    return (1 + min(count, _PLENTY)) ** 0.7


def weighted_index(weights: Sequence[float], rng: Generator) -> int:
    """Draw an index, several times faster than `rng.choice` does."""
    totals = list(accumulate(weights))
    return bisect_left(totals, rng.random() * totals[-1])


def _pools(supplies: Sequence[Supply], class_id: int) -> list[_Pool]:
    pools = []
    for supply in supplies:
        plants = sorted((plant for plant in supply.plants if plant.class_id == class_id), key=lambda plant: plant.side)
        if plants:
            pools.append(_Pool(supply, plants, [plant.side for plant in plants]))
    return pools


def _count(scene: Scene, rng: Generator) -> int:
    width, height = size_of(scene.pixels)
    return int(rng.integers(1, 3 + min(40, width * height // _PIXELS_PER_PLANT), endpoint=True))


def _paste_all(scene: Scene, choices: list[_Choice], sun: Sun, rng: Generator) -> None:
    """The large ones go first, while there is room for them."""
    for one in sorted(choices, key=lambda one: -one.scale * one.plant.side):
        if paste(scene, one.plant, one.scale, sun, one.jitter, rng):
            scene.sources.append(one.supply.store.dataset.photos[one.plant.photo].path)
