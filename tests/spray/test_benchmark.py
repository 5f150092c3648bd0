import re
import subprocess
import sys

import pytest
from draw_scenes import write_scenes
from samples import ROOT


@pytest.mark.slow
def test_the_simulator_sprays_more_weeds_than_ground(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    scenes = write_scenes(tmp_path / "scenes", 2, 256, 256)
    call = [sys.executable, ROOT / "benchmarks/sprayer.py", "weeds", scenes, "--thresholds", "0.3"]
    rows = re.findall(r"\| ([\d.]+)% \| ([\d.]+)% \|", subprocess.check_output(call, text=True))
    assert len(rows) == 3
    assert float(rows[-1][0]) > float(rows[-1][1]) > 0
