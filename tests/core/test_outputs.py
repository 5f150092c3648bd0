import subprocess
import sys
from pathlib import Path

import pytest
from samples import write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.ledger import Ledger
from bindweed_cli.core.outputs import OutputFile, OutputFolder


def test_own_output_is_replaced_until_the_user_edits_it():
    OutputFolder("out", "synth").write("a.txt", "ours")
    OutputFolder("out", "synth").claim(["a.txt", "new.txt"])
    write("out/a.txt", "corrected")
    with pytest.raises(BindweedError, match="not this command's earlier output"):
        OutputFolder("out", "synth").claim(["a.txt"])


def test_replacing_all_deletes_only_own_files_inside_the_folder():
    OutputFolder("out", "synth").write("old.txt", "ours")
    OutputFolder("out", "synth").write("../outside.txt", "listed in the ledger")
    OutputFolder("out", "train").write("best.weights", "another command's")
    write("out/mine.txt")
    OutputFolder("out", "synth").replace_all(["new.txt"])
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["best.weights", "mine.txt"]
    assert Path("outside.txt").exists()


def test_output_that_is_also_the_input_is_kept():
    OutputFolder("out", "synth").write("a.txt", "ours")
    with pytest.raises(BindweedError, match="input"):
        OutputFolder("out", "synth").replace_all(["b.txt"], reading=["out/a.txt"])
    assert Path("out/a.txt").exists()


def test_format_1_of_the_ledger():
    write("out/a.txt", "ours")
    write("out/.bindweed-synth", "bindweed output 1\n00000000 c43ea900 a.txt\n")
    assert OutputFolder("out", "synth").is_current("a.txt")
    assert not OutputFolder("out", "synth", "other settings").is_current("a.txt")
    OutputFolder("out", "synth").write("b.txt", "in the newer format")
    assert all(map(OutputFolder("out", "synth").is_current, ("a.txt", "b.txt")))


def test_a_newer_ledger_is_refused():
    write("out/.bindweed-synth", "bindweed output 3\n")
    with pytest.raises(BindweedError, match="newer bindweed"):
        OutputFolder("out", "synth")


def test_a_line_that_a_full_disk_cut_costs_no_later_one():
    write("out/.bindweed-synth", "bindweed output 2\n00000000 000")
    OutputFolder("out", "synth").write("a.txt", "ours")
    assert OutputFolder("out", "synth").owns("a.txt")


@pytest.mark.parametrize("name", ["new\nline.txt", "100%25.txt", "caf\udce9.txt", "end\r", "a b/ c.txt"])
def test_any_name_is_remembered(name):
    OutputFolder("out", "synth").write(name, "ours")
    assert OutputFolder("out", "synth").owns(name)
    assert Ledger(Path("out/.bindweed-synth")).names() == [name]


def in_another_process(code):
    start = "from bindweed_cli.core.outputs import *; "
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True).stderr


def test_a_second_process_may_look_but_not_write():
    first = OutputFolder("out", "train")
    first.write("a.txt", "first")
    second = "out = OutputFolder('out', 'train'); out.claim(['a.txt']); out.write('a.txt', 'second')"
    assert "Another run is writing to out" in in_another_process(second)
    assert Path("out/a.txt").read_text() == "first"
    first.close()
    assert in_another_process(second) == ""
    first.hold()
    assert first.owns("a.txt")


def test_a_single_file_replaces_only_itself_and_keeps_no_one_out():
    first = OutputFile("new/a.cfg", "cfg")
    first.write("first")
    assert in_another_process("OutputFile('new/b.cfg', 'cfg').write('beside it')") == ""
    with OutputFile("new/a.cfg", "cfg").staging() as path:
        path.write_text("second")
    OutputFile("new/b.cfg", "cfg").write("again")
    OutputFile(write("from_mktemp"), "cfg").write("nothing is lost")
    for path in (write("new/a.cfg", "edited"), write("no_plants.txt"), "new"):
        with pytest.raises(BindweedError, match="not this command's earlier output"):
            OutputFile(path, "cfg")


def test_a_failed_write_leaves_nothing():
    Path("a").mkdir()
    with pytest.raises(BindweedError, match="Cannot write a"):
        write_whole("a", b"data")
    assert list(Path().iterdir()) == [Path("a")]
