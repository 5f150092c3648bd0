"""Finding a set's mask files, and what their values mean."""

import os
import re
from dataclasses import replace

from bindweed_cli.datasets.dataset import Dataset, MaskFile

_PHOTO_FOLDER = re.compile(r"(.*[/\\])(?:images|JPEGImages)(?=[/\\])", re.DOTALL)


def with_masks(dataset: Dataset) -> Dataset:
    values = {value: value for value in range(min(len(dataset.names), 254) + 1)}
    photos = []
    for photo in dataset.photos:
        folder, name = os.path.split(os.path.abspath(photo.path))
        path = os.path.join(_PHOTO_FOLDER.sub(r"\1masks", folder + os.sep, 1), name.rpartition(".")[0] + ".png")
        is_mask = not path.startswith(folder + os.sep) and os.path.isfile(path)
        photos.append(photo._replace(mask=MaskFile(path, values)) if is_mask else photo)
    return replace(dataset, photos=photos)
