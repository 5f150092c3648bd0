"""Upgrading a labelling folder of format 1: a journal of steps, and copies with no folders for the splits."""

import json
import os
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from msgspec import convert
from msgspec.structs import replace

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.labelling.labels import VERSION, BoxLabel, Classes, PhotoLabels, State
from bindweed_cli.labelling.photos import GivenPhoto, label_file, place_copies


def upgraded(journal: Path, files: OutputFolder, photos: list[GivenPhoto], set_names: Names) -> State:
    entries = defaultdict(list)
    try:
        with closing(sqlite3.connect(journal, timeout=0, isolation_level=None)) as database:
            for kind, text in database.execute("SELECT kind, json FROM entries ORDER BY number").fetchall():
                entries[kind].append(json.loads(text))
            database.execute(f"PRAGMA user_version = {VERSION}")  # an older bindweed now refuses the folder
    except sqlite3.Error as error:
        raise BindweedError(f"Cannot use {journal}: {error}.") from None
    names = tuple(entries["set names"][-1]) if entries["step"] or entries["copy"] else set_names
    if names != set_names:
        return State(VERSION, names, (), 0)  # which is refused before anything has moved
    labels: dict[str, PhotoLabels] = defaultdict(PhotoLabels)
    # A photo cannot score a model that has learned it, or that suggested its boxes.
    must_train = {key for run in entries["round"] for key in run["seen"]}
    for key, boxes in entries["start"]:
        if boxes is not None:
            earlier = tuple(convert(one | {"is_checked": False}, BoxLabel) for one in boxes)
            labels[key] = PhotoLabels(earlier, stage="earlier")
    for step in entries["step"]:
        names = step.get("names", names)
        for key, stage in step.get("stages", {}).items():
            labels[key] = replace(labels[key], stage="new" if stage == "named" else stage)
        for key, boxes in step.get("plants", {}).items():
            for box in convert(boxes, list[BoxLabel]):
                labels[key] = labels[key].with_box(box)
                if box.class_id >= 0 and "," in box.id and ":" not in box.id:  # a suggestion's id was its corners
                    must_train.add(key)
    state, stems = State(VERSION, set_names, Classes.of(names), len(names), labels=dict(labels)), dict(entries["copy"])
    _move_copies(files, stems, state.copies, photos, must_train)
    return state


def _move_copies(
    files: OutputFolder, stems: dict[str, str], copies: dict[str, str], photos: list[GivenPhoto], must_train: set[str]
) -> None:
    """Fill `copies`, and move each copy that is not yet in its split's folder there."""
    for key, stem in stems.items():
        if stem.startswith(("train/",) if key in must_train else ("train/", "valid/", "test/")):
            copies[key] = stem + os.path.splitext(GivenPhoto("", key).name)[1]
    place_copies(photos, copies, must_train)
    place_copies([GivenPhoto("", key) for key in stems], copies, stems)
    for key, stem in stems.items():
        copy = copies[key]
        for old, new in ((stem + os.path.splitext(copy)[1], copy), (f"{stem}.txt", label_file(copy))):
            if files.owns(old):
                files.write(new, (files.path / old).read_bytes())
            if old != new and (files.path / old).is_file():
                os.renames(files.path / old, files.path / new)
