import math
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from draw_scenes import draw_scene
from field_samples import ground, plants, prescribe_call, survey_call
from PIL.ExifTags import Base
from pyproj import Geod

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.drone_photos import open_photo

GEOD = Geod(ellps="WGS84")
LONGITUDE, LATITUDE = -70.75, -33.5
SENSOR = {Base.FocalLength: 9.0, Base.FocalPlaneResolutionUnit: 4}  # 9 mm wide, like the lens's length


def drone_photo(path="a.jpg", rgb=None, east_m=0, camera=(), orientation=1, **dji):
    """Write a photo whose width equals its height above the ground. None leaves a tag out."""
    longitude = GEOD.fwd(LONGITUDE, LATITUDE, 90, east_m)[0]
    exif = PIL.Image.Exif()
    exif[Base.Orientation] = orientation
    exif.get_ifd(0x8825).update(
        {1: "S", 2: (33.0, 30.0, 0.0), 3: "W", 4: (70.0, 44.0, (-longitude - 70) * 3600 - 2640)}
    )
    exif.get_ifd(0x8769).update({Base.FocalLengthIn35mmFilm: 36, **dict(camera)})
    dji = {"RelativeAltitude": 2, "GimbalYawDegree": 90, "GimbalPitchDegree": -90, "GimbalRollDegree": 0} | dji
    xmp = " ".join(f'drone-dji:{name}="{value:+.2f}"' for name, value in dji.items() if value is not None)
    rgb = ground(120, 80, []) if rgb is None else rgb
    PIL.Image.fromarray(rgb).save(path, exif=exif, xmp=xmp.encode(), quality=100, subsampling=0)
    return str(path)


def bearing_and_distance(longitude, latitude):
    bearing, _, metres = GEOD.inv(LONGITUDE, LATITUDE, longitude, latitude)
    return bearing % 360, metres


def placed(path, pixel=(90, 10), height=None, heading=None):
    return bearing_and_distance(*open_photo(path, height, heading).locate(np.array([pixel]))[0])


def test_a_drone_photo_is_placed_by_its_height_lens_and_heading(bindweed):
    rgb = ground(1200, 800, [(900, 100)])
    bindweed(*survey_call(drone_photo("a.jpg", rgb), drone_photo("again.jpg", rgb), mm_per_pixel=1.667))
    (plant,) = plants()
    assert bearing_and_distance(*plant) == pytest.approx((135, 0.5 * 2**0.5), rel=0.005)


@pytest.mark.parametrize(
    "tags",
    [
        {"GimbalYawDegree": -90, "GimbalRollDegree": 180},
        {"GimbalYawDegree": -90, "GimbalRollDegree": -180},
        {"GimbalYawDegree": 60, "GimbalRollDegree": 30},
        {"GimbalYawDegree": 0, "GimbalPitchDegree": 0, "FlightYawDegree": 90},
        {"FlightYawDegree": 10, "GimbalRollDegree": None},
        {
            "camera": {
                Base.ExifImageWidth: 1200,
                Base.ExifImageHeight: 800,
                Base.FocalPlaneXResolution: 1200 / 9,
                **SENSOR,
            }
        },
        {"camera": {Base.FocalLengthIn35mmFilm: 0, Base.FocalPlaneXResolution: 120 / 9, **SENSOR}},
    ],
)
def test_other_ways_to_write_one_view_give_the_same_place(tags):
    assert placed(drone_photo(**tags)) == pytest.approx((135, 0.5 * 2**0.5), rel=0.001)


def test_given_values_replace_the_tags():
    photo = drone_photo(GimbalRollDegree=180)
    assert placed(photo, height=4, heading=0) == pytest.approx((45, 2**0.5), rel=0.001)


@pytest.mark.parametrize(("pitch", "roll"), [(-81, 0), (-81, 180)])
def test_a_small_tilt_moves_the_ground_that_is_seen(pitch, roll):
    photo = drone_photo(RelativeAltitude=40, GimbalPitchDegree=pitch, GimbalRollDegree=roll)
    assert placed(photo, (60, 40)) == pytest.approx((90, 40 * math.tan(math.radians(9))))
    farthest = 40 * math.tan(math.radians(9) + math.atan(40 / 120))
    assert placed(photo, (60, 80 if roll else 0)) == pytest.approx((90, farthest))


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ({"RelativeAltitude": None}, "Give --height.$"),
        ({"GimbalYawDegree": None}, "Give --heading.$"),
        ({"RelativeAltitude": -1, "GimbalYawDegree": 0, "GimbalPitchDegree": 0}, "Give --height and --heading"),
        ({"RelativeAltitude": None, "camera": {Base.FocalLengthIn35mmFilm: 0}}, "not record its field of view"),
        ({"GimbalPitchDegree": -45}, "45 degrees away"),
        ({"GimbalPitchDegree": 0}, "90 degrees away"),
        ({"orientation": 3}, "is turned"),
        ({"camera": {Base.DigitalZoomRatio: 2.0}}, "digital zoom"),
        ({"camera": {Base.ExifImageWidth: 120, Base.ExifImageHeight: 90}}, "cropped"),
        ({"camera": {Base.FocalPlaneXResolution: 240 / 9, **SENSOR}}, "contradict each other"),
        ({"camera": {Base.FocalLengthIn35mmFilm: 0, Base.FocalPlaneXResolution: 60.0, **SENSOR}}, "contradict"),
    ],
)
def test_a_photo_that_cannot_be_placed_is_refused_with_the_cause(tags, message):
    with pytest.raises(BindweedError, match=message):
        open_photo(drone_photo(**tags), None, None)


def test_a_surveys_doubts_reach_the_prescription(bindweed):
    zeros = {"GimbalYawDegree": 0, "GimbalPitchDegree": 0, "FlightYawDegree": 75}
    photos = [drone_photo(name, ground(600, 400, []), **zeros) for name in ("a.jpg", "b.jpg")]
    surveyed = bindweed(*survey_call(*photos, mm_per_pixel=3.3, out="survey"))
    prescribed = bindweed(*prescribe_call(boundary="survey/seen.geojson"))
    pages = [Path(folder, "report.html").read_text() for folder in ("survey", "map")]
    for text in (surveyed.stderr, prescribed.stderr, *pages):
        assert text.count("all zero in 2 photos") == text.count("Nothing there is clearly green") == 1


def test_real_cameras_tags(shared):
    assert open_photo(str(shared / "field/DJI_0020.JPG"), None, None).mm_per_pixel == pytest.approx(17.35, abs=0.01)
    assert open_photo(str(shared / "field/IMG_0506.jpg"), 40, 0).mm_per_pixel == pytest.approx(16.01, abs=0.01)


@pytest.mark.parametrize("is_textured", [True, False])
def test_plants_in_overlapping_photos_are_listed_once_despite_gps_error(bindweed, is_textured):
    """On bare texture the weeds stand in rows, with a gap that is less than the error."""
    if is_textured:
        rgb = draw_scene(np.random.default_rng(0), 1080, 400, [])[0][..., ::-1].copy()
        weeds = [(x, y) for x in range(20, 1080, 64) for y in (100, 300)]
    else:
        weeds = [(100, 100), (420, 300), (700, 52), (1004, 204)]

    def view(left):
        """Without texture to go by, each photo has soil of its own."""
        own = rgb if is_textured else ground(1080, 400, [], seed=left)
        for x, y in weeds:
            own[y - 4 : y + 4, x - 4 : x + 4] = (0, 255, 0)
        return own[:, left : left + 600]

    photos = [
        drone_photo(f"{left}.jpg", view(left), left / 200 + error, RelativeAltitude=3, GimbalYawDegree=yaw)
        for left, error, yaw in ((0, 0, 0), (240, 0.45, 4), (480, -0.1, -2))
    ]
    assert bindweed.json(*survey_call(*photos, mm_per_pixel=5))["counts"]["weed"] == len(weeds)


def test_reported_gimbal_tags(shared):
    names = "gimbal-roll-180/plain.jpg", "gimbal-roll-180/flipped.jpg", "gimbal-all-zero/a.jpg"
    tops = [open_photo(str(shared / "faults" / name), None, None).locate(np.array([(192, 0)]))[0] for name in names]
    assert [GEOD.inv(5, 52, *top)[0] for top in tops] == pytest.approx([30, 30, 75], abs=0.01)
