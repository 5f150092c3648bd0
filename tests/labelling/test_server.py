import json
import signal
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

pytest.importorskip("flask")

ANSWER = {"photo": 0, "id": "a", "box": [0.1, 0.2, 0.3, 0.6], "class_id": 1}


def ask(server, path, body=None, **headers):
    """Return the status and the content. A path that starts with a slash goes without the token."""
    address = urlsplit(server.address)
    connection = HTTPConnection(address.netloc)
    method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path if path.startswith("/") else address.path + path, content, headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_only_the_page_itself_is_answered_and_only_about_its_photos(serve, photos):
    server, finish = serve(photos, "--out", "out", "--classes", "beet,vine"), {"answers": [ANSWER], "finish": 0}
    for path in ("", "status", "page/app.js", "photos/11/whole/100"):
        assert ask(server, path)[0] == 200
        assert ask(server, f"/{path}")[0] == ask(server, f"/wrong-token/{path}")[0] == 403
        assert ask(server, path, Host="other.example")[0] == 403
    assert ask(server, "answers", finish, Origin="http://other.example")[0] == 403
    assert ask(server, "answers", finish, Origin="http://127.0.0.1:1")[0] == 403
    assert ask(server, "photos/0/whole/100", Sec_Fetch_Site="cross-site")[0] == 403
    for path in ("photos/12/whole/100", "photos/-1", "page/../server.py", "page/..%2Fserver.py", "classes.txt"):
        assert ask(server, path)[0] == 404
    for wrong in ({"photo": 12}, {"class_id": 2}, {"box": [0.3, 0, 0.3, 1]}, {"box": [0, 0, 2, 1]}, {"box": "x"}):
        status, content = ask(server, "answers", {"answers": [ANSWER, ANSWER | wrong], "finish": 0})
        assert status == 400 and json.loads(content)["error"]
    assert json.loads(ask(server, "status")[1])["counts"] == [0, 0]


def test_a_kill_loses_nothing_and_ctrl_c_ends_quietly(serve, bindweed, photos):
    command = photos, "--out", "out", "--classes", "beet,vine"
    server = serve(*command)
    assert "Leave out --port" in bindweed.error("label", photos, "--out", "b", "--port", urlsplit(server.address).port)
    assert ask(server, "answers", {"answers": [ANSWER, ANSWER | {"photo": 1}], "finish": 0})[0] == 200
    server.kill()
    server.wait()
    assert [path.read_text() for path in Path("out").glob("drawn*.txt")] == ["1 0.200000 0.400000 0.200000 0.400000\n"]
    server = serve(*command)
    status = json.loads(ask(server, "status")[1])
    assert (status["counts"], status["done"], status["undo"]) == ([0, 2], 1, "finishing the photo")
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    assert "out holds 1 labelled photo." in server.stderr.read()
