from pathlib import Path

import pytest
from samples import write

from bindweed_cli.errors import BindweedError
from bindweed_cli.files import write_whole
from bindweed_cli.outputs import LEDGER, OutputFolder


def test_own_output_is_replaced_until_the_user_edits_it():
    OutputFolder("out").write("a.txt", "ours")
    OutputFolder("out").claim(["a.txt", "new.txt"])
    write("out/a.txt", "corrected")
    with pytest.raises(BindweedError, match="not this command's earlier output"):
        OutputFolder("out").claim(["a.txt"])


def test_replacing_all_deletes_only_own_files_inside_the_folder():
    OutputFolder("out").write("old.txt", "ours")
    OutputFolder("out").write("../outside.txt", "listed in the ledger")
    write("out/mine.txt")
    OutputFolder("out").replace_all(["new.txt"])
    assert [path.name for path in Path("out").iterdir()] == ["mine.txt"]
    assert Path("outside.txt").exists()


def test_output_that_is_also_the_input_is_kept():
    OutputFolder("out").write("a.txt", "ours")
    with pytest.raises(BindweedError, match="input"):
        OutputFolder("out").replace_all(["b.txt"], reading=["out/a.txt"])
    assert Path("out/a.txt").exists()


def test_format_1_of_the_ledger():
    write("out/a.txt", "ours")
    write(f"out/{LEDGER}", "bindweed output 1\n00000000 c43ea900 a.txt\n")
    assert OutputFolder("out").is_current("a.txt")
    assert not OutputFolder("out", "other settings").is_current("a.txt")


def test_a_failed_write_leaves_nothing():
    Path("a").mkdir()
    with pytest.raises(BindweedError, match="Cannot write a"):
        write_whole("a", b"data")
    assert list(Path().iterdir()) == [Path("a")]
