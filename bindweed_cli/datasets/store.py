"""A set's photos in memory, at the size at which they are used."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.imaging.images import Image, read_reduced, resize
from bindweed_cli.imaging.photo_files import Size

_MEMORY_BYTES = 2 * 2**30


class PhotoStore:
    """Loads photos on first use. A set too large for the memory budget is decoded again as needed."""

    def __init__(
        self, dataset: Dataset, working_size: Callable[[Size], Size], filtered: Callable[[Image], Image] = np.asarray
    ) -> None:
        self.dataset = dataset
        self._working_size, self._filtered = working_size, filtered
        self.sizes = [working_size(photo.header().size) for photo in dataset.photos]
        mean_bytes = sum(3 * width * height for width, height in self.sizes) / max(1, len(self.sizes))
        self.pixels = lru_cache(max(8, int(_MEMORY_BYTES / max(1, mean_bytes))))(self._load)

    def __len__(self) -> int:
        return len(self.sizes)

    def labels(self, index: int) -> Annotations:
        return self.dataset.labels.of_photo(index)

    def _load(self, index: int) -> Image:
        pixels, _ = read_reduced(self.dataset.photos[index].path, self._working_size)
        return self._filtered(resize(pixels, self.sizes[index]))
