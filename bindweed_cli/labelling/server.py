"""The page's web server and its JSON. It answers on loopback only, and only under an address that holds a secret."""

import logging
import mimetypes
import os
import secrets
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import cv2
import msgspec
from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from msgspec import to_builtins
from waitress.server import create_server
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.labelling.labels import Fraction, PlantClass, box_labels
from bindweed_cli.labelling.session import Change, Session

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MOST_BYTES, _LARGEST_SIDE = 2**20, 8192
_EXAMPLES = 6

Json = dict[str, Any]


def listen(session: Session, port: int) -> tuple[str, Callable[[], None]]:
    """Return the page's address, and the call that serves it until Ctrl-C."""
    token = secrets.token_urlsafe(18)
    refusal = Response("Open the whole address that `bindweed label` printed.\n", 403, mimetype="text/plain")
    app = DispatcherMiddleware(refusal, {f"/{token}": create_app(session)})
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    try:
        # More threads than a browser has connections, so that no answer waits behind pictures.
        server = create_server(app, host="127.0.0.1", port=port, threads=12, max_request_body_size=_MOST_BYTES)
    except OSError as error:
        raise BindweedError(f"Cannot listen on port {port}: {error.strerror}. Leave out --port.") from None
    return f"http://127.0.0.1:{server.effective_port}/{token}/", server.run  # type: ignore[union-attr]


def create_app(session: Session) -> Flask:
    for suffix, kind in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(kind, suffix)  # Windows' registry often has wrong ones, which browsers refuse
    app = Flask(__name__, static_folder="page")
    app.add_url_rule("/", "index", partial(app.send_static_file, "index.html"))
    _add_routes(app, session)

    @app.before_request
    def refuse_other_sites() -> None:
        is_local = urlsplit(request.host_url).hostname in ("127.0.0.1", "localhost")
        is_same_origin = request.origin in (None, f"http://{request.host}")
        is_from_outside = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        # A link from outside may lead to the page itself.
        if not (is_local and is_same_origin) or (is_from_outside and request.path != "/"):
            abort(403)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(BindweedError)
    @app.errorhandler(OSError)
    @app.errorhandler(msgspec.DecodeError)
    def explain(error: Exception) -> ResponseReturnValue:
        return {"error": str(error)}, 400

    return app


def _add_routes(app: Flask, session: Session) -> None:
    one_photo = f"/photos/<int(max={len(session.project.photos) - 1}):number>"
    routes: dict[str, Callable[..., Json]] = {
        "/status": status,
        "/model": model,
        "/blind-check": blind_check,
        "/questions/<any(leaves, blind):kind>": leaf_question,
        "/questions/labels": lambda session: mistake_question(session, request.args.get("id")),
        "/photos/next": first_unfinished,
        one_photo: photo,
        f"{one_photo}/found": found_plants,
    }
    for route, view in routes.items():
        app.add_url_rule(route, route, partial(view, session))

    @app.get(f"{one_photo}/picture/<int(min=16, max={_LARGEST_SIDE}):side>")
    def picture(number: int, side: int) -> Response:
        return Response(session.pictures.jpeg(number, side), mimetype="image/jpeg")

    @app.get(f"{one_photo}/class-map")
    def class_map(number: int) -> Response:
        if not (session.leaves and number in session.leaves.ready):
            abort(404)
        return Response(cv2.imencode(".png", session.leaves.class_map(number))[1].tobytes(), mimetype="image/png")

    @app.get(f"{one_photo}/plant-at/<point>")
    def plant_at(number: int, point: str) -> Json:
        return {"box": session.pictures.plant_at(number, *msgspec.json.decode(point, type=tuple[Fraction, Fraction]))}

    @app.post("/<any(classes, change, train, undo, redo):action>")
    def act(action: str) -> Json:
        step = None
        if action == "classes":
            session.project.set_classes(msgspec.json.decode(request.get_data(), type=list[PlantClass]))
        elif action == "change":
            session.change(msgspec.json.decode(request.get_data(), type=Change))
        elif action == "train":
            session.trainer.progress = session.trainer.progress or 0.0
        else:
            step = session.project.undo(redo=action == "redo")
        undone = {"title": step.title, "change": to_builtins(step.place)} if step else {}
        return {"status": status(session), **undone}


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
