"""What the page is told, as JSON."""

import os
from collections import Counter
from typing import Any

from msgspec import to_builtins

from bindweed_cli.detect.pictures import Picture
from bindweed_cli.labelling.labels import box_labels
from bindweed_cli.labelling.session import Session

Json = dict[str, Any]
_EXAMPLES = 6


def status(session: Session) -> Json:
    project, leaves = session.project, session.leaves
    with project.lock:
        known = project.classes.numbers
        return {
            "revision": project.revision,
            "folder": _text(project.given),
            "classes": to_builtins(tuple(project.classes)),
            "unused_id": project.state.unused_id,
            "points": Counter(one.class_id for own in project.labels for one in own.points if one.class_id in known),
            "boxes": Counter(one.class_id for own in project.labels for one in own.boxes),
            "checks": sum(one.class_id in known for own in project.labels for one in own.checks),
            "photos": len(project.photos),
            "finished": sum(own.is_finished for own in project.labels),
            "came_labelled": session.came_labelled,
            "tinted": list(leaves.ready) if leaves else [],
            "to_tint": len(leaves.numbers) if leaves and not leaves.is_prepared else None,
            "undo": project.done[-1].title if project.done else None,
            "redo": project.undone[-1].title if project.undone else None,
            "training": session.trainer.progress,
            "left_out": [_text(why) for why in session.pictures.left_out.copy().values()],
            "problems": [_text(problem) for problem in session.problems.copy().values()],
        }


def leaf_question(session: Session, kind: str) -> Json:
    session.wants_teacher, leaves = True, session.leaves
    is_waiting = not (session.teacher_problem or (leaves and leaves.is_prepared))
    asked = (leaves.next_check() if kind == "blind" else leaves.next_question()) if leaves else None
    question = {"photo": asked[0], "box": asked[1:] * 2} if asked else None
    return {"question": question, "is_waiting": is_waiting, "problem": _text(session.teacher_problem)}


def mistake_question(session: Session, wanted: str | None) -> Json:
    """Ask about the likeliest mistake or, after an undo, about the `wanted` one again."""
    is_waiting, found = session.mistakes.waiting() is not None, session.mistakes.likeliest_first()
    for number, (_, label, looks_like) in sorted(found, key=lambda one: one[1].label.id != wanted):
        return {"question": to_builtins(label) | {"photo": number, "looks_like": looks_like, "open": len(found)}}
    return {"question": None, "is_waiting": is_waiting}


def blind_check(session: Session) -> Json:
    shares, verdict = session.leaves.check() if session.leaves else ({}, "unknown")
    return {"shares": {class_id: share._asdict() for class_id, share in shares.items()}, "verdict": verdict}


def photo(session: Session, number: int) -> Json:
    project, labels, read = session.project, session.project.labels[number], session.pictures.read(number)
    return {
        "number": number,
        "name": _text(project.photos[number].name),
        "size": read[0].size if read else None,
        "failure": _text(session.pictures.left_out.get(number, "")),
        "stage": labels.stage,
        "is_held_out": project.is_held_out(number),
        "boxes": to_builtins(labels.plants(project.classes)),
        "points": to_builtins([one for one in labels.points if one.class_id in project.classes.numbers]),
        "next": next((one for one in _unfinished(session, number + 1) if one != number), None),
    }


def first_unfinished(session: Session) -> Json:
    return photo(session, next(iter(_unfinished(session, 0)), 0))


def _unfinished(session: Session, start: int) -> list[int]:
    labels = session.project.labels
    numbers = (number % len(labels) for number in range(start, start + len(labels)))
    return [one for one in numbers if labels[one].stage != "done" and one not in session.pictures.left_out]


def model(session: Session) -> Json:
    project, fast = session.project, session.trainer.model
    numbers = [number for number in range(len(project.photos)) if number not in session.pictures.left_out]
    held_out = list(filter(project.is_held_out, numbers))
    return {
        "folder": _text(session.trainer.folder),
        "classes": to_builtins(tuple(fast.classes)) if fast else None,
        "learned": project.state.model_labels,
        "is_outdated": project.state.model_labels != session.trainer.checksum,
        "score": session.score._asdict(),
        "to_finish": next((number for number in held_out if not project.labels[number].is_finished), None),
        "examples": held_out[-_EXAMPLES:] if fast else [],  # the last, since the first are boxed first
        "commands": {name: _text(command) for name, command in session.commands.items()},
    }


def found_plants(session: Session, number: int) -> Json:
    if not (fast := session.trainer.model):
        return {"boxes": []}
    found = fast.detector(Picture.read(session.project.path(number), fast.detector.needed_size)).clipped()
    return {"boxes": [{"box": one.box, "class_id": fast.classes[one.class_id].id} for one in box_labels(found)]}


def _text(name: str | os.PathLike[str]) -> str:
    return os.fsencode(name).decode(errors="replace")
