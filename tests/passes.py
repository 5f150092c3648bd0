"""A camera over drawn soil, at 1 mm a pixel, with perfect detections."""

import cv2
import numpy as np
from draw_scenes import soil
from samples import ROOT

from bindweed_cli import Boxes

GROUND = soil(np.random.default_rng(0), 400, 3000).clip(0, 255).astype(np.uint8)
NAMES = ("beet", "weed")
BLACK = np.zeros_like(GROUND[:300])


def view(plants, top):
    """Return a 400x300 frame, and what it shows of plants given as (left, top, right, bottom, class)."""
    plants = np.reshape(plants, (-1, 5))
    boxes = Boxes.of((plants[:, :4] - (0, top, 0, top)) / (400, 300, 400, 300), plants[:, 4])
    return GROUND[top : top + 300], boxes.clipped()


def drive(plants, step, frames, start=2700):
    """Move up the ground."""
    return (view(plants, top) for top in (start - step * np.arange(frames)).astype(int))


def write_video(name, frames, rate=25):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return name


def drawn_pass():
    """Return 33 frames that cross three drawn scenes, and their plants by class."""
    stems = [ROOT / f"examples/drawn/drawn_{index}" for index in range(3)]
    ground = np.vstack([cv2.imread(f"{stem}.jpg") for stem in stems])
    classes = np.concatenate([np.loadtxt(f"{stem}.txt")[:, 0] for stem in stems]).astype(int)
    return [ground[top : top + 512] for top in range(1024, -1, -32)], np.bincount(classes)
