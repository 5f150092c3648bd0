"""Small inputs that several test files need."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image

from bindweed_cli import Boxes, read_photo
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.model.record import Record, stamp_cfg

ROOT = Path(__file__).parent.parent
TINY_NETS = (
    "classifier", "conv-options", "csp-spp-new-coords", "maxpool-odd", "reorg3d-gray",
    "se-sam-dropout", "shortcut-channels", "v2-region-reorg", "v3-tiny", "v4-tiny",
)  # fmt: skip

SMALL_CFG = """[net]
width=96
height=64
channels=3
batch=8
subdivisions=2
max_batches=6

[convolutional]
batch_normalize=1
filters=8
size=3
stride=2
pad=1
activation=leaky

[maxpool]
size=4
stride=4

[convolutional]
filters=21
activation=linear

[yolo]
mask=0,1,2
anchors=10,14, 23,27, 37,58
classes=2
num=3
"""


def write(path, content=""):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def process(*arguments, before="pass"):
    code = f"{before}; from bindweed_cli.commands.main import main; main()"
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def without(*modules):
    """Return a line of Python after which these modules seem not to be installed."""
    find = f"lambda name, *rest, find=finder.find_spec: None if name in {modules} else find(name, *rest)"
    return f"import sys; [setattr(finder, 'find_spec', {find}) for finder in sys.meta_path]"


def photo(path, size=(60, 40), label=None, **options):
    """Write a photo of seeded noise and, if given, its label file."""
    pixels = np.random.default_rng(list(str(path).encode())).integers(0, 256, (size[1], size[0], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(write(path), **options)
    if label is not None:
        write(Path(path).with_suffix(".txt"), label)
    return Path(path)


def random_weights(network, seed=0):
    rng, parts = np.random.default_rng(seed), {}
    for index, layer in network.convolutions.items():
        filters = layer.shape.channels
        kernel = rng.normal(0, (1.2 * filters / layer.kernel_values) ** 0.5, layer.kernel).astype(np.float32)
        norm = (rng.uniform(0.8, 1.2, (3, filters)) - [[0], [1], [0]]).astype(np.float32) if layer.batch_norm else None
        parts[index] = ConvolutionWeights(rng.normal(0, 0.1, filters).astype(np.float32), norm, kernel)
    return Weights(parts)


def table(boxes):
    """Return boxes as rows of class, score, cx, cy, w, h."""
    return np.column_stack([boxes.classes, boxes.scores, boxes.cxcywh])


def json_table(frame):
    rows = [[one["class_id"], one["confidence"], *one["relative_coordinates"].values()] for one in frame["objects"]]
    return np.reshape(rows, (-1, 6))


def assert_same_rows(found, expected, tolerance, threshold=None):
    """Compare as sets. A row whose score is within the tolerance of the threshold may be on one side only."""
    found, expected = np.reshape(found, (-1, 6)), np.reshape(expected, (-1, 6))
    distances = (np.abs(found[:, None] - expected) / np.maximum(1, expected * (0, 0, 0, 0, 1, 1))).max(
        axis=2, initial=0
    )
    for rows, nearest in ((found, distances.min(axis=1, initial=9)), (expected, distances.min(axis=0, initial=9))):
        unmatched = rows[nearest > tolerance]
        assert not len(unmatched) or (threshold and (unmatched[:, 1] < threshold + tolerance).all()), unmatched
    assert threshold or len(found) == len(expected)


def blob_model(path="blobs.cfg", mm_per_pixel=None):
    """Write a model with exact answers: a 16 px weed at each 8 px cell that is mostly pure green."""
    cfg = "[net]\nwidth=256\nheight=256\nchannels=3\nletter_box=1\n"
    cfg += "[conv]\nfilters=7\nsize=8\nstride=8\nactivation=linear\n[yolo]\nclasses=2\nanchors=16,16\n"
    kernel = np.zeros((7, 3, 8, 8), np.float32)
    kernel[4] = np.array([-1, 1, -1])[:, None, None] * 40 / 64
    bias = np.array([0, 0, 0, 0, -24, -9, 9], np.float32)
    write(Path(path).with_suffix(".weights"), Weights({0: ConvolutionWeights(bias, None, kernel)}).to_bytes())
    write(Path(path).with_suffix(".names"), "beet\nweed\n")
    return write(path, stamped(cfg, 0.5, mm_per_pixel=mm_per_pixel))


def mosaic_of(dataset, rows, columns):
    """Lay a set's 512 px photos side by side, and return the picture with its labels."""
    # Shuffled, since beet's photos are pairs of halves, whose labels count a plant on the cut twice.
    order = np.random.default_rng(0).permutation(rows * columns) % len(dataset.photos)
    photos = [read_photo(dataset.photos[index].path) for index in order]
    labels = Annotations.gather([dataset.labels.of_photo(index) for index in order])
    places = np.column_stack(np.divmod(labels.photos, columns)[::-1] * 2)
    image = np.vstack([np.hstack(photos[row * columns : (row + 1) * columns]) for row in range(rows)])
    return image, Boxes.of((labels.xyxy + places) / (columns, rows, columns, rows), labels.classes)


def stamped(cfg, threshold=0.25, **fields):
    """Mark a cfg as one that bindweed trained, with these fields in its record."""
    return stamp_cfg(cfg, Record((), (0, 0), True, "bindweed", 32, threshold=threshold, **fields))
