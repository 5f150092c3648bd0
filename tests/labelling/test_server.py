import json
import re
import shutil
import signal
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from samples import ROOT

pytest.importorskip("flask")

pytestmark = pytest.mark.slow
BOX = {"id": "a", "box": [0.1, 0.2, 0.3, 0.6], "class_id": 1}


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
    server, change = serve(photos, "--out", "out", "--classes", "beet,vine"), {"photo": 0, "box": BOX}
    for path in ("", "status", "page/app.js", "photos/11/picture/100"):
        assert ask(server, path)[0] == 200
        assert ask(server, f"/{path}")[0] == ask(server, f"/wrong-token/{path}")[0] == 403
        assert ask(server, path, Host="other.example")[0] == 403
    assert ask(server, "change", change, Origin="http://other.example")[0] == 403
    assert ask(server, "change", change, Origin="http://127.0.0.1:1")[0] == 403
    assert ask(server, "photos/0/picture/100", Sec_Fetch_Site="cross-site")[0] == 403
    for path in ("photos/12/picture/100", "photos/-1", "page/../server.py", "page/..%2Fserver.py", "classes.txt"):
        assert ask(server, path)[0] == 404
    boxes = ({"class_id": 2}, {"box": [0.3, 0, 0.3, 1]}, {"box": [0, 0, 2, 1]}, {"box": "x"})
    for wrong in ({"photo": 12}, *({"box": BOX | one} for one in boxes)):
        status, content = ask(server, "change", change | wrong)
        assert status == 400 and json.loads(content)["error"]
    assert json.loads(ask(server, "status")[1])["boxes"] == {}


def test_a_kill_loses_nothing_and_ctrl_c_ends_quietly(serve, bindweed, photos):
    command = photos, "--out", "out", "--classes", "beet,vine", "--crop", "beet"
    server = serve(*command)
    assert "Leave out --port" in bindweed.error("label", photos, "--out", "b", "--port", urlsplit(server.address).port)
    assert "Another run" in bindweed.error("label", *command)
    for change in ({"box": BOX}, {"stage": "done"}, {"photo": 1, "box": BOX}):
        assert ask(server, "change", {"photo": 0} | change)[0] == 200
    server.kill()
    server.wait()
    assert [path.read_text() for path in Path("out").glob("*/*.txt")] == ["1 0.200000 0.400000 0.200000 0.400000\n"]
    server = serve(*command)
    status = json.loads(ask(server, "status")[1])
    assert (status["boxes"], status["finished"]) == ({"1": 2}, 1)
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
    assert "1 boxed photo.\nTrain a model: bindweed train out --crop beet" in server.stderr.read()


def test_the_benchmark_runs():
    pytest.importorskip("playwright")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    call = [sys.executable, ROOT / "benchmarks/label_page.py", "out", "3", "1", "300"]
    printed = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(r"The first question: [\d.]+ s\nThe tint: .* ms\nThe next question: .* ms\n", printed)
