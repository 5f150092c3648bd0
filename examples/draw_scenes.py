"""Draw field scenes with labels: beet rosettes and bindweed vines on soil. None of it is real.

python examples/draw_scenes.py OUT [--count 8] [--size 768x512] [--seed 0]
"""

from pathlib import Path

import click
import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.floating]
NAMES = ("sugar_beet", "weed")

# Half outlines, from the stalk (0) to the tip (1), as (along, across).
_ALONG = np.linspace(0, 1, 24)
BEET_LEAF = np.stack([_ALONG, 0.3 * np.abs(np.sin(np.pi * _ALONG**0.9)) ** 0.7], axis=1)
ARROW_LEAF = np.array(
    [(0, 0), (-0.1, 0.07), (-0.27, 0.2), (-0.22, 0.38), (0.02, 0.36), (0.4, 0.26), (0.75, 0.12), (1, 0)]
)


def noise(rng: Generator, shape: tuple[int, ...], grain: float) -> Array:
    coarse = rng.standard_normal((int(shape[0] / grain) + 2, int(shape[1] / grain) + 2), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def soil(rng: Generator, width: int, height: int) -> Array:
    shape = (height, width)
    relief = sum(noise(rng, shape, grain) * grain**0.75 for grain in (2, 5, 12, 30)) * rng.uniform(0.03, 0.09)
    light = (
        1 + np.tanh(cv2.Sobel(relief, -1, 1, 0) + cv2.Sobel(relief, -1, 0, 1)) * 0.25 + 0.05 * noise(rng, shape, 150)
    )
    return (light[..., None] * np.array([rng.uniform(0.62, 0.8), 0.87, 1.0]) * rng.uniform(110, 175)).astype(np.float32)


def heading(angle: float) -> Array:
    return np.array([np.cos(angle), np.sin(angle)])


def stroke(layer: NDArray[np.uint8], points: Array, colour: Array, width: float) -> None:
    fixed_point = (np.asarray(points) * 16).astype(np.int32)
    cv2.polylines(layer, [fixed_point], False, (*colour, 255), max(1, round(width)), cv2.LINE_AA, 4)


def leaf(
    layer: NDArray[np.uint8], rng: Generator, half: Array, base: Array, angle: float, length: float, green: Array
) -> None:
    axes = np.array([heading(angle), heading(angle + np.pi / 2)]) * length
    bend, shade = rng.normal(0, 0.08), rng.uniform(0.8, 1.15)

    def placed(points: Array) -> Array:
        return base + (points + np.outer(points[:, 0] ** 2, (0, bend))) @ axes

    midrib = np.stack([_ALONG, 0 * _ALONG], axis=1)
    for side in (1, -1):
        edge = half * (1, side * rng.uniform(0.85, 1.1)) + np.outer(half[:, 1], (0, 1)) * rng.normal(
            0, 0.04, half.shape
        )
        outline = (placed(np.vstack([edge, midrib[::-1]])) * 16).astype(np.int32)
        cv2.fillPoly(layer, [outline], (*(green * shade * (1 + 0.07 * side)), 255), cv2.LINE_AA, 4)
        for start in (0.05, 0.25, 0.45, 0.62):
            reach = 0.75 * np.interp(start + 0.18, half[2:, 0], half[2:, 1])
            stroke(layer, placed(np.array([(start, 0), (start + 0.18, side * reach)])), green * shade * 1.13, 1)
    stroke(layer, placed(midrib[:-2]), green * shade * 1.2 + 15, length / 45)


def beet(layer: NDArray[np.uint8], rng: Generator, centre: Array, radius: float) -> None:
    green = np.array([rng.uniform(40, 75), rng.uniform(135, 175), rng.uniform(70, 105)])
    angle = rng.uniform(0, 2 * np.pi)
    for age in np.linspace(1, 0.45, rng.integers(5, 10)):
        angle += 2.4 + rng.normal(0, 0.2)  # leaves follow the golden angle
        stalk = centre + heading(angle) * radius * age * 0.28
        stroke(layer, np.array([centre, stalk]), green * 1.15 + 15, radius / 22)
        leaf(layer, rng, BEET_LEAF, stalk, angle, radius * age * 0.72, green * (1.2 - 0.25 * age))


def bindweed(layer: NDArray[np.uint8], rng: Generator, centre: Array, radius: float) -> None:
    green = np.array([rng.uniform(45, 80), rng.uniform(115, 160), rng.uniform(60, 100)])
    first = rng.uniform(0, 2 * np.pi)
    for shoot in range(rng.integers(2, 4)):
        angles = first + 2.4 * shoot + np.cumsum(rng.normal(0, 0.16, 16))
        path = centre + np.cumsum(heading(angles).T * radius / 18, axis=0)
        stroke(layer, np.vstack([centre, path]), green * (0.9, 0.95, 1.15), radius / 40)
        for number, node in enumerate(range(3, 16, 4)):
            angle = angles[node] + (-1) ** number * rng.uniform(0.7, 1.4)
            length = radius * rng.uniform(0.3, 0.4) * (1 - node / 45)
            stalk = path[node] + heading(angle) * length * 0.4
            stroke(layer, np.array([path[node], stalk]), green, radius / 60)
            leaf(layer, rng, ARROW_LEAF, stalk, angle, length, green)


def draw_scene(
    rng: Generator, width: int = 768, height: int = 512, classes: list[int] | None = None
) -> tuple[NDArray[np.uint8], Array]:
    """Return BGR pixels, and rows of (class, cx, cy, w, h) in fractions. `classes` lists the plants to draw."""
    image = soil(rng, width, height)
    frame, sun = np.array([width, height]), heading(rng.uniform(0, 2 * np.pi)) * min(width, height) / 70
    placed: list[tuple[Array, float]] = []
    labels = []
    for class_id in classes if classes is not None else [0] * rng.integers(2, 5) + [1] * rng.integers(2, 5):
        radius = min(width, height) * rng.uniform(0.1, 0.21)
        spots = (rng.uniform(0.7 * radius, frame - 0.7 * radius) for _ in range(30))
        centre = next(
            (spot for spot in spots if all(np.hypot(*(spot - at)) > 1.1 * (radius + r) for at, r in placed)), None
        )
        if centre is None:
            continue
        placed.append((centre, radius))
        layer = np.zeros((height, width, 4), np.uint8)
        (beet, bindweed)[class_id](layer, rng, centre, radius)
        alpha = layer[..., 3].astype(np.float32) / 255
        shadow = cv2.GaussianBlur(cv2.warpAffine(alpha, np.column_stack([np.eye(2), sun]), (width, height)), (0, 0), 2)
        mottle = 1 + 0.07 * noise(rng, alpha.shape, 7)
        image = image * ((1 - 0.5 * shadow) * (1 - alpha))[..., None] + layer[..., :3] * mottle[..., None]
        x, y, w, h = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
        labels.append([class_id, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height])
    return cv2.GaussianBlur(image, (0, 0), 0.5).clip(0, 255).astype(np.uint8), np.array(labels).reshape(-1, 5)


def write_scenes(folder: Path, count: int, width: int = 768, height: int = 512, seed: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "obj.names").write_text("\n".join(NAMES) + "\n")
    for index in range(count):
        pixels, labels = draw_scene(np.random.default_rng([seed, index]), width, height)
        cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tofile(folder / f"drawn_{index}.jpg")
        np.savetxt(folder / f"drawn_{index}.txt", labels, fmt=["%d", *["%.6f"] * 4])
    return folder


@click.command(help=__doc__)
@click.argument("out", type=Path)
@click.option("--count", default=8)
@click.option("--size", default="768x512")
@click.option("--seed", default=0)
def main(out: Path, count: int, size: str, seed: int) -> None:
    width, height = map(int, size.split("x"))
    write_scenes(out, count, width, height, seed)


if __name__ == "__main__":
    main()
