import os
import subprocess
import sys
from pathlib import Path

import pytest
from samples import blob_model, photo

pytestmark = pytest.mark.skipif(os.name != "posix", reason="closes descriptors as a POSIX shell does")
BINDWEED = [sys.executable, "-m", "bindweed_cli"]


@pytest.fixture
def detect():
    for number in range(30):
        photo(f"photos/{number}.png")
    return [*BINDWEED, "detect", "photos", "--model", blob_model(), "--json", "--no-images"]


@pytest.fixture
def unread_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("closed", [">&-", "<&- >&- 2>&-"])
@pytest.mark.slow
def test_closed_streams_lose_no_result(detect, closed):
    result = subprocess.run(["sh", "-c", f'"$@" {closed}', "sh", *detect], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(list(Path("predictions").glob("*.txt"))) == 30


@pytest.mark.slow
def test_a_reader_that_leaves_loses_no_result(detect, unread_pipe):
    assert subprocess.run(detect, stdout=unread_pipe, stderr=unread_pipe).returncode == 0
    assert len(list(Path("predictions").glob("*.txt"))) == 30


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_error(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        result = subprocess.run([*BINDWEED, "info", blob_model()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert "No space left" in result.stderr


def test_an_endless_stream_ends_with_its_reader(unread_pipe):
    script = "from bindweed_cli.commands.streams import *; prepare(); end_with_reader(); print('event', flush=True)"
    result = subprocess.run([sys.executable, "-c", script], stdout=unread_pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("BrokenPipeError")) == (1, 1)
