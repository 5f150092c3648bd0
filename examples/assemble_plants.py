"""Weeds of the shapes that the photos lack, put together from real leaves: seedlings, grasses and vines.

python examples/assemble_plants.py OUT DATASET... [--crop sugar_beet] [--count 400]

Each shape gets a folder of transparent pictures, for `train --borrow`. The crop gives no leaves.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np
from numpy.random import Generator

from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import shrunk
from bindweed_cli.synth.camera import log_uniform
from bindweed_cli.synth.plants import CutOut
from bindweed_cli.synth.scene import move_plant, turning
from bindweed_cli.synth.supply import Supply
from bindweed_cli.synth.writing import load_sources

LEAST_LEAF = 400  # pixels
LEAST_SOLIDITY = 0.93  # of its convex hull; two leaves that touch fill less


def leaves_of(plant: CutOut) -> Iterator[CutOut]:
    """Yield a plant's free leaves, each turned to lie along the x axis."""
    stalk = 2 * (plant.side // 40) + 3
    blades = cv2.morphologyEx(plant.mask, cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (stalk, stalk)))
    for outline in cv2.findContours(blades, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        if cv2.contourArea(outline) > max(LEAST_LEAF, LEAST_SOLIDITY * cv2.contourArea(cv2.convexHull(outline))):
            alone = replace(plant, mask=cv2.fillPoly(np.zeros_like(blades), [outline], 255))
            matrix, frame = turning(cv2.fitEllipse(outline)[2] + 90, 1), (2 * plant.side,) * 2
            moved = move_plant(alone, matrix, np.full(2, plant.side), frame)
            yield replace(plant, pixels=moved.pixels, mask=moved.alpha)


class Sketch:
    """A plant being drawn, with copies of one leaf. Angles are in degrees, and lengths in pixels."""

    def __init__(self, leaf: CutOut, side: int, rng: Generator) -> None:
        self.leaf, self.rng, self.centre = leaf, rng, np.full(2, side / 2)
        self.pixels, self.mask = np.full((side, side, 3), leaf.colour, np.uint8), np.zeros((side, side), np.uint8)

    def stem(self, start: np.ndarray, angle: float, length: float, width: float, tint: np.ndarray) -> np.ndarray:
        """Draw a straight piece, and return its end."""
        end = start + turning(angle, length)[:, 0]
        for layer, colour in ((self.pixels, (self.leaf.colour * tint).tolist()), (self.mask, 255)):
            cv2.line(layer, start.astype(int), end.astype(int), colour, max(1, round(width)))
        return end

    def blade(self, base: np.ndarray, angle: float, length: float, slenderness: float) -> None:
        length *= self.rng.uniform(0.8, 1.1)
        width = length / slenderness * self.rng.uniform(0.7, 1.1)
        matrix = turning(angle, 1, (1, self.rng.choice((-1, 1)))) * np.divide(
            (length, width), self.leaf.mask.shape[::-1]
        )
        if moved := move_plant(self.leaf, matrix, base + turning(angle, 0.48 * length)[:, 0], self.mask.shape):
            lit = cv2.convertScaleAbs(moved.pixels, alpha=log_uniform(self.rng, 0.75, 1.25))
            cv2.copyTo(lit, (moved.alpha > 127).view(np.uint8), self.pixels[moved.window])
            np.maximum(self.mask[moved.window], moved.alpha, out=self.mask[moved.window])

    def bgra(self) -> np.ndarray:
        left, top, width, height = cv2.boundingRect(self.mask)
        return np.dstack([self.pixels, self.mask])[top : top + height, left : left + width]


def stem_tint(rng: Generator) -> np.ndarray:
    return np.array([1, 1, rng.uniform(1, 1.4)]) * rng.uniform(0.8, 1.25)


def seedling(leaf: CutOut, rng: Generator) -> Sketch:
    """Pairs of opposite leaves. They are rounder or narrower than a beet's first pair."""
    sketch, pairs, stalk = Sketch(leaf, 200, rng), rng.choice((1, 1, 2, 2, 3, 4)), rng.uniform(0, 0.35)
    slenderness = rng.uniform(1, 2.2) if rng.random() < 0.7 else rng.uniform(5, 9)
    for pair in range(pairs):
        reach = 90 * rng.uniform(0.6, 1) ** pair
        for angle in 90 * pair + np.array([0, 180]) + rng.normal(0, 18, 2):
            base = sketch.stem(sketch.centre, angle, stalk * reach, 2, stem_tint(rng))
            sketch.blade(base, angle + rng.normal(0, 12), (1 - stalk) * reach, slenderness)
    return sketch


def grass(leaf: CutOut, rng: Generator) -> Sketch:
    sketch, widest = Sketch(leaf, 320, rng), log_uniform(rng, 0.6, 1.7)
    for _ in range(rng.choice((1, 1, 2, 2, 3, 4, 6, 9))):
        place, angle, bend = sketch.centre, rng.uniform(0, 360), rng.normal(0, 4)
        piece, tint = rng.uniform(4, 11), np.full(3, log_uniform(rng, 0.75, 1.3))
        for along in np.linspace(0.12, 0.97, 14):
            angle, tint = angle + bend + rng.normal(0, 3), tint * rng.normal(1, 0.025)
            place = sketch.stem(place, angle, piece, widest * piece * np.sin(np.pi * along) ** 0.5, tint)
    return sketch


def vine(leaf: CutOut, rng: Generator) -> Sketch:
    """Winding stems, with a leaf or a fan of leaflets at each node."""
    sketch, leaflets, tint = Sketch(leaf, 440, rng), rng.choice((1, 1, 1, 3, 4)), stem_tint(rng)
    length, slenderness, width = log_uniform(rng, 25, 75), rng.uniform(1, 2.3), rng.uniform(2, 5)
    for _ in range(rng.integers(1, 6)):
        place, angle = sketch.centre, rng.uniform(0, 360)
        for node in range(rng.integers(2, 2 + int(110 / length))):
            angle += rng.normal(0, 22)
            place = sketch.stem(place, angle, length * rng.uniform(0.5, 1.1), width, tint)
            outwards = angle + (-1) ** node * rng.uniform(20, 90)
            base = sketch.stem(place, outwards, length * rng.uniform(0.1, 0.4) * leaflets**0.7, 0.7 * width, tint)
            for turn in 70 * (np.arange(leaflets) - (leaflets - 1) / 2):
                sketch.blade(base, outwards + turn + rng.normal(0, 10), length / leaflets**0.2, slenderness)
    return sketch


@click.command(help=__doc__)
@click.argument("out", type=Path)
@click.argument("datasets", type=Path, nargs=-1, required=True)
@click.option("--crop", default="sugar_beet")
@click.option("--count", default=400, help="Of each shape.")
def main(out: Path, datasets: tuple[Path, ...], crop: str, count: int) -> None:
    leaves, rng = [], np.random.default_rng(0)
    for path in datasets:
        dataset = load_sources([path], Reader())
        plants = Supply.of(PhotoStore(dataset, partial(shrunk, longest=768)), judge_ground=False).plants
        leaves += [leaf for plant in plants if dataset.names[plant.class_id] != crop for leaf in leaves_of(plant)]
    for shape in (seedling, grass, vine):
        (out / shape.__name__).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            plant = shape(leaves[rng.integers(len(leaves))], rng)
            cv2.imencode(".png", plant.bgra())[1].tofile(out / shape.__name__ / f"{number}.png")


if __name__ == "__main__":
    main()
