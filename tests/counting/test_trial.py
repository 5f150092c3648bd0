import csv
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from defusedxml import ElementTree
from draw_scenes import soil
from field_samples import UTM, geotiff
from samples import ROOT, blob_model, stamped, write
from scipy import stats

from bindweed_cli.counting.treatments import abbott
from bindweed_cli.field.geometry import WGS84, reproject_shape
from bindweed_cli.field.vectors import write_features

WEEDS = {"untreated": (8, 12, 10, 6), "10 g": (1, 2, 0, 1), "2.5 g": (4, 7, 5, 2)}  # in each block


def ground(width, height, weeds):
    """Return soil with a weed of 8x8 px in each (column, row) of cells of 32 px."""
    image = soil(np.random.default_rng(0), width, height).clip(0, 240).astype(np.uint8)
    for column, row in weeds:
        image[32 * row + 8 : 32 * row + 16, 32 * column + 8 : 32 * column + 16] = (0, 255, 0)
    return image


@pytest.fixture
def table():
    """Write a photo for each number of weeds, and return the rows of a trial with one photo a plot."""
    rows, pictures = [], {}
    for number, (treatment, counts) in enumerate(WEEDS.items()):
        for block, weeds in enumerate(counts):
            plot = 3 * block + number + 1
            if weeds not in pictures:
                pictures[weeds] = cv2.imencode(".png", ground(256, 256, [divmod(one, 8) for one in range(weeds)]))[1]
            write(f"photos/{plot}.png", pictures[weeds].tobytes())
            rows.append({"photo": f"{plot}.png", "plot": plot, "block": block + 1, "treatment": treatment})
    blob_model()
    return rows


def saved(rows):
    return write("plots.csv", "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)]))


CALL = ("count", "photos", "--model", "blobs.cfg", "--plots", "plots.csv", "--out", "trial.csv")


@pytest.fixture
def treatments(bindweed, monkeypatch):
    monkeypatch.setattr("bindweed_cli.counting.figure.draw", lambda *_, **__: (b"", b""))  # it takes most of the time

    def run(rows, *options, status=0):
        saved(rows)
        return bindweed.json(*CALL, "--no-page", "--control", "Untreated", *options, status=status)["treatments"]

    return run


def control(row, measure="weed_count"):
    return [row[f"{measure}_control_{part}"] for part in ("percent", "low", "high")]


def expected(treated, untreated, paired=True):
    return pytest.approx(abbott(np.array(treated, float), np.array(untreated, float), paired=paired)[:3])


def test_means_errors_and_control(treatments, table):
    rows = treatments(table, "--area", 0.5)
    assert [(row["treatment"], row["plots"], row["note"]) for row in rows] == [
        (name, 4, "") for name in ("untreated", "2.5 g", "10 g")
    ]
    for row in rows:
        weeds = np.array(WEEDS[row["treatment"]])
        assert (row["weed_count_mean"], row["weed_count_se"]) == pytest.approx((weeds.mean(), stats.sem(weeds)))
        assert row["weed_per_m2_se"] == pytest.approx(stats.sem(weeds / 0.5))
        assert row["weed_count_control_percent"] == pytest.approx(100 * (1 - weeds.sum() / 36))
        assert row["weed_cover_percent_control_percent"] == pytest.approx(row["weed_count_control_percent"], abs=3)
    assert control(rows[1]) == expected(WEEDS["2.5 g"], WEEDS["untreated"])
    assert not [title for title in rows[0] if "control" in title and not title.startswith("weed_")]
    written = list(csv.DictReader(Path("trial_treatments.csv").read_text("utf-8-sig").splitlines()))
    assert [written[2][f"weed_count_{part}"] for part in ("mean", "se", "control_percent")] == ["1", "0.408", "88.9"]
    assert re.findall(r"\n(\d+),", Path("trial_plots.csv").read_text()) == list(map(str, range(1, 13)))


def test_a_missing_plot_takes_its_block_out_of_that_comparison(treatments, table):
    rows = treatments([row for row in table if row["plot"] != 6])
    assert control(rows[1]) == expected([4, 5, 2], [8, 10, 6])
    assert "3 blocks" in rows[1]["note"]
    assert control(rows[2]) == expected(WEEDS["10 g"], WEEDS["untreated"])


def test_without_blocks_plots_are_not_paired(treatments, table):
    rows = treatments([{key: row[key] for key in ("photo", "plot", "treatment")} for row in table])
    assert control(rows[1]) == expected(WEEDS["2.5 g"], WEEDS["untreated"], paired=False)


def test_more_photos_of_a_plot_are_neither_replicates_nor_more_weeds(treatments, table):
    before = treatments(table)
    write("photos/again.png", Path("photos/1.png").read_bytes())
    after = treatments([*table, table[0] | {"photo": "again.png"}])
    assert (after[0]["plots"], after[0]["weed_cover_percent_se"]) == (4, before[0]["weed_cover_percent_se"])
    assert control(after[1]) == pytest.approx(control(before[1]))
    assert "differ in size" in after[1]["note"]


def test_sites_dates_and_doses_stay_apart(treatments, table):
    for row in table:
        row["Site"] = "north" if row["block"] < 3 else "south"
        row["dose"] = "" if row["treatment"] == "untreated" else row["treatment"]
        row["treatment"] = "untreated" if row["treatment"] == "untreated" else "product"
    rows = treatments([row for row in table if row["dose"] or row["Site"] == "north"])
    assert [(row["Site"], row["treatment"], row["dose"], row["weed_count_mean"]) for row in rows] == [
        ("north", "untreated", "", 10),
        ("north", "product", "2.5 g", 5.5),
        ("north", "product", "10 g", 1.5),
        ("south", "product", "2.5 g", 3.5),
        ("south", "product", "10 g", 0.5),
    ]
    assert control(rows[1])[0] == pytest.approx(45)
    assert (control(rows[3]), rows[3]["note"]) == ([None] * 3, "This site or date has no control.")


@pytest.mark.parametrize("title", ["Rate (L/ha)", "dose_g_ha", "Application rate [g/ha]", "Spray date", "Menge"])
def test_two_doses_are_never_pooled_in_silence(treatments, table, title):
    for row in table:
        row[title], row["Block (1-4)"] = row["treatment"].removesuffix("untreated"), row.pop("block")
        row["treatment"] = "product" if row[title] else "untreated"
    rows = treatments(table)
    if title == "Menge":
        assert ["several plots" in row["note"] for row in rows] == [False, True]
    else:
        assert [control(row) for row in rows[1:]] == [
            expected(WEEDS[one], WEEDS["untreated"]) for one in ("2.5 g", "10 g")
        ]


@pytest.mark.parametrize(("plot", "blank"), [(2, [False, False, True]), (1, [True] * 3)])
def test_a_failed_photo_gives_blanks_and_a_reason(treatments, table, plot, blank):
    rows = treatments([*table, next(row for row in table if row["plot"] == plot) | {"photo": "gone.png"}], status=1)
    assert [control(row, "weed_cover_percent")[0] is None for row in rows] == blank
    assert [f"in plot {plot}." in row["note"] for row in rows] == blank
    assert sum(row["weed_cover_percent_mean"] is None for row in rows) == 1


def test_one_plot_gives_no_error_and_no_control(treatments, table):
    row = treatments(table[:5])[1]
    assert (row["weed_count_mean"], row["weed_count_se"], *control(row)) == (1, None, None, None, None)
    assert "One plot" in row["note"]


def test_control_needs_a_known_treatment_and_known_weeds(bindweed, treatments, table):
    saved(table)
    assert "untreated, 10 g, 2.5 g" in bindweed.error(*CALL, "--control", "check")
    write("blobs.names", "sugar beet\nbindweed\n")
    assert "--crop" in bindweed.error(*CALL, "--control", "untreated")
    assert not Path("trial.csv").exists()
    assert control(treatments(table, "--crop", "sugar beet")[1], "bindweed_count")[0] == pytest.approx(50)


def test_several_kinds_of_weed_are_also_summed(treatments, table):
    record = Path("blobs.cfg").read_text()
    write("blobs.cfg", record.replace('"crops": null', '"crops": []'))
    row = treatments(table)[1]
    assert control(row, "all_weeds_count") == control(row) != control(row, "beet_count")
    assert row["note"] == "For beet count, beet cover: The control has no weeds."


@pytest.mark.slow
def test_the_figure_leads_the_page_and_names_stay_text(bindweed, table):
    name = "<b>$x^$ & 草"
    saved([row | {"treatment": name} if row["treatment"] == "10 g" else row for row in table])
    assert "50 (" in bindweed(*CALL, "--control", "untreated").stdout
    svg = ElementTree.parse("trial_treatments.svg")
    assert {name, "untreated", "Weed cover, %"} < {one.text for one in svg.iterfind(".//{*}text")}
    assert sum("#7fb2d6" in one.get("style", "") for one in svg.iterfind(".//{*}use")) == 2 * len(table)
    assert cv2.imread("trial_treatments.png").shape[1] > 2000
    page = Path("trial.html").read_text()
    sources = re.findall('src="(.+?)"', page)
    assert sources[0].startswith("data:image/svg+xml")
    assert sources[1:] == [f"trial_pictures/{plot}.jpg" for plot in (1, 4, 7, 10, 3, 6, 9, 12, 2, 5, 8, 11)]
    assert name not in page


def polygons(boxes, path="plots.gpkg", **columns):
    """Write boxes, given in a mosaic's pixels."""
    shapes = np.array([shapely.box(*(UTM[1] @ box[:2]), *(UTM[1] @ box[2:])) for box in boxes])
    arrays = {
        title: np.array(values, object if isinstance(values[0], str) else None) for title, values in columns.items()
    }
    write_features(Path(path), reproject_shape(shapes, UTM[0], WGS84), "Polygon", arrays)
    return path


def as_mosaic(table):
    """Lay the trial's photos side by side."""
    geotiff(np.hstack([cv2.imread(f"photos/{row['photo']}") for row in table])[..., ::-1])
    boxes = [(256 * number, 0, 256 * number + 256, 256) for number in range(len(table))]
    columns = {title: [row[title] for row in table] for title in ("plot", "block", "treatment")}
    polygons(boxes, fieldID=range(len(table)), **columns)


def on_mosaic(plots):
    return "count", "field.tif", "--model", blob_model(mm_per_pixel=2), "--plots", plots, "--out", "mosaic.csv"


@pytest.mark.slow
def test_a_mosaic_gives_the_same_tables_as_its_photos(bindweed, treatments, table):
    as_mosaic(table)
    from_photos = treatments(table, "--area", 0.512**2)
    from_mosaic = bindweed.json(*on_mosaic("plots.gpkg"), "--control", "untreated")["treatments"]
    for ours, theirs in zip(from_mosaic, from_photos, strict=True):
        assert ours == {
            title: pytest.approx(value, rel=0.005) if isinstance(value, float) else value
            for title, value in theirs.items()
        }


def test_a_plant_on_a_shared_edge_is_in_one_plot_and_unseen_ground_is_told(bindweed):
    image = ground(1024, 256, [(1, 1), (8, 2), (8, 5), (17, 1)])[..., ::-1].copy()
    image[:, 640:] = 0
    geotiff(image, nodata=0)
    boxes = [(0, 0, 268, 256), (268, 0, 512, 256), (512, 0, 768, 256), (768, 0, 1024, 256), (0, -256, 256, 0)]
    call = on_mosaic(polygons(boxes, PlotName=["A1", "A2", "A10", "B1", "B2"]))
    first, second, half, masked, outside = bindweed.json(*call, status=1)["plots"]
    assert first["weed_count"] + second["weed_count"] == 3
    assert first["area_m2"] == pytest.approx(268 * 256 * 0.002**2, rel=0.002)
    assert (half["plot"], half["weed_count"], round(half["seen_percent"])) == ("A10", None, 50)
    assert half["weed_per_m2"] == pytest.approx(1 / (128 * 256 * 0.002**2), rel=0.02)
    for plot in (masked, outside):
        assert (plot["seen_percent"], plot["weed_per_m2"], plot["plant_cover_percent"]) == (0, None, None)
    assert "partly seen" in Path("mosaic.html").read_text()


@pytest.mark.parametrize(
    ("boxes", "message"),
    [([(0, 0, 100, 100), (90, 0, 200, 100)], "feature 2 overlaps"), ([(900, 0, 1000, 100)], "No polygon")],
)
def test_bad_polygons_are_named(bindweed, boxes, message):
    geotiff(ground(256, 256, [])[..., ::-1])
    assert message in bindweed.error(*on_mosaic(polygons(boxes)))


@pytest.mark.slow
def test_the_manuals_commands_run(bindweed, table):
    page = (ROOT / "docs/trials.md").read_text()
    as_mosaic(table), Path("field.tif").rename("ortho.tif")
    cfg = blob_model("field/model/best.cfg")
    write(cfg, stamped(cfg.read_text(), 0.5, photo_size=(256, 256)))  # as from `label`, with no ground scale
    bindweed("export", "field/model/best.cfg", "-o", "field/model/best.onnx")
    header, *_ = re.search("```csv\n(.*?)```", page, re.DOTALL)[1].splitlines()
    saved([{title: (row | {"area_m2": 0.25})[title] for title in header.split(",")} for row in table])
    commands = [shlex.split(line)[1:] for line in re.findall("^bindweed .*", page, re.MULTILINE)]
    assert [call[0] for call in commands] == ["label", "count", "count"]
    bindweed(*commands[0], "--help")  # it waits for a person
    for call in commands[1:]:
        assert "50 (" in bindweed(*call).stdout
        assert all(Path(name).exists() for name in re.findall(r"`(trial\w*\.\w+)`", page))


@pytest.mark.slow
def test_the_benchmark_runs(shared):
    for photo in sorted((shared / "data/peanut/valid/images").iterdir())[:8]:
        for path in photo.parent.parent.glob(f"*/{photo.stem}.*"):
            write(Path("set", path.parent.name, path.name), path.read_bytes())
    write("set/obj.names", "peanut\nweed\n")
    call = [sys.executable, ROOT / "benchmarks/trial.py", "set", "beet", "out", "1"]
    printed = subprocess.run(call, capture_output=True, text=True, check=True).stdout
    assert re.search(r"dose 3 \|( [-\d.]+ \|){4}.*\n8 polygons", printed)
