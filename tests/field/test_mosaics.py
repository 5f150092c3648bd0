from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import rasterio
from draw_scenes import draw_scene
from field_samples import UTM, WEEDS, assert_at_pixels, geotiff, ground, plants, survey_call

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.mosaics import has_jpeg_tiles, open_mosaic

pytestmark = pytest.mark.slow

SCENE = draw_scene(np.random.default_rng(1), 256, 192)[0][..., ::-1]
WHOLE = (0, 0, 320, 192), (320, 192)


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
    facts = bindweed.json(*survey_call(geotiff(rgb, **options)))
    assert_at_pixels(WEEDS[:2], *UTM)
    assert 0.98 < facts["seen_m2"] / (2.4 * 1.6) < 1.002


@pytest.mark.parametrize("seed", range(60))
def test_any_order_depth_and_filler_gives_the_same_pixels_or_a_refusal(seed):
    rng = np.random.default_rng(seed)
    bits, naming = rng.choice([8, 10, 12, 14, 16]), ("words", "nanometres", "nothing")[seed % 3]
    kind = np.uint8 if bits == 8 and seed % 2 else np.uint16
    values = np.dstack([SCENE, SCENE[..., ::-1]])[..., : rng.choice([3, 5])].astype(kind) << kind(bits - 8)
    top = rng.choice([2**bits - 1, np.iinfo(kind).max])
    filler = [(0,) * 5, (top,) * 5, (2 ** (bits - 1),) * 5, (top, 0, top, 0, 0)][rng.integers(4)]
    values = np.hstack([values, np.full((192, 64, values.shape[2]), filler[: values.shape[2]], kind)])
    order = rng.permutation(values.shape[2])
    names = {
        "words": ["Red", "band_green", "BLUE", "Red edge", "NIR"],
        "nanometres": ["668 nm", "560nm", "475.5 nm", "717 nm", "842 nm"],
        "nothing": [""] * 5,
    }[naming]
    options = {"photometric": "MINISBLACK"} if naming == "nothing" else {}
    geotiff(values[..., order], descriptions=[names[one] for one in order], **options)
    if naming == "nothing" and order.tolist() != [0, 1, 2]:
        with pytest.raises(BindweedError, match="--bands"):
            open_mosaic("field.tif")
        mosaic = open_mosaic("field.tif", tuple((np.argsort(order)[:3] + 1).tolist()))
    else:
        mosaic = open_mosaic("field.tif")
    pixels, has_data = mosaic.read(*WHOLE)
    assert (has_data == (np.arange(320) < 256)).all()
    assert (pixels[:, :256, ::-1] == SCENE).all()
    assert (pixels[:, 256:] == 128).all()


def test_three_unnamed_bands_pass_only_in_the_order_that_their_colours_bear_out():
    def passes(order):
        try:
            return bool(open_mosaic(geotiff(SCENE[..., order], photometric="MINISBLACK")))
        except BindweedError:
            return False

    assert list(filter(passes, permutations(range(3)))) == [(0, 1, 2)]


@pytest.mark.parametrize("names", [("Green", "Red", "NIR"), ("Red edge", "Green", "Blue"), ("Blue", "", "")])
def test_a_missing_band_is_refused_whatever_the_tags_say(names):
    with pytest.raises(BindweedError, match=names[0]):
        open_mosaic(geotiff(SCENE, descriptions=names))


def test_bands_can_be_given_by_number(bindweed):
    geotiff(ground(256, 256, WEEDS[:1])[..., [1, 2, 0]])
    bindweed(*survey_call("field.tif", "--bands", "3,1,2"))
    assert_at_pixels(WEEDS[:1], *UTM)
    assert "no band 4" in bindweed.error(*survey_call("field.tif", "--bands", "4,1,2"))
    assert "such as 3,2,1" in bindweed(*survey_call("field.tif", "--bands", "1,1,2"), status=2).stderr


def test_five_described_bands_of_a_real_field_give_the_plants_of_its_rgb(bindweed, shared):
    for name in ("rgb", "bgr"):
        bindweed("survey", shared / f"faults/band-order/{name}.tif", "--model", "beet", "--out", name)
    assert len(plants("rgb"))
    assert (plants("rgb") == plants("bgr")).all()


@pytest.mark.parametrize("compress", ["deflate", "lzw"])
def test_a_tall_mosaic_in_one_strip_is_read_to_its_end(bindweed, compress):
    weeds = np.array([(100, y) for y in (100, 2604, 5004)])
    bindweed(*survey_call(geotiff(ground(256, 5120, weeds), compress=compress, blockysize=5120)))
    assert_at_pixels(weeds, *UTM)


JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True, "blockxsize": 64, "blockysize": 48}


@pytest.mark.parametrize("tables", [0, 1, 3])
@pytest.mark.parametrize("window", [(0, 0, 250, 190), (70, 50, 129, 97), (249, 189, 250, 190)])
def test_jpeg_tiles_are_decoded_as_gdal_does(window, tables):
    left, top, right, bottom = window
    with rasterio.open(geotiff(SCENE[:190, :250], jpegtablesmode=tables, **JPEG)) as file:
        assert has_jpeg_tiles(file)
        expected = file.read((3, 2, 1)).transpose(1, 2, 0)[top:bottom, left:right]
    pixels, _ = open_mosaic("field.tif").read(window, (right - left, bottom - top))
    assert np.abs(pixels - expected.astype(int)).mean() < 1.5  # the two spread colour over pixels differently


@pytest.mark.parametrize("options", [JPEG, {"compress": "deflate", "tiled": True}])
def test_a_mosaic_that_is_cut_short_is_refused(bindweed, options):
    path = Path(geotiff(SCENE, **options))
    path.write_bytes(path.read_bytes()[:-300])
    assert "cut short" in bindweed.error(*survey_call(path))
