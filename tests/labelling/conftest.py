import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from samples import ROOT, write


@pytest.fixture
def photos(scenes):
    """The drawn scenes without their labels."""
    for path in scenes.glob("*.jpg"):
        shutil.copy(path, write(Path("in", path.name.replace("_", " é"))))
    return Path("in")


@pytest.fixture
def no_teacher(monkeypatch):
    monkeypatch.setenv("BINDWEED_TEACHER", "no such folder")


@pytest.fixture
def serve(no_teacher):
    """Start `bindweed label` as a user does. The process that is returned has its page's `address`."""
    started = []

    def start(*arguments):
        server = subprocess.Popen(
            [sys.executable, "-m", "bindweed_cli", "label", *map(str, arguments), "--no-browser"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
        )
        started.append(server)
        server.address = server.stdout.readline().strip()
        assert server.address.startswith("http://127.0.0.1:"), server.stderr.read()
        return server

    yield start
    for server in started:
        server.send_signal(signal.SIGTERM)
        server.communicate(timeout=60)
