"""The page's web server. It answers on loopback only, and only under an address that holds a secret."""

import logging
import mimetypes
import secrets
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

import cv2
import msgspec
from flask import Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from waitress.server import create_server
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.labelling import views
from bindweed_cli.labelling.labels import Fraction, PlantClass
from bindweed_cli.labelling.session import Change, Session
from bindweed_cli.labelling.views import Json

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_MOST_BYTES, _LARGEST_SIDE = 2**20, 8192


class Server:
    """Listens at once, and answers from `run` on."""

    def __init__(self, session: Session, port: int = 0) -> None:
        token = secrets.token_urlsafe(18)
        refusal = Response("Open the whole address that `bindweed label` printed.\n", 403, mimetype="text/plain")
        app = DispatcherMiddleware(refusal, {f"/{token}": create_app(session)})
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


def create_app(session: Session) -> Flask:
    for suffix, kind in {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}.items():
        mimetypes.add_type(kind, suffix)  # Windows' registry often has wrong ones, which browsers refuse
    app = Flask(__name__, static_folder="page")
    app.add_url_rule("/", "index", partial(app.send_static_file, "index.html"))
    _add_guards(app)
    _add_routes(app, session)
    return app


def _add_guards(app: Flask) -> None:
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


def _add_routes(app: Flask, session: Session) -> None:
    photo = f"/photos/<int(max={len(session.project.photos) - 1}):number>"
    routes: dict[str, Callable[..., Json]] = {
        "/status": views.status,
        "/model": views.model,
        "/blind-check": views.blind_check,
        "/questions/<any(leaves, blind):kind>": views.leaf_question,
        "/questions/labels": lambda session: views.mistake_question(session, request.args.get("id")),
        "/photos/next": views.first_unfinished,
        photo: views.photo,
        f"{photo}/found": views.found_plants,
    }
    for route, view in routes.items():
        app.add_url_rule(route, route, partial(view, session))

    @app.get(f"{photo}/picture/<int(min=16, max={_LARGEST_SIDE}):side>")
    def picture(number: int, side: int) -> Response:
        return Response(session.pictures.jpeg(number, side), mimetype="image/jpeg")

    @app.get(f"{photo}/class-map")
    def class_map(number: int) -> Response:
        if not (session.leaves and number in session.leaves.ready):
            abort(404)
        return Response(cv2.imencode(".png", session.leaves.class_map(number))[1].tobytes(), mimetype="image/png")

    @app.get(f"{photo}/plant-at/<point>")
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
        undone = {"title": step.title, "change": msgspec.to_builtins(step.place)} if step else {}
        return {"status": views.status(session), **undone}
