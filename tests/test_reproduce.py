import re
import shutil
import subprocess
import sys

import pytest
from samples import ROOT


@pytest.mark.slow
def test_the_papers_benchmark_gives_a_row(drawn):
    for source, name in zip(drawn, ("beet/train", "beet/valid", "bonn"), strict=True):
        shutil.copytree(source, f"data/{name}")
    options = ["--networks", "swift", "--mixes", "real", "--steps", "1", "--seeds", "1"]
    table = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/reproduce.py", "data", "out", *options], text=True
    )
    assert re.search(r"\| `swift` \| real \| \d\.\d{3} \(", table)
