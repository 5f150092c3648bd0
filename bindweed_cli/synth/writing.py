"""Planning a synthetic set, and writing it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import StrPath
from bindweed_cli.core.names import format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.datasets.classes import joined, renamed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.manifest import MANIFEST, format_manifest
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.datasets.vetting import require_sound
from bindweed_cli.datasets.writing import replacing
from bindweed_cli.imaging.drawing import PREVIEW, SHEET_PICTURES, sheet, thumbnail
from bindweed_cli.imaging.images import Image, encode_jpeg
from bindweed_cli.synth.field import FieldRecipe
from bindweed_cli.synth.paper import PAPER_COUNT, PaperRecipe, balanced_pairs
from bindweed_cli.synth.scene import Scene
from bindweed_cli.synth.single_plants import class_of, label_by_folder
from bindweed_cli.synth.supply import Supply

Job = Callable[[np.random.Generator], Scene]
LIST, NAMES = "train.txt", "obj.names"


def load_sources(paths: Sequence[StrPath], reader: Reader) -> Dataset:
    """Read labelled sets, and folders of single-plant photos that have no labels at all."""
    parts = [part for path in paths for part in reader.splits(path, "train").values()]
    labelled = [part for part in parts if part.photos or not part.unlabelled or any(one.fatal for one in part.faults)]
    for part in labelled:
        require_sound(part)
    if single := [photo for part in parts if not part.photos for photo in part.unlabelled]:
        source = ", ".join(part.source for part in parts if not part.photos)
        if not labelled and len({class_of(photo) for photo in single}) < 2:
            raise BindweedError(
                f"{source} has photos but no labels. Label them, or sort single-plant photos into a folder per class."
            )
        labelled.append(renamed(label_by_folder(single, source), reader.class_map))
    # Bare soil has no classes of its own, and fits any.
    names = next((one.names for one in labelled if len(one.labels)), ())
    return joined(
        [one if len(one.labels) or not names else replace(one, names=names) for one in labelled]
    ).with_pixels()


def plan(store: PhotoStore, recipe: str, count: int | None, seed: int) -> list[Job]:
    """Return a job per image, in the order of their base photos, so that each is decoded once."""
    supply, rng = Supply.of(store, judge_ground=recipe == "field"), np.random.default_rng(seed)
    plants, rejections, complete = supply.plants, supply.rejections, supply.grounds
    reasons = "; ".join(f"{count:,} {rejection}" for rejection, count in Counter(rejections).most_common())
    if not plants:
        raise BindweedError(
            f"No plant of {store.dataset.source} can be cut out ({reasons or 'no boxes'}). "
            "Synthesis needs green plants on soil."
        )
    if rejections:
        notes.info(f"Rejected {plural(len(rejections), 'plant')} as sources: {reasons}.")
    photos = store.dataset.photos
    if not len(complete):
        raise BindweedError(
            f"{store.dataset.source} has no ground to paste on: "
            "plants outside a photo's boxes would be taught as background. "
            "Label one photo fully, or add one of bare soil with an empty label file."
        )
    if recipe == "paper":
        paper = PaperRecipe(store)
        pairs = balanced_pairs(np.array([plant.class_id for plant in plants]), count, rng)
        bases = [int(rng.choice(complete)) if photos[plant.photo].is_cut_out else plant.photo for plant in plants]
        by_base = sorted(pairs.tolist(), key=lambda pair: bases[pair[1]])
        return [partial(paper.scene, plant=plants[first], base=bases[second]) for first, second in by_base]
    if left_out := sum(not photo.is_cut_out for photo in photos) - len(complete):
        notes.info(f"Not used as ground: {plural(left_out, 'photo')} with vegetation outside the boxes.")
    field = FieldRecipe(supply)
    return [
        partial(field.scene, photo=photo)
        for photo in np.sort(np.resize(rng.permutation(complete), count or PAPER_COUNT)).tolist()
    ]


class _Written(NamedTuple):
    classes: Ints
    sources: list[str]
    thumbnail: Image | None


def write_set(jobs: Sequence[Job], dataset: Dataset, out: OutputFolder, recipe: str, seed: int) -> Iterator[Ints]:
    """Write the images with their labels, list, names, manifest and preview. Yield each one's classes."""
    stems = [f"synth_{index:06d}" for index in range(len(jobs))]
    files = [stem + suffix for stem in stems for suffix in (".jpg", ".txt")]
    previewed = set(np.linspace(0, len(jobs) - 1, SHEET_PICTURES).astype(int).tolist())

    def write(index: int) -> _Written:
        # An image's seed is its own, so the files are the same for any number of workers.
        scene = jobs[index](np.random.default_rng([seed, index]))
        out.write(f"{stems[index]}.txt", format_labels(scene.boxes))
        out.write(f"{stems[index]}.jpg", encode_jpeg(scene.pixels))
        return _Written(
            scene.boxes.classes,
            scene.sources,
            thumbnail(scene.pixels, scene.boxes, dataset.names) if index in previewed else None,
        )

    with replacing(out, [*files, PREVIEW, LIST, NAMES, MANIFEST], [photo.path for photo in dataset.photos]):
        out.write(NAMES, format_names(dataset.names))
        sources, thumbnails = {}, []
        for stem, written in zip(stems, in_streams(write, range(len(jobs))), strict=True):
            sources[f"{stem}.jpg"] = written.sources
            thumbnails += [] if written.thumbnail is None else [written.thumbnail]
            yield written.classes
        out.write(LIST, b"".join(os.fsencode(os.path.join(out.path, name)) + b"\n" for name in sources))
        out.write(MANIFEST, format_manifest(sources, recipe, seed))
        out.write(PREVIEW, sheet(thumbnails))
