"""The manifest of a synthetic set: which photos each image shows parts of."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bindweed_cli.core import limits
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_bytes, read_json
from bindweed_cli.datasets.dataset import Dataset

MANIFEST = "manifest.json"
VERSION = 1


@dataclass
class _Manifest:
    bindweed_synth: int
    sources: dict[str, list[str]]
    recipe: str = ""
    seed: int = 0


def format_manifest(sources: Mapping[str, Sequence[str]], recipe: str = "", seed: int = 0) -> str:
    images = {name: list(dict.fromkeys(map(os.path.abspath, photos))) for name, photos in sources.items()}
    return json.dumps(vars(_Manifest(VERSION, images, recipe, seed)), indent=1)


def photos_shown(dataset: Dataset) -> list[list[str]]:
    """Return each photo's absolute path followed, for a synthetic image, by those of its sources."""
    paths = [os.path.abspath(photo.path) for photo in dataset.photos]
    manifests = {folder: _read(os.path.join(folder, MANIFEST)) for folder in set(map(os.path.dirname, paths))}
    return [[path, *manifests[os.path.dirname(path)].get(os.path.basename(path), ())] for path in paths]


def _read(path: str) -> dict[str, list[str]]:
    if not os.path.isfile(path) or b'"bindweed_synth"' not in read_bytes(path, limits.INDEX_BYTES)[:100]:
        return {}
    manifest = read_json(path, _Manifest, "a manifest of synthetic images")
    if manifest.bindweed_synth > VERSION:
        raise BindweedError(
            f"{path} has manifest format {manifest.bindweed_synth}, from a newer bindweed. Upgrade bindweed."
        )
    return manifest.sources
