import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from field_samples import (
    ORIGIN,
    UTM,
    WEEDS,
    assert_at_pixels,
    geojson,
    geotiff,
    ground,
    prescribe_call,
    survey_call,
    treated,
)
from pyproj import Geod, Transformer
from samples import ROOT, blob_model, mosaic_of, stamped, write

from bindweed_cli import Boxes, load
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.tiling import Tiling
from bindweed_cli.field.results import TileSurveyor
from bindweed_cli.model.suppression import best_class_only

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        UTM,
        ("EPSG:32723", Affine.translation(612345.678, 7654321.123) @ Affine.rotation(30) @ Affine.scale(0.002, -0.002)),
        ("EPSG:4326", Affine(2e-8, 0, 4.5, 0, -2e-8, 0.001)),
        ("EPSG:2263", Affine(0.005, 0, 1e6, 0, -0.005, 2e5)),
    ],
)
def test_plants_are_placed_within_two_pixels(bindweed, crs, transform):
    finest = {"EPSG:4326": 2.2115, "EPSG:2263": 1.524}.get(crs, 2)
    facts = bindweed.json(*survey_call(geotiff(ground(), crs, transform), "--cell", 0.5, mm_per_pixel=finest))
    assert facts["counts"] == {"beet": 0, "weed": 3}
    assert_at_pixels(WEEDS, crs, transform, 4 if crs == "EPSG:4326" else 2)
    corners = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *(transform @ np.array([(0, 0), (2400, 0), (2400, 800), (0, 800)]).T)
    )
    assert facts["seen_m2"] == pytest.approx(abs(Geod(ellps="WGS84").polygon_area_perimeter(*corners)[0]), rel=0.002)
    with rasterio.open("out/density.tif") as density:
        assert np.nansum(density.read(1)) * 0.5**2 == 3
    assert Path("out/report.html").read_text().count("data:image") > 3


def test_pixels_are_resampled_to_the_models_scale_or_refused(bindweed):
    geotiff(cv2.resize(ground(1200, 400, WEEDS[:2]), None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST))
    bindweed("survey", "field.tif", "--out", "out", "--model", blob_model(mm_per_pixel=6))
    assert_at_pixels(3 * WEEDS[:2], *UTM)
    assert "far too coarse" in bindweed.error(
        "survey", "field.tif", "--out", "coarse", "--model", blob_model(mm_per_pixel=0.4)
    )
    assert not Path("coarse").exists()


def test_a_killed_survey_carries_on_to_the_same_result(bindweed, monkeypatch):
    call = ("survey", geotiff(ground(9000, 800)), "--model", blob_model(mm_per_pixel=2))
    bindweed(*call, "--out", "whole")
    work, done = TileSurveyor.__call__, []

    def dies_at_the_fourth(self, task):
        if task.window[0] > 5000:
            raise KeyboardInterrupt
        return work(self, task)

    monkeypatch.setattr(TileSurveyor, "__call__", dies_at_the_fourth)
    bindweed(*call, "--out", "out", status=1)
    monkeypatch.setattr(TileSurveyor, "__call__", lambda self, task: done.append(task) or work(self, task))
    bindweed(*call, "--out", "out")
    assert len(done) == 2
    for name in ("plants.geojson", "seen.geojson", "density.tif"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory as Linux reports it")
def test_a_huge_sparse_mosaic_in_bounded_memory():
    with rasterio.open(
        "huge.tif", "w", "GTiff", 60_000, 60_000, 3, *UTM, "uint8", tiled=True, sparse_ok=True, bigtiff="yes"
    ) as file:
        file.write(ground(512, 512, [(100, 204)]).transpose(2, 0, 1), window=((51_200, 51_712), (55_040, 55_552)))
    code = "from bindweed_cli.commands.main import main; main(standalone_mode=False)"
    code += "; print(open('/proc/self/status').read())"
    printed = subprocess.run(
        [sys.executable, "-c", code, "survey", "huge.tif", "--out", "out", "--model", blob_model(mm_per_pixel=2)],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert int(printed.split("VmHWM:")[1].split()[0]) < 2**20
    assert_at_pixels([(55_140, 51_404)], *UTM, tolerance=4)


def test_real_plants_on_a_mosaic_are_where_the_detector_sees_them(bindweed, shared):
    image = mosaic_of(Reader().load([shared / "data/beet/valid"]), 2, 5)[0]
    transform = UTM[1] @ Affine.scale(1.3 / 2 * 0.99976)  # less UTM's own scale here
    bindweed(
        "survey",
        geotiff(image[..., ::-1], transform=transform),
        "--out",
        "out",
        "--model",
        "beet",
    )
    detector = load("beet")
    tiling = Tiling.over(image.shape[1::-1], 1, detector.record, max(detector.record.size) // 4)
    parts = [image[top:bottom, left:right] for left, top, right, bottom in tiling.windows]
    found = best_class_only(tiling.merge([detector.at_size(part.shape[1::-1])(part) for part in parts]))
    assert len(parts) > 1
    assert_at_pixels(found.cxcywh[:, :2] * image.shape[1::-1], UTM[0], transform)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lettuce.tif", "far too coarse"),
        ("rows-rgba.tif", "far too coarse"),
        ("DJI_0020.JPG", "far too coarse"),
        ("IMG_0506.jpg", "height"),
    ],
)
def test_real_field_files_are_read_but_do_not_suit_the_bundled_model(bindweed, shared, name, message):
    path = shared / "field" / name
    assert message in bindweed.error("survey", path, "--out", "out", "--model", "beet")


def test_a_model_is_required_and_the_advice_to_check_one_works(bindweed, scenes):
    message = " ".join(bindweed("survey", geotiff(ground(64, 64, [])), "--out", "out", status=2).stderr.split())
    advice = message.split("`")[1].replace("LABELLED_PHOTOS", shlex.quote(str(scenes))).replace("MODEL", "beet")
    assert "weed" in bindweed(*shlex.split(advice)[1:]).stdout


def test_there_is_no_survey_without_a_scale_or_with_a_blind_model(bindweed, shared):
    lettuce = shared / "field/lettuce.tif"
    assert "Give --mm-per-pixel" in bindweed.error(*survey_call(lettuce, mm_per_pixel=None))
    assert "100% of the clear vegetation is unexplained" in bindweed.error(*survey_call(lettuce, mm_per_pixel=10))
    pale = shared / "field/rows-rgba.tif"
    assert re.search(r"(9\d|100)% of the clear vegetation", bindweed.error(*survey_call(pale, mm_per_pixel=22)))
    assert not Path("out/survey.json").exists()


MISSED = (70, 140, 50)  # clearly green, but nothing to the blob model


def test_vegetation_that_no_box_explains_is_treated_and_never_called_clean(bindweed):
    rgb = ground(weeds=[(x, 52) for x in range(52, 600, 40)])
    rgb[500:520, 1190:1220] = MISSED  # on the seam between two windows
    geotiff(rgb, "EPSG:32631", Affine(0.002, 0, ORIGIN[0], 0, -0.002, ORIGIN[1]))
    facts = bindweed.json(*survey_call("field.tif", "--cell", 0.2, out="survey"))
    assert facts["unexplained_m2"] == pytest.approx(0.04 * 0.06, rel=0.25)
    with rasterio.open("survey/density.tif") as density:
        assert np.isnan(density.read(1)[5, 12])
        assert density.read(1)[5, 20] == 0
    bindweed(*prescribe_call("--buffer", 0.05, boundary="survey/seen.geojson"))
    assert treated().contains(shapely.box(2.38, -1.04, 2.44, -1))
    assert not treated().intersects(shapely.box(2.6, -1.6, 4.8, 0))
    for page in ("survey", "map"):
        text = Path(page, "report.html").read_text()
        assert all(part in text for part in ("The field from above", "Called weed", "<h2>Unexplained vegetation"))
        assert {source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', text)} == {"data:image"}


def test_a_verge_outside_the_boundary_is_not_held_against_the_model(bindweed):
    rgb = ground(2400, 400, [(100, 204), (1100, 52), (2004, 52)])
    rgb[100:, 900:] = MISSED
    geotiff(rgb, "EPSG:32631", Affine(0.002, 0, ORIGIN[0], 0, -0.002, ORIGIN[1]))
    assert "--boundary" in bindweed.error(*survey_call("field.tif"))
    facts = bindweed.json(*survey_call("field.tif", "--boundary", geojson("f.json", (shapely.box(-1, -1, 1.7, 1), {}))))
    assert (facts["counts"]["weed"], facts["unexplained_m2"]) == (1, 0)
    assert facts["seen_m2"] == pytest.approx(1.7 * 0.8, rel=0.002)


def test_only_pictures_that_could_show_a_plant_are_clean_ground(bindweed):
    noise, soil = np.random.default_rng(0).integers(1, 9, (200, 200, 3), np.uint8), ground(200, 200, [])
    for blind in (noise, noise * 6, soil // 30, soil[..., [0, 0, 0]], soil[..., ::-1]):
        assert "shows no ground" in bindweed.error(*survey_call(geotiff(blind)))
    assert bindweed.json(*survey_call(geotiff(soil)))["seen_m2"] == pytest.approx(0.16, rel=0.01)


def test_the_blind_part_of_a_mosaic_is_not_seen_and_so_treated(bindweed):
    rgb = ground(2000, 500, WEEDS[:1])
    rgb[:, 1500:] = np.random.default_rng(0).integers(1, 60, (500, 500, 3))
    geotiff(rgb, "EPSG:32631", Affine(0.002, 0, ORIGIN[0], 0, -0.002, ORIGIN[1]))
    assert bindweed.json(*survey_call("field.tif", out="survey"))["seen_m2"] == pytest.approx(3, rel=0.01)
    field = geojson("field.geojson", (shapely.box(0, -1, 4, 0), {}))
    assert "field.tif shows only noise" in bindweed(*prescribe_call("--buffer", 0, boundary=field)).stderr
    assert treated().contains(shapely.box(3.01, -0.99, 3.99, -0.01))


def test_a_tinted_mosaic_is_not_seen(bindweed, shared):
    assert "shows no ground" in bindweed.error(*survey_call(shared / "faults/blind-photos/tinted.tif"))


def test_the_crop_is_asked_for_and_never_counted_as_weeds(bindweed):
    call = survey_call(geotiff(ground(600, 400, WEEDS[:1])))
    write("blobs.names", "bindweed\nsugar beet\n")
    assert "--crop" in bindweed.error(*call)
    for crop, weed, count in (("sugar beet", "bindweed", 0), ("bindweed", "sugar beet", 1)):
        assert bindweed.json(*call, "--crop", crop)["weeds"] == [weed]
        with rasterio.open("out/density.tif") as density:
            assert np.nansum(density.read(1)) == count


def test_the_ground_scale_is_that_of_the_training_photos(bindweed):
    """Photos of 1024 px at 0.5 mm are 2 mm a pixel to a network of 256."""
    call = "survey", geotiff(ground(1200, 400, WEEDS[:2])), "--out", "out", "--model", blob_model()
    assert "that is 256" in bindweed.error(*call, "--mm-per-pixel", 2)
    for options in (("--mm-per-pixel", 0.5, "--photo-side", 1024), ("--mm-per-pixel", 2, "--photo-side", 256)):
        bindweed(*call, *options)
        assert_at_pixels(WEEDS[:2], *UTM)
    write("blobs.cfg", stamped(Path("blobs.cfg").read_text(), 0.5, photo_size=(1024, 768)))
    assert "2 mm a pixel to the network" in bindweed(*call, "--mm-per-pixel", 0.5).stderr
    assert_at_pixels(WEEDS[:2], *UTM)


def test_a_plant_deleted_in_a_gis_leaves_the_prescriptions_page(bindweed):
    bindweed(*survey_call(geotiff(ground(1200, 400, WEEDS[:2])), out="survey"))
    document = json.loads(Path("survey/plants.geojson").read_text())
    for left in (2, 1, 0):
        write("survey/plants.geojson", json.dumps(document | {"features": document["features"][:left]}))
        bindweed(*prescribe_call(boundary="survey/seen.geojson"))
        assert Path("map/report.html").read_text().count('alt="Called weed"') == left


def test_the_manuals_python_calls_work():
    geotiff(ground(600, 400, WEEDS[:1]), "EPSG:32631", Affine(0.002, 0, ORIGIN[0], 0, -0.002, ORIGIN[1]))
    geojson("field.geojson", (shapely.box(0, -0.8, 1.2, 0), {}))
    code, names = (ROOT / "docs/maps.md").read_text().split("```python")[1].split("```")[0], {}
    exec(code.replace('"model"', repr(str(blob_model(mm_per_pixel=2)))), names)
    assert names["figures"]["weeds"] == 1


def test_a_real_false_colour_photo_is_not_clean_ground(bindweed, shared):
    call = survey_call(shared / "field/IMG_0506.jpg", "--height", 40, "--heading", 0, mm_per_pixel=80)
    assert "shows no ground" in bindweed.error(*call)


def test_a_plant_scored_as_two_classes_is_listed_once(bindweed, monkeypatch):
    detect = Detector.__call__

    def in_two_minds(self, *arguments):
        boxes = detect(self, *arguments)
        return Boxes.merge([boxes, Boxes(boxes.xyxy, boxes.classes * 0, boxes.scores - 0.1)])

    monkeypatch.setattr(Detector, "__call__", in_two_minds)
    assert bindweed.json(*survey_call(geotiff(ground(weeds=[(100, 204), (1204, 52)]))))["counts"] == {
        "beet": 0,
        "weed": 2,
    }


def test_overlapping_mosaics_list_a_plant_once(bindweed):
    rgb = ground(1200, 400, [(100, 204), (604, 52), (644, 52), (1100, 300)])
    east = geotiff(rgb[:, 400:], transform=UTM[1] @ Affine.translation(430, 0), path="east.tif")
    assert bindweed.json(*survey_call(geotiff(rgb[:, :800]), east))["counts"]["weed"] == 4


def test_class_names_stay_text_on_the_pages(bindweed):
    call = survey_call(geotiff(ground(256, 256, [(100, 204)])), out="survey")
    write("blobs.names", "weed\n<script>\n")
    bindweed(*call)
    bindweed(*prescribe_call(boundary="survey/seen.geojson"))
    for page in ("survey", "map"):
        text = Path(page, "report.html").read_text()
        assert "Called &lt;script&gt;" in text
        assert "<script>" not in text


@pytest.mark.parametrize("level", [4, 14, 252])
@pytest.mark.parametrize("strip", [(1003, 0, 1043, 800), (300, 401, 2400, 461), (1900, 500, 1950, 550)])
def test_a_narrow_dark_or_glaring_strip_is_not_seen(bindweed, strip, level):
    rgb, (left, top, right, bottom) = ground(weeds=WEEDS[:1]), strip
    part = rgb[top:bottom, left:right]
    part[:] = np.random.default_rng(0).normal(level, 6, part.shape).clip(0, 255)
    geotiff(rgb, "EPSG:32631", Affine(0.002, 0, ORIGIN[0], 0, -0.002, ORIGIN[1]))
    facts = bindweed.json(*survey_call("field.tif", out="survey"))
    assert facts["seen_m2"] > 0.9 * 4.8 * 1.6
    assert "too dark or overexposed" in facts["doubts"][0]
    bindweed(*prescribe_call("--buffer", 0, boundary=geojson("field.geojson", (shapely.box(0, -1.6, 4.8, 0), {}))))
    assert treated().contains(shapely.box(*np.multiply(strip, (0.002, -0.002) * 2)).buffer(-0.002))
