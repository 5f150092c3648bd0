"""What the page is told, as JSON."""

import os
from typing import Any

import numpy as np

from bindweed_cli.labelling.decisions import NOT_A_PLANT, Step, boxes_in
from bindweed_cli.labelling.drafting import Asked
from bindweed_cli.labelling.pictures import window_around
from bindweed_cli.labelling.rounds import LEAST_PLANTS
from bindweed_cli.labelling.session import Session

Json = dict[str, Any]
_UNSEEN_SHOWN = 8


def status(session: Session) -> Json:
    project, teacher, progress = session.project, session.teacher, session.examiner.progress
    with project.lock:
        classes = np.concatenate([np.zeros(0, np.int64), *(one.labels.classes for one in project.sheets if one.plants)])
        stages = [sheet.stage for sheet in project.sheets]
        return {
            "revision": project.revision,
            "folder": _text(project.photos),
            "names": project.names,
            "suggested_names": session.first_names,
            "counts": np.bincount(classes, minlength=len(project.names)).tolist(),
            "photos": len(stages),
            "done": stages.count("done"),
            "earlier": stages.count("earlier"),
            "unreadable": len(session.drafter.failures),
            "undo": project.steps[-1].title if project.can_undo else None,
            "redo": project.undone[-1].title if project.undone else None,
            "round": session.drafter.model[1],
            "training": teacher.progress,
            "map": progress.curve[-1][1] if progress.curve else None,
            "is_copying": bool(session.uncopied),
            "problems": [_text(problem) for problem in session.problems.copy().values()],
        }


def plants(session: Session, asked: list[Asked], count: int) -> Json:
    guess = session.drafter.guesser()
    shown = []
    for number, question in asked[:count]:
        place = {"photo": number, "id": question.id, "box": question.box}
        window = window_around(question.box, session.drafter.drafts[number].size)
        looks_like = question.looks_like if (question.looks_like or 0) < len(session.project.names) else None
        facts = {"class_id": guess(question), "is_draft": not question.is_label, "looks_like": looks_like}
        shown.append({**place, "window": window, **facts})
    return {"plants": shown, "open": len(asked), "is_drafting": next(session.drafter.waiting(), None) is not None}


def photo(session: Session, number: int) -> Json:
    drafter, source = session.drafter, session.project.sources[number]
    drafter.draft(number)
    sheet, drafts, guess = session.project.sheets[number], drafter.drafts.get(number), drafter.guesser()
    boxes = [{"id": one.id, "box": one.box, "class_id": one.class_id, "is_draft": False} for one in sheet.named]
    for question in drafter.questions(number):
        if not question.is_label and guess(question) != NOT_A_PLANT:
            boxes.append({"id": question.id, "box": question.box, "class_id": guess(question), "is_draft": True})
    return {
        "number": number,
        "name": _text(source.name),
        "size": drafts.size if drafts else None,
        "failure": _text(drafter.failures.get(number, "")),
        "stage": sheet.stage,
        "is_held_out": source.is_held_out,
        "boxes": boxes,
        "next": next_unfinished(session, number + 1, but=number),
    }


def next_unfinished(session: Session, start: int, but: int | None = None) -> int | None:
    sheets = session.project.sheets
    numbers = (number % len(sheets) for number in range(start, start + len(sheets)))
    left = (one for one in numbers if sheets[one].stage != "done" and one not in session.drafter.failures)
    return next((number for number in left if number != but), None)


def changed(session: Session, step: Step | None) -> Json:
    """Tell what an undone or redone step was about, and what its boxes are now."""
    project, now = session.project, []
    keys = step.keys & project.numbers.keys() if step else set()
    for key in keys:
        sheet = project.sheets[project.numbers[key]]
        for plant in step.plants.get(key, ()) if step else ():
            is_decided = plant.id in sheet.plants and plant.id not in sheet.unchecked
            class_id = sheet.plants[plant.id].class_id if is_decided else None
            now.append({"photo": project.numbers[key], "id": plant.id, "class_id": class_id})
    return {"photos": sorted(project.numbers[key] for key in keys), "plants": now}


def model(session: Session) -> Json:
    project, progress, rounds = session.project, session.examiner.progress, session.teacher.milestones
    unfinished = (number for number, sheet in enumerate(project.sheets) if not sheet.is_finished)
    return {
        "out": _text(project.out),
        "least_plants": LEAST_PLANTS,
        "learnt": {"plants": rounds[-1].plants, "photos": rounds[-1].photos} if rounds else None,
        **progress._asdict(),
        "trend": progress.trend,
        "to_finish": next((number for number in unfinished if project.sources[number].is_held_out), None),
        "unseen": _unseen(session) if rounds else [],
        "commands": {name: _text(command) for name, command in session.commands.items()},
    }


def _unseen(session: Session) -> list[Json]:
    """Show the newest model's own boxes on photos that it did not train on."""
    (detector, round_number), seen = session.drafter.model, session.teacher.rounds[-1].seen
    shown: list[Json] = []
    for number, drafts in sorted(session.drafter.drafts.copy().items()):
        source = session.project.sources[number]
        if drafts.round_number == round_number and source.key not in seen and len(shown) < _UNSEEN_SHOWN:
            found = drafts.faint[drafts.faint.scores > detector.record.threshold]
            rows = zip(boxes_in(found), found.classes.tolist(), strict=True)
            boxes = [{"box": box, "class_id": class_id} for box, class_id in rows]
            shown.append({"number": number, "name": _text(source.name), "size": drafts.size, "boxes": boxes})
    return shown


def _text(name: str | os.PathLike[str]) -> str:
    return os.fsencode(name).decode(errors="replace")
