"""The field recipe: many plants a scene, blended into the light of real photos."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bindweed_cli.imaging.images import size_of
from bindweed_cli.synth.camera import log_uniform, relit
from bindweed_cli.synth.pasting import Sun, paste
from bindweed_cli.synth.plants import Plant
from bindweed_cli.synth.scene import Scene, view
from bindweed_cli.synth.supply import Supply

_BORROWED_SHARE = 0.6
_MOST_ENLARGEMENT = 1.6
_PIXELS_PER_PLANT = 150**2
_LEAST_SIDE = 12
_OWN_VARIETY = 0.3
_PLENTY = 200


class _Shelf(NamedTuple):
    """One set's plants of one class, from small to large."""

    supply: Supply
    plants: list[Plant]

    def pick(self, rng: Generator, side: float) -> Plant:
        """Choose among the plants that can be made this large, or else among the largest."""
        first = bisect_left(self.plants, side / _MOST_ENLARGEMENT, key=lambda plant: plant.side)
        return self.plants[rng.integers(min(first, len(self.plants) * 4 // 5), len(self.plants))]


class _Choice(NamedTuple):
    supply: Supply
    plant: Plant
    scale: float
    variety: float


def _shelves(supplies: Sequence[Supply], class_id: int) -> list[_Shelf]:
    of_class = [[plant for plant in supply.plants if plant.class_id == class_id] for supply in supplies]
    return [
        _Shelf(supply, sorted(plants, key=lambda plant: plant.side))
        for supply, plants in zip(supplies, of_class, strict=True)
        if plants
    ]


class FieldRecipe:
    """Pastes plants from the user's own set, and from borrowed sets."""

    def __init__(self, own: Supply, borrowed: Sequence[Supply] = ()) -> None:
        self.own, self.borrowed = own, borrowed
        classes = sorted({plant.class_id for supply in (own, *borrowed) for plant in supply.plants})
        self._by_class = [(_shelves([own], one), _shelves(borrowed, one)) for one in classes]

    def scene(self, rng: Generator, photo: int) -> Scene:
        """Make a whole image on one of the set's photos."""
        store = self.own.store
        size, zoom = store.sizes[photo], log_uniform(rng, 1, 1.3)
        corner = rng.random(2) * size * (zoom - 1)
        scene = view(Scene(store.pixels(photo), store.labels(photo)), size, corner, np.full(2, zoom), rng.integers(4))
        scene.sources.append(store.dataset.photos[photo].path)
        self.add_plants(scene, rng, zoom)
        scene.pixels = relit(scene.pixels, rng, 0.5)
        return scene

    def add_plants(self, scene: Scene, rng: Generator, zoom: float, *, any_size: bool = False) -> None:
        """Paste plants, with every class equally likely.

        They keep their size at this `zoom`. With `any_size`, and if borrowed, size tells nothing of their class.
        """
        if not self._by_class:
            return
        width, height = size_of(scene.pixels)
        sun, most = Sun.random(rng), 3 + min(40, width * height // _PIXELS_PER_PLANT)
        count = rng.integers(1, most, endpoint=True) + 2 * any_size
        chosen = [self._choose(rng, zoom, min(width, height), any_size) for _ in range(count)]
        # The large ones first, while there is room for them.
        for one in sorted(chosen, key=lambda one: -one.scale * one.plant.side):
            if paste(scene, one.plant, one.scale, sun, one.variety, rng):
                scene.sources.append(one.supply.store.dataset.photos[one.plant.photo].path)

    def _choose(self, rng: Generator, zoom: float, room: int, any_size: bool) -> _Choice:
        own, lent = self._by_class[rng.integers(len(self._by_class))]
        borrows = not own or (bool(lent) and any_size and rng.random() < _BORROWED_SHARE)
        shelf = lent[by_variety([len(one.plants) for one in lent], rng)] if borrows else own[0]
        if any_size or borrows:
            side = _LEAST_SIDE * (0.9 * room / _LEAST_SIDE) ** (rng.random() ** 0.8)
            plant = shelf.pick(rng, side)
            return _Choice(shelf.supply, plant, min(_MOST_ENLARGEMENT, side / plant.side), 1)
        return _Choice(shelf.supply, shelf.pick(rng, 0), zoom * log_uniform(rng, 0.7, 1.4), _OWN_VARIETY)


def by_variety(counts: Sequence[int], rng: Generator) -> int:
    """Choose one of several lenders. All with plenty are alike, and one with few is not worn out."""
    odds = list(accumulate(min(count, _PLENTY) for count in counts))
    return bisect_left(odds, rng.random() * odds[-1])
