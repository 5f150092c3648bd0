"""A labelling project. One file holds its state, and the output folder mirrors that as a data set."""

import filecmp
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.files import read_json, write_whole
from bindweed_cli.core.names import Names, are_numbered, checked_names, class_numbers, format_names, read_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.classes import joined
from bindweed_cli.datasets.dataset import SOIL, SOIL_NAME
from bindweed_cli.datasets.formats.points import POINTS_FILE, Point, format_points
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.format1 import upgraded
from bindweed_cli.labelling.labels import VERSION, Classes, PhotoLabels, PlantClass, State
from bindweed_cli.labelling.photos import GivenPhoto, find_photos, label_file, labels_in, place_copies

WORK_FOLDER = ".labelling"  # readers of data sets pass over hidden folders
NAMES_FILE = "classes.txt"


class Step(NamedTuple):
    """One action: the classes, and some photos' labels, as they are after it."""

    title: str
    classes: Classes
    labels: dict[int, PhotoLabels]
    place: object = None  # for the page, to show where it was taken


class Project:
    """Opens `out`, new or as it was left. Photos go by their number in `photos`."""

    def __init__(self, given: Path, out: Path, reader: Reader | None = None) -> None:
        self.given, self.out, self.work_folder = given, out, out / WORK_FOLDER
        found, set_names = find_photos(given, out, reader or Reader())
        if (out.is_file() or any(out.glob("[!.]*"))) and not self.work_folder.is_dir():
            raise BindweedError(f"{out} holds other work. Give a new or an empty folder as --out.")
        self.files, self.lock = OutputFolder(out, "label"), threading.RLock()
        self.files.hold()
        self.state = self._read_state(found, set_names)
        self.photos = self._with_lost_photos(found)
        place_copies(self.photos, self.state.copies)
        self.copies = [self.state.copies[photo.key] for photo in self.photos]
        self.labels = [self.state.labels.get(photo.key, photo.earlier) for photo in self.photos]
        self.classes = Classes(self.state.classes)
        self.revision = 0
        self.done: list[Step] = []  # each undoes an action
        self.undone: list[Step] = []
        self._take_edits()
        self.save_state()

    def path(self, number: int) -> str:
        """Return a photo's copy if it has one, so that its labels always lie on the pixels that they were made on."""
        return str(self.out / self.copies[number]) if self.is_copied(number) else self.photos[number].path

    def is_copied(self, number: int) -> bool:
        return os.path.isfile(os.path.join(self.out, self.copies[number]))

    def is_held_out(self, number: int) -> bool:
        return not self.copies[number].startswith("train/")

    def take(self, step: Step) -> None:
        with self.lock:
            inverse = self._apply(step)
            self.done += [inverse] if inverse.classes else []  # nothing goes without the first classes
            self.undone.clear()

    def undo(self, *, redo: bool = False) -> Step | None:
        with self.lock:
            source, target = (self.undone, self.done) if redo else (self.done, self.undone)
            if not source:
                return None
            target.append(self._apply(source[-1]))
            return source.pop()

    def set_classes(self, classes: Sequence[PlantClass]) -> None:
        """Rename, add or remove classes. The labels of a removed class leave the set."""
        names = checked_names([one.name for one in classes], "The list")
        if len({name.casefold() for name in names}) < len(names) or len({one.id for one in classes}) < len(names):
            raise BindweedError("Two classes have the same name. Give each its own.")
        if SOIL_NAME in (name.casefold() for name in names if name not in self.classes.names):
            raise BindweedError(f"{SOIL_NAME.title()} needs no class. Answer “not a plant” for it.")
        tidy = Classes(replace(one, name=name) for one, name in zip(classes, names, strict=True))
        if tidy != self.classes:
            self.take(Step("the change to the classes", tidy, {}))

    def start_with(self, names: Names = (), crops: Sequence[str] = ()) -> None:
        """Take the class names, unless some were chosen before, and the crops."""
        classes = self.classes
        if classes != Classes.of(self.state.set_names):
            if names and names != classes.names:
                notes.info(f"The classes stay {some_of(classes.names, 8)}. The page can change them.")
        elif are_numbered(classes.names) and len(names) >= len(classes):
            classes = Classes.of(names)
        else:
            classes = Classes.of(list(dict.fromkeys([*classes.names, *names])))
        if crops:
            classes = classes or Classes.of(list(dict.fromkeys([*crops, "weed"])))
            numbers = class_numbers(crops, classes.names)
            classes = Classes(replace(one, is_crop=number in numbers) for number, one in enumerate(classes))
        if classes:
            self.set_classes(classes)
        self.done.clear()

    def save_state(self) -> None:
        with self.lock:
            write_whole(self.work_folder / "state.json", msgspec.json.encode(self.state))

    def save_photo(self, number: int) -> None:
        """Put a photo in the output folder, with its boxes if it is finished."""
        with self.lock:
            copy, labels = self.copies[number], self.labels[number]
            if not self.is_copied(number):
                self.files.write(copy, Path(self.photos[number].path).read_bytes())
            self._write(label_file(copy), format_labels(labels.numbered(self.classes)) if labels.is_finished else None)

    def save_names_and_points(self) -> None:
        with self.lock:
            names = {one.id: one.name for one in self.classes} | {SOIL: SOIL_NAME}
            points = [
                Point(self.copies[number], one.x, one.y, names[one.class_id])
                for number, labels in enumerate(self.labels)
                for one in labels.points
                if one.class_id in names and self.is_copied(number)
            ]
            self._write(NAMES_FILE, format_names(self.classes.names) or None)
            self._write(POINTS_FILE, format_points(points) if points else None)

    def _apply(self, step: Step) -> Step:
        """Take a step, and return the one that undoes it."""
        is_renumbered = step.classes.numbers != self.classes.numbers
        numbers = list(filter(self.is_copied, range(len(self.photos))) if is_renumbered else step.labels)
        self._check_unedited(self._label_files(numbers))
        for number in step.labels:
            self.save_photo(number)  # first, so that a photo which cannot be copied gets no label
        inverse = step._replace(classes=self.classes, labels={number: self.labels[number] for number in step.labels})
        self._store(step.classes, step.labels)
        for number in numbers:
            self.save_photo(number)
        self.save_names_and_points()
        return inverse

    def _store(self, classes: Classes, labels: dict[int, PhotoLabels]) -> None:
        self.classes, self.state.classes = classes, tuple(classes)
        self.state.unused_id = max([self.state.unused_id, *(one.id + 1 for one in classes)])
        for number, own in labels.items():
            self.labels[number] = self.state.labels[self.photos[number].key] = own
        self.revision += 1
        self.save_state()

    def _write(self, name: str, text: str | None) -> None:
        self._check_unedited([name])
        if text is None:
            self.files.remove(name)
        elif not (self.files.owns(name) and (self.out / name).read_bytes() == text.encode()):
            self.files.write(name, text)

    def _label_files(self, numbers: Iterable[int]) -> list[str]:
        return [NAMES_FILE, POINTS_FILE, *(label_file(self.copies[number]) for number in numbers)]

    def _edited(self, names: list[str]) -> list[str]:
        return [name for name in names if os.path.isfile(os.path.join(self.out, name)) and not self.files.owns(name)]

    def _check_unedited(self, names: list[str]) -> None:
        for name in self._edited(names):
            raise BindweedError(f"Another program changed {self.out / name}. Start `bindweed label` again to use that.")

    def _take_edits(self) -> None:
        """Take in what other programs, such as labelImg, have changed in the output folder."""
        edited = self._edited(self._label_files(range(len(self.photos))))
        old = classes = self.classes
        if NAMES_FILE in edited:
            names = read_names(self.out / NAMES_FILE)
            renamed = [replace(one, name=name) for one, name in zip(old, names, strict=False)]
            classes = Classes(
                renamed + [PlantClass(*row) for row in enumerate(names[len(old) :], self.state.unused_id)]
            )
        changes = {}
        if set(edited) - {NAMES_FILE}:
            names = classes.names if POINTS_FILE in edited else old.names + classes.names[len(old) :]
            found = labels_in(joined(list(Reader(names=names, keeps_points=True).splits(self.out).values())))
            ids = {number: class_id for class_id, number in classes.numbers.items()}
            for number, labels in enumerate(self.labels):
                new = found.get(str(self.out / self.copies[number]), PhotoLabels())
                if label_file(self.copies[number]) in edited:
                    boxes = tuple(replace(one, class_id=ids[one.class_id]) for one in new.boxes)
                    changes[number] = labels = replace(labels, boxes=boxes, stage="done")
                if POINTS_FILE in edited and (labels.points or new.points):
                    points = tuple(replace(one, class_id=ids[one.class_id]) for one in new.points)
                    changes[number] = replace(labels, points=points)
        if edited:
            self._store(classes, changes)
            for name in edited:
                self.files.write(name, (self.out / name).read_bytes())  # so that it is our own again
            self.save_names_and_points()
            notes.info(f"Took in the changes that another program made to {some_of(edited)}.")

    def _read_state(self, found: list[GivenPhoto], set_names: Names) -> State:
        path, journal = self.work_folder / "state.json", self.work_folder / "journal.sqlite"
        state = State(VERSION, set_names, tuple(Classes.of(set_names)), len(set_names))
        if path.exists():
            if read_json(path, dict[str, object], "a labelling folder's state").get("version") != VERSION:
                raise BindweedError(f"{path} is from a newer bindweed. Upgrade bindweed.")
            state = read_json(path, State, "a labelling folder's state")
        elif journal.exists():
            state = upgraded(journal, self.files, found, set_names)
        if set_names != state.set_names:
            raise BindweedError(
                f"{self.given} has other classes ({some_of(set_names) or 'none'}) than the photos that {self.out} "
                f"was begun from ({some_of(state.set_names) or 'none'}). Give those, or another --out."
            )
        return state

    def _with_lost_photos(self, found: list[GivenPhoto]) -> list[GivenPhoto]:
        """Add the photos that only the output folder still has, and name those that have moved or changed."""
        photos, changed = {photo.key: photo for photo in found}, []
        for key in self.state.labels:
            copy = self.out / self.state.copies.get(key, "")
            if copy.is_file():
                # A photo that was mended while the page ran has a new size, and so a new key.
                given = photos.get(key) or photos.pop(f"{key.rpartition(':')[0]}:{copy.stat().st_size}", None)
                photos[key] = given._replace(key=key) if given else GivenPhoto(str(copy), key)
                is_newer = given and os.path.getmtime(given.path) > copy.stat().st_mtime
                if not given or (is_newer and not filecmp.cmp(given.path, copy, shallow=False)):
                    changed.append(photos[key].name)
        if changed:
            notes.warning(
                f"{plural(len(changed), 'photo')} moved or changed in {self.given}: {some_of(changed)}. "
                f"The work goes on with the copies in {self.out}."
            )
        return list(photos.values())
