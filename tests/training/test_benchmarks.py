"""Each training benchmark runs, on a few drawn scenes."""

import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from draw_scenes import write_scenes
from samples import ROOT, SMALL_CFG, write

pytestmark = pytest.mark.slow


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module


@pytest.fixture
def data(drawn):
    for source, split in zip(drawn[::2], ("train", "valid"), strict=True):
        shutil.copytree(source, f"data/beet/{split}")
    return Path("data").resolve()


def test_the_yardstick_agrees_with_map_and_remembers_its_rows(benchmark, bindweed, data, capsys):
    call = (data, Path("out"), ["beet-ten"], 1, "train --steps 2 --size 128")
    benchmark("accuracy").main(*call)
    table = capsys.readouterr().out
    score = bindweed.json("map", "--gt", data / "beet/valid", "--model", "out/beet-ten-0/model")["map"]
    assert f" | 10 | {score:.3f} |" in table
    shutil.rmtree("out/beet-ten-0/model")
    benchmark("accuracy").main(*call)
    assert capsys.readouterr().out == table


def test_the_cores_are_timed(benchmark, capsys):
    benchmark("training_cores").main(str(write_scenes(Path("set"), 3, 48, 48, seed=0)), ".", "21")
    assert re.search(r"[\d.]+ times as many", capsys.readouterr().out)


def test_the_second_papers_table_is_made(benchmark, data, capsys):
    write("data/beet/groups.csv", "image,group\ntrain/drawn_0.jpg,a\ntrain/drawn_9.jpg,a\n")
    script = benchmark("twostage_boxes")
    script.RUN_OF_FRAMES = 2
    script.main(data / "beet", "GLCM texture, SVM")
    assert float(capsys.readouterr().out.splitlines()[-1].split("|")[5]) > 60


def test_the_race_scores_both_sides(benchmark, data, capsys, monkeypatch):
    """The peer is a stand-in that hands in the labels."""
    script = benchmark("race")
    monkeypatch.setattr(script, "OURS", ("--model", write("a.cfg", SMALL_CFG).resolve(), "--steps", 1))
    answer = "mkdir -p peer/found; cp -r set/valid/labels peer/found/; sed -i 's/$/ 0.9/' peer/found/labels/*.txt"
    write("peers/ultralytics/bin/python", f"#!/bin/sh\n{answer}\n").chmod(0o755)
    script.main(data, Path("race").resolve(), Path("peers").resolve())
    assert re.search(r"YOLO11n \| [\d.]+ \| 1.000 .*\n\| bindweed", capsys.readouterr().out)
