from pathlib import Path

import pytest
from samples import write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import OutputFolder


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


def test_a_failed_write_leaves_nothing():
    Path("a").mkdir()
    with pytest.raises(BindweedError, match="Cannot write a"):
        write_whole("a", b"data")
    assert list(Path().iterdir()) == [Path("a")]
