"""Writing a set, or its splits, in any of the four forms."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bindweed_cli.core.errors import notes, plural
from bindweed_cli.core.files import distinct_stems
from bindweed_cli.core.names import format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.coco import format_coco
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import WHOLE
from bindweed_cli.datasets.voc import format_voc
from bindweed_cli.datasets.yolo import format_labels

FORMS = ("darknet", "yolo", "voc", "coco")
Entry = tuple[str, Callable[[], bytes | str]]
"""A file's name, and what makes its content."""


def write_splits(splits: Mapping[str, Dataset], form: str, out: OutputFolder) -> None:
    """Copy the photos and write their labels, with a folder for each split unless there is only `WHOLE`."""
    names = next(iter(splits.values())).names
    folders = {split: "" if split == WHOLE else f"{split}/" for split in splits}
    entries = [
        entry
        for split, dataset in splits.items()
        for entry in _entries(dataset, form, folders[split], f"{split}.txt", out.path)
    ]
    entries.append(("obj.names", partial(format_names, names)))
    if form == "darknet":
        lists = {"train" if split == WHOLE else split: out.path / f"{split}.txt" for split in splits}
        keys = {"classes": len(names), **lists, "names": out.path / "obj.names", "backup": out.path / "backup"}
        entries.append(("obj.data", lambda: "".join(f"{key} = {value}\n" for key, value in keys.items())))
    if form == "yolo":
        keys_of = {WHOLE: "train", "valid": "val"}
        places = {keys_of.get(split, split): f"{folders[split]}images" for split in splits}
        settings = places | {"nc": len(names), "names": list(names)}
        entries.append(
            (
                "data.yaml",
                lambda: "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()),
            )
        )
    if form in ("darknet", "yolo") and (
        flagged := sum(int((one.labels.difficult | one.labels.crowd).sum()) for one in splits.values())
    ):
        notes.warning(
            f"{form} labels cannot mark a box as difficult or as a crowd, so "
            f"{plural(flagged, 'such box')} became plain."
        )
    inputs = (
        path for dataset in splits.values() for photo in dataset.photos for path in (photo.path, photo.label_path)
    )
    out.replace_all([name for name, _ in entries], reading=inputs)
    for name, content in entries:
        out.write(name, content())


def _entries(dataset: Dataset, form: str, folder: str, list_name: str, root: Path) -> Iterator[Entry]:
    photo_folder, label_folder = {"yolo": ("images/", "labels/"), "voc": ("JPEGImages/", "Annotations/")}.get(
        form, ("", "")
    )
    stems = distinct_stems(
        [photo.path for photo in dataset.photos], [Path(photo.path).stem for photo in dataset.photos], "_"
    )
    files = [stem + Path(photo.path).suffix for stem, photo in zip(stems, dataset.photos, strict=True)]
    sizes = [(width, height) for width, height in dataset.pixel_sizes().tolist()] if form in ("voc", "coco") else []
    for index, photo in enumerate(dataset.photos):
        if photo.exists:
            yield folder + photo_folder + files[index], Path(photo.path).read_bytes
        labels, label = dataset.labels.of_photo(index), folder + label_folder + stems[index]
        if form == "voc":
            yield f"{label}.xml", partial(format_voc, labels, dataset.names, files[index], sizes[index])
        elif form != "coco":
            yield f"{label}.txt", partial(format_labels, labels)
    if form == "coco":
        yield f"{folder}_annotations.coco.json", partial(format_coco, dataset, files, sizes)
    if form == "darknet":
        yield list_name, lambda: b"".join(os.fsencode(root / folder / file) + b"\n" for file in files)
