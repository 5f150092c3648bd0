import csv
import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blob_model, write

from bindweed_cli import Boxes
from bindweed_cli.counting.cover import cover
from bindweed_cli.counting.spreadsheets import format_table

PLOTS = "photo,plot,area_m2\na.png,A,0.5\nb,A,1.5\n=c.png,草 B,\n"


@pytest.fixture
def trial():
    """Three photos with one, three and no weeds of 8x8 px."""
    for name, weeds in (("a", 1), ("b", 3), ("=c", 0)):
        image = np.full((256, 256, 3), (80, 100, 120), np.uint8)
        for index in range(weeds):
            image[40:48, 40 * index + 40 : 40 * index + 48] = (0, 255, 0)
        cv2.imwrite(str(write(f"trial/{name}.png")), image)
    return "count", "trial", "--out", "counts.csv", "--model", blob_model()


def rows(path, delimiter=","):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines(), delimiter=delimiter))


def test_cover_counts_leaves_and_not_boxes():
    image = np.full((200, 200, 3), (80, 100, 120), np.uint8)
    cv2.line(image, (20, 20), (180, 180), (40, 170, 60), 9)
    image[30:50, 140:160] = (40, 170, 60)
    image[185:, :50] = (40, 170, 60)  # in no box
    vine = np.count_nonzero(image[:185, :, 1] == 170) - 400
    assert cover(
        image, Boxes.of([(0.05, 0.05, 0.95, 0.92), (0.68, 0.13, 0.82, 0.27)], [1, 0]), 2
    ) * 200**2 == pytest.approx([400, vine], rel=0.2)


@pytest.mark.parametrize(
    "table",
    [
        PLOTS,
        "\ufeffTrial 7\r\n\r\n" + PLOTS.replace("\n", "\r\n").replace("photo,plot,area_m2", "Photo, Plot ,Area m2"),
        PLOTS.replace(",", "\t"),
        PLOTS.replace("a.png", "D:\\x\\trial\\A.PNG") + ",,\n",
    ],
)
def test_photos_and_plots(bindweed, trial, table):
    bindweed(*trial, "--plots", write("plots.csv", table))
    assert [(row["weed_count"], row["weed_per_m2"], row["beet_count"]) for row in rows("counts.csv")] == [
        ("0", "", "0"),
        ("1", "2", "0"),
        ("3", "2", "0"),
    ]
    clean, weedy = rows("counts_plots.csv")
    assert (clean["plot"], weedy["photos"], weedy["weed_count"], weedy["area_m2"], weedy["weed_per_m2"]) == (
        "草 B",
        "2",
        "4",
        "2",
        "2",
    )
    assert 1 <= float(weedy["weed_cover_percent"]) / (100 * 2.5 * 64 / 256**2) < 1.6


def test_semicolons_and_decimal_commas_are_answered_in_kind(bindweed, trial):
    bindweed(*trial, "--plots", write("plots.csv", PLOTS.replace(",", ";").replace(".5", ",5")))
    assert [row["area_m2"] for row in rows("counts.csv", ";")] == ["", "0,5", "1,5"]


def test_a_failed_or_missing_photo_is_never_a_zero(bindweed, trial):
    write("trial/b.png", "broken")
    assert "gone.png" in bindweed(*trial, "--plots", write("plots.csv", PLOTS + "gone.png,C,1\n"), status=1).stderr
    assert [(row["status"][:6], row["weed_count"]) for row in rows("counts.csv")] == [
        ("ok", "0"),
        ("ok", "1"),
        ("failed", ""),
        ("failed", ""),
    ]
    assert [(row["photos_failed"], row["weed_count"], row["weed_per_m2"]) for row in rows("counts_plots.csv")] == [
        ("0", "0", ""),
        ("1", "", "2"),
        ("1", "", ""),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,plot\na.png,A", "header row"),
        (PLOTS + "a.png,B,0.5", "plots.csv:5: trial/a.png is listed twice"),
        (PLOTS.replace("0.5", "half"), "plots.csv:2: area_m2"),
        (PLOTS.replace("0.5", "0,5"), "plots.csv:2: more values"),
        ("photo,plot\nz.png,A", "lists none"),
        ("photo,plot\na.png,", "needs a photo and a plot"),
    ],
)
def test_a_bad_table_is_named_and_nothing_is_written(bindweed, trial, table, message):
    assert message in bindweed.error(*trial, "--plots", write("plots.csv", table))
    assert not Path("counts.csv").exists()


def test_the_users_own_table_is_not_overwritten(bindweed, trial):
    write("counts.csv", PLOTS)
    assert "not this command's" in bindweed.error(*trial, "--plots", "counts.csv")


@given(st.text('=+-@\t\r\n ";,a1é', max_size=6), st.sampled_from(",;"))
def test_no_name_becomes_a_formula(name, delimiter):
    write("a.csv", format_table([name, "n"], [], delimiter))
    with open("a.csv", encoding="utf-8-sig", newline="") as file:
        ((cell, _),) = csv.reader(file, delimiter=delimiter)
    assert cell.removeprefix("'") == name
    assert not cell.lstrip(" ").startswith(tuple("=+-@\t\r"))


@pytest.mark.parametrize("command", ["detect", "count --out 草.csv", "prelabel --out 草"])
def test_wildcards_and_other_scripts_on_a_cp1252_console_in_a_spawned_process(scenes, command):
    write("田 é/草.jpg", (scenes / "drawn_0.jpg").read_bytes())
    script = """
import multiprocessing, sys
def work(arguments):
    from bindweed_cli.commands.main import main
    main(arguments)
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work, args=(sys.argv[1:],))
    worker.start(), worker.join(), sys.exit(worker.exitcode)
"""
    call = [sys.executable, write("spawn.py", script), *command.split(), "田 é/*.jpg"]
    result = subprocess.run(call, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert result.returncode == 0, result.stderr
    assert "\\u7530 é" in result.stdout.decode("cp1252")
