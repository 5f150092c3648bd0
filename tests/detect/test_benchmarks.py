"""The detector's benchmarks run, on a few photos."""

import os
import subprocess
import sys

import pytest
from samples import ROOT

pytestmark = pytest.mark.slow


def table_of(script, *arguments):
    call = [sys.executable, ROOT / "benchmarks" / script, *map(str, arguments)]
    done = subprocess.run(call, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_bundled_models_table_is_whole(shared):
    assert "bare soil" in table_of("bundled.py", shared / "data", "--photos", 1).splitlines()[-1]


def test_the_speed_tables_are_whole(shared):
    printed = table_of("speed.py", shared / "data", "bench", "--photos", 2, "--tables", "detect", "scoring")
    assert printed.count("The whole ladder") == 2
    assert "pycocotools" in printed
