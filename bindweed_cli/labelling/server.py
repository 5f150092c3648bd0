"""The page's web server. It answers on loopback only, and only under an address that holds a secret."""

import logging
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlsplit

import msgspec
from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from waitress.server import create_server
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.labelling import views
from bindweed_cli.labelling.decisions import Step, boxes_in
from bindweed_cli.labelling.pictures import LARGEST_SIDE, Pictures
from bindweed_cli.labelling.session import Answer, Session
from bindweed_cli.labelling.views import Json

Form = TypeVar("Form")
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_MOST_PLANTS, _MOST_BYTES = 200, 2**22


class _Answers(msgspec.Struct):
    answers: list[Answer]
    finish: int | None = None


class Server:
    """Listens at once, and answers from `run` on."""

    def __init__(self, session: Session, port: int = 0) -> None:
        token = secrets.token_urlsafe(18)
        refusal = Response("Open the whole address that `bindweed label` printed.\n", 403, mimetype="text/plain")
        app = DispatcherMiddleware(refusal, {f"/{token}": _app(session)})
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            # More threads than a browser has connections, so that no answer waits behind pictures.
            self._server = create_server(
                app, host="127.0.0.1", port=port, threads=12, max_request_body_size=_MOST_BYTES
            )
        except OSError as error:
            raise BindweedError(f"Cannot listen on port {port}: {error.strerror}. Leave out --port.") from None
        self.address = f"http://127.0.0.1:{self._server.effective_port}/{token}/"  # type: ignore[union-attr]

    def run(self) -> None:
        """Serve until Ctrl-C."""
        self._server.run()


def _app(session: Session) -> Flask:
    app = Flask(__name__, static_folder=None)
    _add_guards(app)
    _add_readings(app, session)
    _add_actions(app, session)
    # Windows' registry often has wrong types, and browsers refuse a module without the right one.
    files = {path.name: path for path in (Path(__file__).parent / "page").iterdir()}

    @app.get("/")
    @app.get("/page/<name>")
    def page(name: str = "index.html") -> Response:
        path = files.get(name) or abort(404)
        return Response(path.read_bytes(), mimetype=_TYPES[path.suffix])

    return app


def _add_guards(app: Flask) -> None:
    @app.before_request
    def refuse_other_sites() -> None:
        is_local = urlsplit(request.host_url).hostname in ("127.0.0.1", "localhost")
        is_ours = request.origin in (None, f"http://{request.host}")
        is_from_outside = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if not (is_local and is_ours) or (is_from_outside and request.path != "/"):  # a link may lead to the page
            abort(403)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "private, max-age=3600" if response.mimetype == "image/jpeg" else "no-store"
        return response

    @app.errorhandler(BindweedError)
    @app.errorhandler(OSError)
    @app.errorhandler(msgspec.DecodeError)
    def explain(error: Exception) -> ResponseReturnValue:
        return {"error": str(error)}, 400


def _add_readings(app: Flask, session: Session) -> None:
    pictures, project, drafter = Pictures(), session.project, session.drafter
    photo_route = f"/photos/<int(max={len(project.sources) - 1}):number>"

    @app.get("/status")
    def status() -> Json:
        return views.status(session)

    @app.get("/model")
    def model() -> Json:
        return views.model(session)

    @app.get("/plants/<any(name, check):kind>")
    def plants(kind: str) -> Json:
        asked = drafter.to_name() if kind == "name" else drafter.to_check()
        return views.plants(session, asked, min(request.args.get("count", 24, int), _MOST_PLANTS))

    @app.get("/photos/next")
    def next_photo() -> Json:
        return views.photo(session, views.next_unfinished(session, 0) or 0)

    @app.get(photo_route)
    def photo(number: int) -> Json:
        return views.photo(session, number)

    @app.get(f"{photo_route}/whole/<int(min=16, max={LARGEST_SIDE}):side>")
    def whole(number: int, side: int) -> Response:
        return Response(pictures.whole(project.sources[number].path, side), mimetype="image/jpeg")

    @app.get(f"{photo_route}/close-up/<corners>")
    def close_up(number: int, corners: str) -> Response:
        box = msgspec.json.decode(f"[{corners}]", type=tuple[Fraction, Fraction, Fraction, Fraction])
        drafts = drafter.drafts.get(number)
        others = tuple(boxes_in(drafts.boxes)) if drafts else ()
        return Response(pictures.close_up(project.sources[number].path, box, others), mimetype="image/jpeg")

    @app.get(f"{photo_route}/plant-at/<point>")
    def plant_at(number: int, point: str) -> Json:
        x, y = msgspec.json.decode(f"[{point}]", type=tuple[Fraction, Fraction])
        drafts = drafter.drafts.get(number) or abort(404)
        return {"box": pictures.plant_at(project.sources[number].path, x, y, drafts, project.sheets[number])}


def _add_actions(app: Flask, session: Session) -> None:
    project = session.project

    @app.post("/names")
    def names() -> Json:
        project.name_classes(_body(list[str]))
        return {"status": views.status(session)}

    @app.post("/answers")
    def answers() -> Json:
        body = _body(_Answers)
        session.answer(body.answers, body.finish)
        return {"status": views.status(session)}

    @app.post("/reopen")
    def reopen() -> Json:
        session.reopen(_body(int))
        return {"status": views.status(session)}

    @app.post("/<any(undo, redo):way>")
    def travel(way: str) -> Json:
        move: Callable[[], Step | None] = project.undo if way == "undo" else project.redo
        with project.lock:
            return {**views.changed(session, move()), "status": views.status(session)}


def _body(form: type[Form]) -> Form:
    return msgspec.json.decode(request.get_data(), type=form)
