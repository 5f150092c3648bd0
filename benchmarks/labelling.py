"""mAP against actions for a simulated user of `bindweed label`, beside drawing every box.

python benchmarks/labelling.py DATA OUT [--steps N] [soy|sesame|bonn]...

The user answers from the true labels, and takes a box as right from IoU 0.5. A key or a click counts 1, and a drawn box
3; pointing is free. A round of training follows each stint, or a later one if too few plants are named yet.
Every model that is compared has had as many steps as all the rounds together.
`bonn` has no splits: its first 30 frames are labelled, and its last 18 scored.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from bindweed_cli import Boxes, load
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.pipeline import detect_dataset
from bindweed_cli.labelling import rounds, views
from bindweed_cli.labelling.decisions import NOT_A_PLANT, boxes_in, id_of
from bindweed_cli.labelling.pictures import Pictures
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.session import Answer, Session
from bindweed_cli.scoring.scores import SCORE_FLOOR, score_annotations

SHARES = (1 / 16, 1 / 8, 1 / 4)  # of the actions that drawing everything takes
PAGE, DRAWN, RIGHT = 27, 3, 0.5


class User:
    def __init__(self, session: Session, truths: list[Boxes]) -> None:
        self.session, self.truths, self.pictures = session, truths, Pictures()
        self.actions = self.drawn = 0

    def work_until(self, budget: float) -> None:
        """Spend half of a stint on close-ups, and the rest on whole photos. The last page or photo may run over."""
        halfway = (self.actions + budget) / 2
        while self.actions < halfway and self.name_page():
            pass
        self.actions += 2  # to the photos, and back
        while self.actions < budget and self.finish_photo():
            pass

    def name_page(self) -> bool:
        while self.session.drafter.draft_next():
            pass
        plants = views.plants(self.session, self.session.drafter.to_name(), PAGE)["plants"]
        groups: dict[int, list[int]] = {}
        for plant in plants:
            class_id = self.true_class(plant)
            groups.setdefault(plant["class_id"], []).append(class_id)
            self.answer(plant["photo"], plant, class_id)
        for guess, answers in groups.items():  # a key for each wrong one, or one more for the rest of the group
            most = max(map(answers.count, answers))
            self.actions += len(answers) - max(answers.count(guess), most - 1)
        self.actions += bool(plants)
        return bool(plants)

    def finish_photo(self) -> bool:
        number = views.next_unfinished(self.session, 0)
        if number is None:
            return False
        for plant in views.photo(self.session, number)["boxes"]:
            if plant["is_draft"]:
                class_id = self.true_class({**plant, "photo": number})
                self.actions += 2 * (class_id != plant["class_id"])  # a click and a key
                self.answer(number, plant, class_id)
        missed, brush = self.unlabelled(number), 0
        for box, class_id in sorted(
            zip(boxes_in(missed), missed.classes.tolist(), strict=True), key=lambda one: one[1]
        ):
            self.actions += class_id != brush
            brush, added = class_id, self.add(number, box)
            self.answer(number, {"id": f"added {id_of(added)}", "box": added, "is_draft": False}, class_id)
        self.actions += 1 + (brush != 0)
        self.session.answer([], finish=number)
        return True

    def add(self, number: int, box):
        """Click on a missed plant. If it lies under another box, or the click's box is wrong, draw it."""
        project, middle = self.session.project, np.reshape(box, (2, 2)).mean(axis=0)
        sheet = project.sheets[number]
        if not ((sheet.labels.xyxy[:, :2] <= middle) & (sheet.labels.xyxy[:, 2:] >= middle)).all(axis=1).any():
            drafts = self.session.drafter.drafts[number]
            clicked = self.pictures.plant_at(project.sources[number].path, *middle, drafts, sheet)
            self.actions += 1
            if iou(np.array(clicked), np.array(box)) >= RIGHT:
                return clicked
            self.actions += 1  # undo
        self.actions += DRAWN
        self.drawn += 1
        return box

    def unlabelled(self, number: int) -> Boxes:
        truth, labels = self.truths[number], self.session.project.sheets[number].labels
        return truth[iou(truth.xyxy[:, None], labels.xyxy).max(axis=1, initial=0) < RIGHT]

    def true_class(self, plant: dict) -> int:
        truth = self.unlabelled(plant["photo"])
        overlaps = iou(np.array(plant["box"]), truth.xyxy)
        return int(truth.classes[overlaps.argmax()]) if overlaps.max(initial=0) >= RIGHT else NOT_A_PLANT

    def answer(self, number: int, plant: dict, class_id: int) -> None:
        self.session.answer([Answer(number, plant["id"], plant["box"], class_id)])


def drawing_cost(truth: Boxes) -> int:
    return DRAWN * len(truth) + max(0, len(set(truth.classes.tolist())) - 1) + 1


def sets(data: Path, name: str):
    if name != "bonn":
        return (Reader().load([data / name], split) for split in ("train", "valid"))
    whole = Reader().load([data / name])
    place = np.argsort(np.argsort([photo.path for photo in whole.photos]))
    return whole.subset(place < 30), whole.subset(place >= 32)


def report(name: str, way: str, actions: int, total: int, plants: int, steps: int, model: Path, test) -> None:
    scores = score_annotations(test.labels, detect_dataset(load(model), test, SCORE_FLOOR), test.names)
    aps = ", ".join(f"{one.name} {one.ap:.2f}" for one in scores.classes if one.ap is not None)
    cells = name, way, f"{actions:,} ({actions / total:.0%})", f"{plants:,}", f"{steps:,}", f"{scores.map:.3f}", aps
    print(f"| {' | '.join(cells)} |", flush=True)


def train_on_drawn(paths: list[str], truths: list[Boxes], names, steps: int, folder: Path) -> Path:
    """Train as a round does, with a sample of the training photos as --valid."""
    with_plants = [number for number, truth in enumerate(truths) if len(truth)]
    for part, numbers in (("set", range(len(paths))), ("sample", with_plants[-8:])):
        (folder / part).mkdir(parents=True)
        (folder / part / "classes.txt").write_text("\n".join(names))
        for number in numbers:
            copy = shutil.copyfile(paths[number], folder / part / Path(paths[number]).name)
            copy.with_suffix(".txt").write_text(format_labels(truths[number]))
    arguments = folder / "set", "--valid", folder / "sample", "--steps", steps, "--out", folder / "run", "--json"
    command = [sys.executable, "-m", "bindweed_cli", "train", *map(str, arguments)]
    return Path(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["model"])


def run(name: str, data: Path, out: Path, steps: int, ways: list[str]) -> None:
    train, test = sets(data, name)
    (out / "photos").mkdir(parents=True)
    by_name = {}
    for index, photo in enumerate(train.photos):
        labels = train.labels.of_photo(index)
        by_name[Path(shutil.copy(photo.path, out / "photos")).name] = Boxes.of(labels.xyxy, labels.classes)
    project = Project(out / "photos", out / "labelled", train.names)
    paths, truths = [one.path for one in project.sources], [by_name[one.name] for one in project.sources]
    costs = np.cumsum([drawing_cost(truth) for truth in truths])
    user = User(Session(project, steps=steps), truths)
    for number, share in enumerate(SHARES if "label" in ways else (), 1):
        user.work_until(share * costs[-1])
        if rounds.Lesson(project, {}).plants < rounds.LEAST_PLANTS:  # the page would wait too
            continue
        while len(user.session.teacher.rounds) < number:
            user.session.teach()
        plants, way = user.session.teacher.rounds[-1].plants, f"`label`, {user.drawn} boxes drawn"
        report(name, way, user.actions, costs[-1], plants, number * steps, project.out / "model", test)
    for way, share in (("quarter", SHARES[-1]), ("all", 1)):
        if way in ways:
            count, all_steps = int(np.searchsorted(costs, share * costs[-1])) + 1, len(SHARES) * steps
            model = train_on_drawn(paths[:count], truths[:count], train.names, all_steps, out / way)
            report(name, "Drawing", costs[count - 1], costs[-1], sum(map(len, truths[:count])), all_steps, model, test)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("sets", nargs="*", default=["soy", "sesame", "bonn"])
    parser.add_argument("--steps", type=int, default=rounds.STEPS, help="in each round")
    parser.add_argument("--ways", default="label,quarter,all", help="the page, and drawing a quarter or all")
    given = parser.parse_intermixed_args()
    rounds.NICENESS = 0  # nobody waits at a page
    print("| Set | Way | Actions | Plants learnt from | Steps | mAP50 | AP by class |\n|---|---|---|---|---|---|---|")
    for one in given.sets:
        run(one, given.data, given.out / one, given.steps, given.ways.split(","))
