"""A labelling project: photos, class names and decisions, saved step by step."""

import threading
from collections.abc import Sequence
from pathlib import Path

from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names, are_numbered, checked_names
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.decisions import Plant, Sheet, Step
from bindweed_cli.labelling.journal import Journal
from bindweed_cli.labelling.labelled_set import LabelledSet
from bindweed_cli.labelling.photos import find_sources

WORK_FOLDER = ".labelling"  # readers of data sets pass over hidden folders


class Project:
    """Opens `out`, new or as it was left. Photos go by their number in `sources`."""

    def __init__(self, photos: Path, out: Path, classes: Names = (), reader: Reader | None = None) -> None:
        self.photos, self.out, self.work_folder = photos, out, out / WORK_FOLDER
        self.sources, set_names = find_sources(photos, out, reader or Reader())
        self.numbers = {source.key: number for number, source in enumerate(self.sources)}
        self.sheets = [source.earlier for source in self.sources]
        self.lock = threading.RLock()
        self.revision = 0
        self.undone: list[Step] = []
        self.journal = Journal(self._claimed_folder() / "journal.sqlite")
        try:
            self.steps = self.journal.read("step", Step)
            self._starts = {
                key: Sheet.of_earlier(plants) if plants is not None else Sheet()
                for key, plants in self.journal.read("start", tuple[str, list[Plant] | None])
            }
            self.labelled_set = LabelledSet(out, self.journal)
            self._check_earlier_work(set_names)
            self._first_names = set_names
            self._replay(set(self.numbers))
            self._take_classes(classes)
        except BaseException:
            self.journal.close()
            raise

    def close(self) -> None:
        self.labelled_set.close()
        self.journal.close()

    def take(self, step: Step) -> None:
        with self.lock:
            self._append(step)
            self.undone.clear()

    @property
    def can_undo(self) -> bool:
        """Every step can be undone, but for the first names: nothing goes without them."""
        return len(self.steps) > (0 if self._first_names else 1)

    def undo(self) -> Step | None:
        with self.lock:
            if not self.can_undo:
                return None
            self.labelled_set.check_unedited(self.steps[-1].keys)
            self.journal.drop_last("step")
            step = self.steps.pop()
            self.undone.append(step)
            self._show(step.keys)
            return step

    def redo(self) -> Step | None:
        with self.lock:
            if not self.undone:
                return None
            self._append(self.undone[-1])
            return self.undone.pop()

    def name_classes(self, names: Sequence[str]) -> None:
        """Rename classes, add some at the end, or drop unused ones there."""
        tidy = checked_names(names, "The list")
        if len({name.casefold() for name in tidy}) < len(tidy):
            raise BindweedError("Two classes have the same name. Give each its own.")
        with self.lock:
            used = (plant.class_id for step in self.steps for plants in step.plants.values() for plant in plants)
            last_used = max([len(self._first_names) - 1, *used])
            if last_used >= len(tidy):
                raise BindweedError(f"Class {last_used + 1} has been used, so it and those before it need names.")
            if tidy != self.names:
                self.take(Step("naming the classes", names=tidy))

    def show_in_set(self, number: int) -> None:
        """Bring a photo's files in the output folder up to date."""
        with self.lock:
            if self.names:
                self.labelled_set.show_names(self.names)
            self.labelled_set.show(self.sources[number], self.sheets[number])

    def _append(self, step: Step) -> None:
        self.labelled_set.check_unedited(step.keys)
        # Steps build on a photo's earlier labels, which must then stay as they were, whatever becomes of their file.
        for key in (step.keys & self.numbers.keys()) - self._starts.keys():
            earlier = self.sources[self.numbers[key]].earlier
            self.journal.append("start", (key, earlier.named if earlier.is_finished else None))
            self._starts[key] = earlier
        self.journal.append("step", step)
        self.steps.append(step)
        self._show(step.keys)

    def _show(self, keys: set[str]) -> None:
        keys &= self.numbers.keys()
        self._replay(keys)
        self.revision += 1
        self.labelled_set.show_names(self.names)
        for key in keys:
            self.show_in_set(self.numbers[key])

    def _replay(self, keys: set[str]) -> None:
        """Work out the names, and these photos' sheets, from the steps."""
        sheets = {key: self._starts.get(key, self.sources[self.numbers[key]].earlier) for key in keys}
        names = self._first_names
        for step in self.steps:
            names = step.names or names
            for key in keys.intersection(step.keys):
                sheets[key] = sheets[key].changed(step.plants.get(key, ()), step.stages.get(key))
        self.names: Names = names
        for key, sheet in sheets.items():
            self.sheets[self.numbers[key]] = sheet

    def _claimed_folder(self) -> Path:
        is_occupied = self.out.is_file() or any(self.out.glob("[!.]*"))
        if is_occupied and not self.work_folder.is_dir():
            raise BindweedError(f"{self.out} holds other work. Give a new or an empty folder as --out.")
        self.work_folder.mkdir(parents=True, exist_ok=True)
        return self.work_folder

    def _check_earlier_work(self, set_names: Names) -> None:
        """Decisions hold class numbers, so the set's classes must be those that the work began with."""
        began_with = self.journal.read("set names", tuple[str, ...])
        has_begun = bool(self.steps or self.labelled_set.stems)
        if not has_begun:
            self.journal.append("set names", set_names)
        elif set_names not in ((), began_with[-1]):
            raise BindweedError(
                f"{self.photos} now has labels with other classes ({some_of(set_names)}) than when {self.out} "
                "was begun. Choose another --out."
            )
        elif began_with[-1] and not set_names:
            raise BindweedError(f"{self.out} was begun from a labelled set. Give that set, or another --out.")
        self.labelled_set.check_unedited(set(self.numbers))
        absent = {key for step in self.steps for key in step.keys} - self.numbers.keys()
        if absent:
            notes.warning(
                f"You worked on {plural(len(absent), 'photo')} that {self.photos} lacks, or has in another size. "
                f"That work stays in {self.out}, but is not shown."
            )

    def _take_classes(self, classes: Names) -> None:
        if not classes or classes == self.names:
            return
        if any(step.names for step in self.steps):
            notes.info(f"The classes stay {some_of(self.names, 8)}. The page can rename them, or add more.")
        elif are_numbered(self.names):
            self.name_classes(classes)
        else:
            self.name_classes([*self.names, *(name for name in classes if name not in self.names)])
