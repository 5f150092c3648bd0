"""The one detector: the same photo and model give the same plants in every command."""

import copy
import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.masks import Masks
from bindweed_cli.core.names import Names
from bindweed_cli.core.parallel import batched, cores
from bindweed_cli.detect import ladder
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.imaging.images import Image, resize, size_of
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.model.locating import bundled_folder, fitting_names, is_onnx, locate_model, read_darknet_model
from bindweed_cli.model.runner import Look, Runner
from bindweed_cli.model.session import Device, has_nvidia_driver


class Detector:
    """A loaded model. Call it on a photo; several threads may do so at once."""

    def __init__(
        self, onnx: bytes, source: str, device: Device = "auto", threads: int | None = None, tile: float | None = None
    ) -> None:
        self._runner = runner = Runner(onnx, source, device, threads or cores(), zooms=not tile)
        self.record, self.metadata, self.has_masks = runner.record, runner.metadata, runner.has_masks
        self.family, self.device, self.batch_size = runner.family, runner.device, runner.batch_size
        self.tile = tile
        self._known_size: Size | None = None

    @property
    def names(self) -> Names:
        return self.record.names

    @property
    def needs_colour(self) -> bool:
        return not self.record.grey

    @property
    def checksum(self) -> int:
        return zlib.crc32(self._runner.onnx)

    def __call__(self, image: Image | Picture, threshold: float | None = None) -> Boxes:
        """Find the objects in BGR or grey bytes, best first. The threshold defaults to the model's."""
        return self.batch([image], threshold)[0]

    def batch(self, images: Sequence[Image | Picture] | Image, threshold: float | None = None) -> list[Boxes]:
        """Do the same for a list of images of any sizes, or an array of (count, height, width, 3)."""
        if isinstance(images, np.ndarray) and images.shape[2:] == (3,):  # or each row would pass for a grey image
            raise BindweedError("A batch is a list of images. For one image, call the detector itself.")
        found = []
        for _, alike in groupby(map(Picture.of, images), key=lambda one: (one.size, one.pixels.shape)):
            for pictures in batched(alike, self.batch_size):
                found += [look.boxes for look in self._find(pictures, threshold, with_leaves=False)]
        return found

    def segment(self, image: Image | Picture, threshold: float | None = None) -> Masks:
        """Find the same plants, with their leaves."""
        self.require_masks()
        picture = Picture.of(image)
        boxes, leaves = self._find([picture], threshold, with_leaves=True)[0]
        assert leaves
        return Masks(boxes, leaves, picture.size, len(self.names))

    def require_masks(self) -> None:
        if not self.has_masks:
            raise BindweedError("This model gives no masks. Those that `bindweed train` makes with `swift` do.")

    def candidates(self, image: Image, threshold: float, *, objectness: bool = False) -> Boxes:
        """Return every box and class above the threshold at zoom 1, before any is suppressed or clipped.

        With `objectness`, return each box once, as class 0, scored by that alone.
        """
        return self._runner.candidates(Picture.of(image).pixels, threshold, objectness)

    def at_size(self, size: ArrayLike) -> "Detector":
        """Return this detector for pictures that are at the model's ground scale when resized to (width, height)."""
        other = copy.copy(self)
        width, height = np.asarray(size).round().clip(1).astype(int).tolist()
        other._known_size = width, height
        return other

    def sizes(self, photo: Size) -> list[Size]:
        """Return the sizes at which the network sees a photo, largest first."""
        if self.tile:
            return [ladder.zoomed(photo, max(self.record.size) / self.tile)]
        zooms = ladder.zooms(self.record, None if self._known_size else photo) if self.family.has_ladder else [1.0]
        return [ladder.zoomed(self._known_size or self.record.working_size(photo), zoom) for zoom in zooms]

    def needed_size(self, photo: Size) -> Size:
        """Return the least size at which a photo must be decoded."""
        return self.sizes(photo)[0] if self.family.reduced_decoding else photo

    def _find(self, pictures: list[Picture], threshold: float | None, *, with_leaves: bool) -> list[Look]:
        threshold = self.record.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise BindweedError(f"A threshold is a score from 0 to 1, so it cannot be {threshold}.")
        sizes = self.sizes(pictures[0].size)
        images = [picture.at_least(self.needed_size(picture.size)) for picture in pictures]
        if not (self.family.has_ladder or self.tile or self._known_size):
            return self._runner.look(images, None, threshold, with_leaves)
        if len(sizes) == 1:
            return self._look(images, sizes[0], threshold, with_leaves)
        by_zoom, with_leaves = [], self.has_masks  # the leaves decide between the zooms' boxes
        for size in sizes:
            if size[0] < images[0].shape[1]:  # each zoom is made from the one before, which is cheaper
                images = [resize(image, size) for image in images]
            by_zoom.append(self._look(images, size, ladder.SCORE_FLOOR, with_leaves))
        return [ladder.merge(looks, sizes[0], threshold, self.record.threshold) for looks in zip(*by_zoom, strict=True)]

    def _look(self, images: list[Image], size: Size, threshold: float, with_leaves: bool) -> list[Look]:
        """Run images at a size, in windows if that is too large for the network."""
        if np.less_equal(size, self.record.window).all():
            return self._runner.look(images, size, threshold, with_leaves)
        return [self._look_in_windows(image, size, threshold, with_leaves) for image in images]

    def _look_in_windows(self, image: Image, size: Size, threshold: float, with_leaves: bool) -> Look:
        scale = np.divide(size, size_of(image))
        tiling, looks = Tiling.over(size_of(image), scale.max(), self.record), []
        for left, top, right, bottom in tiling.windows:
            part = image[top:bottom, left:right]
            width, height = (scale * size_of(part)).round().clip(1, self.record.window).astype(int).tolist()
            looks += self._runner.look([part], (width, height), threshold, with_leaves)
        return tiling.join(looks)


def tiled(detector: Detector, tile: float | None = None) -> Detector:
    """Return a detector that looks once, as if each `tile` pixels filled the input. None gives the ladder."""
    if tile is not None and tile < 1:
        raise BindweedError(f"A tile is a number of pixels, so it cannot be {tile}.")
    other = copy.copy(detector)
    other.tile = tile
    return other


TiledDetector = tiled


def load(
    model: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    names: StrPath | None = None,
    crops: Sequence[str] = (),
    tile: float | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Detector:
    """Load an `.onnx` file, a Darknet `.cfg`, a training run's folder, or a bundled model by name.

    The default is the bundled sugar beet model. A cfg's `weights` and `names` default to the files with its stem.
    `crops` names the classes that are crop. `tile` is as in `tiled`. `threads` defaults to every core.
    """
    # 8-bit arithmetic is the faster on a CPU, but not on a GPU.
    on_cpu = device == "cpu" or (device == "auto" and not has_nvidia_driver())
    suffix = ".cfg" if weights else ".onnx"
    default = DEFAULT_MODEL + "-int8" * (on_cpu and not weights) + suffix
    path = locate_model(model or bundled_folder() / default, suffix)
    if weights and is_onnx(path):
        raise BindweedError(f"{path} holds its own weights. Separate weights go with a .cfg.")
    onnx = path.read_bytes() if is_onnx(path) else read_darknet_model(path, weights, names).to_onnx()
    detector = Detector(onnx, str(path), device, threads, tile)
    if detector.device == "cpu" and not (on_cpu or model or weights):  # the GPU did not work
        return load(names=names, crops=crops, tile=tile, device="cpu", threads=threads)
    if names:
        detector.record = replace(detector.record, names=fitting_names(names, len(detector.names), path))
    detector.record = detector.record.with_crops([crops] if isinstance(crops, str) else crops)
    return tiled(detector, tile)
