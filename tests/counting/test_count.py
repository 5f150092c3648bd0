import csv
import datetime
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import openpyxl
import pytest
from draw_scenes import soil
from hypothesis import given
from hypothesis import strategies as st
from samples import blob_model, stamped, write

from bindweed_cli import Boxes
from bindweed_cli.counting.counts import green_in_boxes, leaf_pixels
from bindweed_cli.counting.plots import read_plots
from bindweed_cli.counting.spreadsheets import format_table
from bindweed_cli.darknet.weights import ConvolutionWeights, Weights
from bindweed_cli.model.record import Accuracy

PLOTS = "photo,plot,area_m2\na.png,A,0.5\nb,A,1.5\n=c.png,草 B,\n"


@pytest.fixture
def trial():
    """Three photos with one, three and no weeds of 8x8 px."""
    for name, weeds in (("a", 1), ("b", 3), ("=c", 0)):
        image = soil(np.random.default_rng(weeds), 256, 256).clip(0, 240).astype(np.uint8)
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
    boxes = Boxes.of([(0.05, 0.05, 0.95, 0.92), (0.68, 0.13, 0.82, 0.27)], [1, 0])
    assert leaf_pixels(green_in_boxes(image, boxes), 2) == pytest.approx([400, vine], rel=0.2)


@pytest.mark.parametrize(
    "table",
    [
        PLOTS,
        "\ufeffTrial 7\r\n\r\n" + PLOTS.replace("\n", "\r\n").replace("photo,plot,area_m2", "Photo, Plot ,Area m2"),
        PLOTS.replace(",", "\t"),
        PLOTS.replace("photo,plot,area_m2", "Filename,Plot ID,Area (m²)"),
        PLOTS.replace("photo,plot,area_m2", "Image name,plot_no,Quadrat area [cm^2]")
        .replace("0.5", "5000")
        .replace("1.5", "15000"),
        PLOTS.replace("b,A", "./trial/b,a"),
        PLOTS.replace("a.png", "C:/DCIM/100/a.png").replace("=c", "C:/DCIM/100/=c"),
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
    weedy, clean = rows("counts_plots.csv")
    assert (clean["plot"], weedy["photos"], weedy["weed_count"], weedy["area_m2"], weedy["weed_per_m2"]) == (
        "草 B",
        "2",
        "4",
        "2",
        "2",
    )
    assert 1 <= float(weedy["weed_cover_percent"]) / (100 * 2.5 * 64 / 256**2) < 1.6


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(bindweed, trial):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the trial"])
    sheet = book.create_sheet()
    day = datetime.datetime(2026, 5, 4)
    for row in (["Trial 7"], [], ["Photo", "Plot", "Area (m2)", "Date"], ["a.png", 1, 0.5, day], ["b", 1.0, 1.5, day]):
        sheet.append(row)
    book.save("plots.xlsx")
    (plot,) = bindweed.json(*trial, "--plots", "plots.xlsx")["plots"]
    assert (plot["plot"], plot["Date"], plot["weed_per_m2"]) == ("1", "2026-05-04", 2)
    assert "damaged" in bindweed.error(*trial, "--plots", write("plots.xlsx", Path("plots.xlsx").read_bytes()[:900]))


def test_plot_1_of_two_blocks_is_two_plots_and_other_columns_are_kept(bindweed, trial):
    table = "Block,plot,photo,Herbicide,note,weed_count\nI,1,a,none,wet,7\nII,1,b,early,,7\nII,1,=c,early,dry,7\n"
    tables = bindweed.json(*trial, "--plots", write("plots.csv", table))
    assert [
        (row["Block"], row["Herbicide"], row["weed_count"], row["table_weed_count"]) for row in tables["plots"]
    ] == [
        ("I", "none", 1, "7"),
        ("II", "early", 3, "7"),
    ]
    assert [row["note"] for row in tables["photos"]] == ["dry", "wet", ""]
    assert "note" not in tables["plots"][0]


@pytest.mark.parametrize("root", ["", "plots/", "D:\\may\\plots\\", "/moved/elsewhere/"])
def test_a_missing_photo_never_takes_the_counts_of_its_namesake(bindweed, trial, root):
    for folder, name in (("plotB", "IMG_1"), ("plotC", "IMG_2")):
        write(f"plots/{folder}/{name}.png", Path("trial/b.png").read_bytes())
    table = write("plots.csv", f"photo,plot\n{root}plotB/IMG_1.png,B\n{root}plotB/IMG_2.png,B\n")
    photos = bindweed.json("count", "plots", *trial[2:], "--plots", table, status=1)["photos"]
    assert [(row["plot"], row["weed_count"]) for row in photos] == [("B", 3), ("", 3), ("B", None)]


def test_a_deep_photo_is_counted_as_the_clean_one_and_a_grey_one_fails(bindweed, trial):
    clean = cv2.imread("trial/b.png")
    cv2.imwrite("trial/deep.tif", clean.astype(np.uint16) * 16)
    cv2.imwrite("trial/grey.png", cv2.cvtColor(clean, cv2.COLOR_BGR2GRAY))
    cv2.imwrite("trial/grey_as_colour.jpg", cv2.imread("trial/grey.png"))
    photos = bindweed.json(*trial, status=1)["photos"]
    assert [row["weed_count"] for row in photos] == [0, 1, 3, 3, None, None]
    assert photos[3]["weed_cover_percent"] == photos[2]["weed_cover_percent"]


def test_raw_files_and_videos_are_named(bindweed, trial):
    write("trial/d.CR2"), write("trial/e.dng"), write("trial/f.MOV")
    told = bindweed(*trial).stderr
    assert "2 pictures in a raw or rare format: trial/d.CR2, trial/e.dng" in told
    assert "1 video" in told


def test_results_inside_the_folder_are_not_counted_again(bindweed, trial):
    for out in ("trial/found", "trial/deeper/found"):
        bindweed("detect", "trial", "--out", out, "--model", trial[-1])
    for _ in range(2):
        assert len(bindweed.json("count", "trial", "--out", "trial/counts.csv", "--model", trial[-1])["photos"]) == 3


def test_names_in_latin_1_or_with_a_line_end_are_counted(bindweed, trial):
    os.rename("trial/a.png", os.fsdecode(b"trial/S\xfcd.png")), os.rename("trial/b.png", "trial/b\n2.png")
    for _ in range(2):
        bindweed(*trial, "--plots", write("plots.csv", 'photo,plot\n"b\n2.png",B\n'))
    with open("counts.csv", encoding="utf-8-sig", newline="") as file:
        found = [(row["photo"], row["plot"], row["weed_count"]) for row in csv.DictReader(file)]
    assert found[1:] == [("trial/S\\udcfcd.png", "", "1"), ("trial/b\n2.png", "B", "3")]


def leaf_model():
    """Write a model that finds no box, and whose class map calls each pure green pixel a weed."""
    cfg = "[net]\nwidth=256\nheight=256\nchannels=3\nletter_box=1\n[conv]\nfilters=3\nactivation=relu\n"
    cfg += "[conv]\nfilters=3\nactivation=linear\n[route]\nlayers=-2\n"
    cfg += "[conv]\nfilters=7\nsize=8\nstride=8\nactivation=linear\n[yolo]\nclasses=2\nanchors=16,16\n"
    layers = {
        0: ([0, 0, 0], np.eye(3)[..., None, None]),
        1: ([0, -9, -4], np.array([[0, 0, 0], [0, 0, 0], [-8, 8, -8]])[..., None, None]),
        3: ([-9] * 7, np.zeros((7, 3, 8, 8))),
    }
    parts = {
        at: ConvolutionWeights(np.float32(bias), None, np.float32(kernel)) for at, (bias, kernel) in layers.items()
    }
    write("leaves.weights", Weights(parts).to_bytes()), write("leaves.names", "beet\n<weed>\n")
    return write("leaves.cfg", stamped(cfg, 0.5))


def test_cover_and_leaf_area_come_from_the_class_map_and_the_table_says_so(bindweed, trial):
    plots = write("plots.csv", PLOTS)
    tables = bindweed.json(*trial[:-1], leaf_model(), "--plots", plots)
    photo, plot = tables["photos"][2], tables["plots"][0]
    assert (photo["cover_method"], plot["cover_method"], photo["beet_cover_percent"]) == ("class map", "class map", 0)
    assert photo["<weed>_cover_percent"] == pytest.approx(100 * 3 * 64 / 256**2)
    assert plot["<weed>_leaf_cm2"] == pytest.approx((0.5 + 3 * 1.5) * 10_000 * 64 / 256**2)
    assert tables["photos"][0]["<weed>_leaf_cm2"] is None
    assert bindweed.json(*trial)["photos"][0]["cover_method"] == "green in boxes"


def test_plants_without_any_cover_are_doubted(bindweed, trial, monkeypatch):
    assert "none of their leaves" not in bindweed(*trial).stdout
    monkeypatch.setattr("bindweed_cli.counting.counts.green_in_boxes", lambda *_: np.ones((8, 8), np.uint8))
    assert "plants of weed but none of their leaves" in bindweed(*trial).stdout


def test_the_page_shows_the_counted_pixels_of_every_photo(bindweed, trial):
    os.rename("trial/a.png", "trial/#<i>.png"), write("trial/broken.png", "text")
    bindweed(*trial[:-1], leaf_model(), status=1)
    page = Path("counts.html").read_text()
    pictures = [cv2.imread(unquote(link)) for link in re.findall('src="(.+?)"', page)]
    for picture, name in zip(pictures, ("#<i>", "=c", "b"), strict=True):
        clean = cv2.imread(f"trial/{name}.png")
        changed, leaves = cv2.absdiff(picture, clean).max(axis=2) > 80, clean[..., 1] == 255
        assert (changed & leaves).sum() >= 0.95 * leaves.sum() >= 4 * (changed & ~leaves).sum()
    assert "Failed: trial/broken.png" in page
    assert "<i>" not in page
    assert "<weed>" not in page
    bindweed(*trial, "--no-page", status=1)
    assert not Path("counts.html").exists()
    assert not list(Path("counts_pictures").glob("*.jpg"))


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
        ("1", "", "2"),
        ("1", "", ""),
        ("0", "0", ""),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,plot\na.png,A", "header row"),
        (PLOTS + "a.png,B,0.5", "plots.csv:5: trial/a.png is listed twice"),
        (PLOTS.replace("0.5", "half"), "plots.csv:2: area_m2"),
        (PLOTS.replace("0.5", "0,5"), "plots.csv:2: more values"),
        ("photo,plot\nz.png,A", "lists none"),
        ("photo,plot\nplotB/a.png,A", "lists none"),
        ("photo,plot,block\na,1,I\nb,1,", "only some rows of plot 1 give its block"),
        ("photo,plot,area_m2,Area cm2\na,1,1,1", "mean the same"),
        ("photo;plot;area cm2\na;1;2.500", "thousands or decimals"),
        ("photo,plot\na.png,", "needs a photo and a plot"),
    ],
)
def test_a_bad_table_is_named_and_nothing_is_written(bindweed, trial, table, message):
    assert message in bindweed.error(*trial, "--plots", write("plots.csv", table))
    assert not Path("counts.csv").exists()


def test_the_users_own_table_is_not_overwritten(bindweed, trial):
    write("counts.csv", PLOTS)
    assert "not this command's" in bindweed.error(*trial, "--plots", "counts.csv")


@pytest.mark.slow
def test_without_a_model_no_plant_is_named(bindweed, scenes):
    named = bindweed.json("count", scenes, "--out", "counts.csv", "--model", "beet")["photos"]
    told = bindweed("count", scenes, "--out", "counts.csv").stdout
    assert list(rows("counts.csv")[0]) == ["photo", "plot", "status", "area_m2", "plant_cover_percent", "cover_method"]
    assert [float(row["plant_cover_percent"]) for row in rows("counts.csv")] == pytest.approx(
        [row["sugar_beet_cover_percent"] + row["weed_cover_percent"] for row in named], rel=0.03
    )
    assert not re.search("beet|weed", told + Path("counts.html").read_text())
    assert "--model" in bindweed("count", scenes, "--out", "counts.csv", "--control", "none", status=2).stderr


def test_a_class_called_plant_does_not_hide_the_cover_of_all_plants(bindweed, trial):
    write("blobs.names", "plant\nweed\n")
    photo = bindweed.json(*trial)["photos"][1]
    assert photo["plant_cover_percent"] == photo["weed_cover_percent"] > photo["class_plant_cover_percent"] == 0


def test_a_photo_that_shows_no_ground_fails(bindweed, shared, trial):
    blind = sorted((shared / "faults/blind-photos").glob("*.jpg"))
    photos = bindweed.json("count", *blind, "--out", "counts.csv", status=1)["photos"]
    assert [(row["status"][:6], row["plant_cover_percent"]) for row in photos] == [("failed", None)] * 3


def test_an_earlier_runs_tables_go_and_the_users_own_stay(bindweed, trial):
    bindweed(*trial, "--plots", write("plots.csv", "photo,plot,treatment\na,1,x\nb,2,x\n"))
    write("counts_treatments.svg", "edited")
    bindweed(*trial)
    assert sorted(path.name for path in Path().glob("counts_*.*")) == ["counts_treatments.svg"]


@pytest.mark.parametrize("empty", ["\n", ",,\r\n"])
def test_a_million_empty_rows_are_not_kept(empty):
    table = write("plots.csv", "photo,plot\na,1\n" + empty * 10**5 + "b,2\n" + empty * 10**6)
    tracemalloc.start()
    places, _ = read_plots(table, {"a.png": "a", "b.png": "b"}, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [place.plot for place in places] == ["1", "2"]
    assert peak < 12 * table.stat().st_size


def test_the_pages_picture_of_a_large_jpeg_is_large(bindweed, trial):
    cv2.imwrite("large.jpg", cv2.resize(cv2.imread("trial/b.png"), (1296, 966)))
    bindweed("count", "large.jpg", *trial[2:])
    assert cv2.imread("counts_pictures/large.jpg").shape[1] == 960


def test_the_models_errors_are_told_or_their_absence(bindweed, trial):
    assert "No errors were measured" in bindweed(*trial).stdout
    known = Accuracy(12, 0.5, None, (0.2, 1.5), (0, -0.7), (0.1, 0.84), (0, 0.31))
    write("blobs.cfg", stamped(Path("blobs.cfg").read_text(), 0.5, accuracy=known))
    for text in (bindweed(*trial).stdout, Path("counts.html").read_text()):
        assert "12 labelled photos" in text
        assert "weed: count 1.5 plants (-0.7), cover 0.84 points (+0.31)" in text
    assert bindweed.json(*trial)["accuracy"]["photos"] == 12


@given(st.text('=+-@\t\r\n ";,a1é', max_size=6), st.sampled_from(",;"))
def test_no_name_becomes_a_formula(name, delimiter):
    write("a.csv", format_table([name, "n"], [], delimiter))
    with open("a.csv", encoding="utf-8-sig", newline="") as file:
        ((cell, _),) = csv.reader(file, delimiter=delimiter)
    assert cell.removeprefix("'") == name
    assert not cell.lstrip(" ").startswith(tuple("=+-@\t\r"))


@pytest.mark.parametrize("command", ["detect", "count --out 草.csv", "prelabel --out 草"])
@pytest.mark.slow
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
