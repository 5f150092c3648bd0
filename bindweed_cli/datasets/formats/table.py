"""Every format of labels that is read or written. A new one is a file in this folder, and a row here."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bindweed_cli.core.names import Names
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.declarations import Declared
from bindweed_cli.datasets.formats import coco, labelme, voc, yolo
from bindweed_cli.datasets.formats.documents import read_documents


class Format(NamedTuple):
    title: str
    suffix: str
    recognises: Callable[[str], bool]  # a file with that suffix
    read: Callable[[Sequence[str], Sequence[str], Declared], Dataset]  # its files, given the folder's photos
    has_names: bool = False  # so that no names file is looked for


class Writer(NamedTuple):
    label_files: Callable[[Dataset, Sequence[str]], Mapping[str, str]]  # by name, given the photos' file names
    photo_folder: str = ""
    label_folder: str = ""
    keeps_outlines: Callable[[Dataset], bool] = lambda dataset: False
    keeps_flags: bool = False  # difficult and crowd
    # Files that list the splits, given each one's photos and the set's folder.
    index_files: Callable[[Mapping[str, Sequence[str]], Names, Path], Mapping[str, bytes]] = lambda *_: {}


# Where a folder holds several, the first is read.
FORMATS = (
    Format("Darknet", ".txt", lambda path: True, yolo.read_yolo),
    Format("COCO", ".json", coco.is_coco, coco.read_coco, has_names=True),
    Format("VOC", ".xml", voc.is_voc, partial(read_documents, voc.read_voc)),
    Format("LabelMe", ".json", labelme.is_labelme, partial(read_documents, labelme.read_labelme)),
)
WRITERS = {
    "darknet": Writer(yolo.box_files, index_files=yolo.darknet_index),
    "yolo": Writer(yolo.yolo_files, "images/", "labels/", yolo.is_outlined, index_files=yolo.yolo_index),
    "voc": Writer(voc.voc_files, "JPEGImages/", "Annotations/", keeps_flags=True),
    "coco": Writer(coco.coco_files, keeps_outlines=lambda dataset: True, keeps_flags=True),
}
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
UNREAD = {
    **dict.fromkeys((".csv", ".tsv"), "CSV"),
    **dict.fromkeys((".jsonl", ".ndjson"), "JSON lines"),
    **dict.fromkeys((".npy", ".npz"), "NumPy arrays"),
    **dict.fromkeys(ARCHIVES, "an archive"),
    ".xlsx": "a workbook",
    ".tfrecord": "TFRecord",
    ".parquet": "Parquet",
    ".mat": "MATLAB data",
    ".json": "JSON that is neither COCO nor LabelMe",
    ".xml": "XML that is not VOC",
}
"""What other files may hold labels, by suffix."""


def format_of(path: str) -> Format | None:
    lower = path.lower()
    for form in FORMATS:
        if lower.endswith(form.suffix) and form.recognises(path):
            return form
    return None
