import re
import shlex
import shutil

import pytest
from samples import ROOT

SMALLER = {"--size 608": "--size 64", "--count 330": "--count 12", "--steps 4000": "--steps 2"}


@pytest.mark.slow
def test_the_manuals_commands_run_from_a_set_to_the_papers_comparison(bindweed, scenes):
    shutil.copytree(scenes, "photos")
    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/paper.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    for option, smaller in SMALLER.items():
        assert option in block
        block = block.replace(option, smaller)
    printed = [bindweed(*shlex.split(line)[1:]).stdout for line in block.splitlines() if line]
    assert all(re.search(r"mAP50.* \d\.\d{3}", text) for text in printed[-2:])
