import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import rasterio
from affine import Affine
from pyproj import Geod, Transformer
from samples import blob_model, mosaic_of

from bindweed_cli import TiledDetector, load
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.field.surveying import WindowWork

UTM = "EPSG:32631", Affine(0.002, 0, 612345.678, 0, -0.002, 5654321.123)
WEEDS = np.array([(100, 204), (1004, 52), (2300, 700)])


def ground(width=2400, height=800, weeds=WEEDS):
    rgb = np.full((height, width, 3), (120, 100, 80), np.uint8)
    for x, y in weeds:
        rgb[y - 4 : y + 4, x - 4 : x + 4] = (0, 255, 0)
    return rgb


def geotiff(pixels, crs=UTM[0], transform=UTM[1], path="field.tif", **options):
    with rasterio.open(
        path, "w", "GTiff", *pixels.shape[1::-1], pixels.shape[2], crs, transform, pixels.dtype, **options
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def plants(folder="out"):
    return np.reshape(
        [one["geometry"]["coordinates"] for one in json.loads(Path(folder, "plants.geojson").read_text())["features"]],
        (-1, 2),
    )


def assert_at_pixels(pixels, crs, transform, tolerance=2):
    found = np.column_stack(~transform @ Transformer.from_crs(4326, crs, always_xy=True).transform(*plants().T))
    assert len(found) == len(pixels)
    assert np.abs(found[:, None] - pixels).max(axis=2).min(axis=0).max() <= tolerance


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
    facts = bindweed.json(
        "survey", geotiff(ground(), crs, transform), "--out", "out", "--model", blob_model(), "--cell", 0.5
    )
    assert facts["counts"] == {"beet": 0, "weed": 3}
    assert_at_pixels(WEEDS, crs, transform, 4 if crs == "EPSG:4326" else 2)
    corners = Transformer.from_crs(crs, 4326, always_xy=True).transform(
        *(transform @ np.array([(0, 0), (2400, 0), (2400, 800), (0, 800)]).T)
    )
    assert facts["seen_m2"] == pytest.approx(abs(Geod(ellps="WGS84").polygon_area_perimeter(*corners)[0]), rel=0.002)
    with rasterio.open("out/density.tif") as density:
        assert np.nansum(density.read(1)) * 0.5**2 == 3
    assert Path("out/report.html").read_text().count("data:image") > 3


@pytest.mark.parametrize("form", ["alpha", "nodata", "black", "white", "16 bits", "12 bits"])
def test_masked_ground_is_not_seen_and_deep_pixels_are_scaled(bindweed, form):
    rgb, options = ground(), {}
    if form == "alpha":
        rgb, options = (
            np.dstack([rgb, np.tile(np.uint8(255) * (np.arange(2400) < 1200), (800, 1))]),
            {"photometric": "RGB", "alpha": "YES"},
        )
    else:
        rgb[:, 1200:], options = {"white": 255, "nodata": 7}.get(form, 0), {"nodata": 7} if form == "nodata" else {}
        rgb = rgb.astype(np.uint16) * {"16 bits": 257, "12 bits": 16}[form] if "bits" in form else rgb
        rgb[:100, 600:700] = rgb.max() * np.array([1, 0.9, 0.9])  # a bright stone
    facts = bindweed.json("survey", geotiff(rgb, **options), "--out", "out", "--model", blob_model())
    assert_at_pixels(WEEDS[:2], *UTM)
    assert 0.98 < facts["seen_m2"] / (2.4 * 1.6) < 1.002


def test_pixels_are_resampled_to_the_models_scale_or_refused(bindweed):
    geotiff(cv2.resize(ground(1200, 400, WEEDS[:2]), None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST))
    bindweed("survey", "field.tif", "--out", "out", "--model", blob_model(mm_per_pixel=6))
    assert_at_pixels(3 * WEEDS[:2], *UTM)
    assert "far too coarse" in bindweed.error(
        "survey", "field.tif", "--out", "coarse", "--model", blob_model(mm_per_pixel=0.4)
    )
    assert not Path("coarse").exists()


def test_a_killed_survey_carries_on_to_the_same_result(bindweed, monkeypatch):
    call = ("survey", geotiff(ground(9000, 800)), "--model", blob_model())
    bindweed(*call, "--out", "whole")
    work, done = WindowWork.__call__, []

    def dies_at_the_fourth(self, job):
        if job.window[0] > 5000:
            raise KeyboardInterrupt
        return work(self, job)

    monkeypatch.setattr(WindowWork, "__call__", dies_at_the_fourth)
    bindweed(*call, "--out", "out", status=1)
    monkeypatch.setattr(WindowWork, "__call__", lambda self, job: done.append(job) or work(self, job))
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
        [sys.executable, "-c", code, "survey", "huge.tif", "--out", "out", "--model", blob_model()],
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert int(printed.split("VmHWM:")[1].split()[0]) < 2**20
    assert_at_pixels([(55_140, 51_404)], *UTM, tolerance=4)


def test_real_plants_on_a_mosaic_are_where_the_detector_sees_them(bindweed, shared):
    image = mosaic_of(Reader().load([shared / "data/beet/valid"]), 2, 5)[0]
    transform = UTM[1] @ Affine.scale(1.3 / 2 * 0.99976)  # less UTM's own scale here
    bindweed("survey", geotiff(image[..., ::-1], transform=transform), "--out", "out")
    assert_at_pixels(TiledDetector(load(), 512)(image).cxcywh[:, :2] * image.shape[1::-1], UTM[0], transform)


def drone_photo(
    path, xmp='drone-dji:RelativeAltitude="+2.0" drone-dji:GimbalYawDegree="+90" drone-dji:GimbalPitchDegree="-90"'
):
    exif = PIL.Image.Exif()
    exif.get_ifd(0x8825).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (70.0, 45.0, 0.0)})
    exif.get_ifd(0x8769)[0xA405] = 36  # on a 3:2 picture, the width then equals the height above ground
    PIL.Image.fromarray(ground(1200, 800, [(900, 100)])).save(
        path, exif=exif, xmp=xmp.encode(), quality=100, subsampling=0
    )
    return path


def test_a_drone_photo_is_placed_by_its_height_lens_and_heading(bindweed):
    bindweed("survey", drone_photo("a.jpg"), drone_photo("again.jpg"), "--out", "out", "--model", blob_model())
    ((longitude, latitude),) = plants()
    bearing, _, metres = Geod(ellps="WGS84").inv(-70.75, -33.5, longitude, latitude)
    assert (bearing, metres) == pytest.approx((135, 0.5 * 2**0.5), rel=0.005)


@pytest.mark.parametrize(
    ("xmp", "message"),
    [
        ("", "Give --height"),
        ('RelativeAltitude="2"', "Give --heading"),
        ('RelativeAltitude="2" GimbalPitchDegree="-45"', "45 degrees away"),
    ],
)
def test_a_photo_that_cannot_be_placed_is_refused(bindweed, xmp, message):
    assert message in bindweed.error("survey", drone_photo("a.jpg", xmp), "--out", "out")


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
    assert message in bindweed.error("survey", path, "--out", "out")
    assert (
        bindweed.json("survey", path, "--out", "out", "--model", blob_model(), "--height", 40, "--heading", 0)[
            "seen_m2"
        ]
        > 5
    )
