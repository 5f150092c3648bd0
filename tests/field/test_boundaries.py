import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from field_samples import (
    ORIGIN,
    geojson,
    grid_cells,
    in_degrees,
    isoxml_line,
    isoxml_point,
    kml_text,
    prescribe_call,
    shapefile,
)
from samples import write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.boundaries import read_field

FIELD, POND, DITCH = shapely.box(0, 0, 40, 20), shapely.box(10, 5, 15, 9), shapely.box(12, -5, 13, 25)
ISLAND, NEIGHBOUR = shapely.box(11, 6, 12, 7), shapely.box(39.5, 0, 60, 20)


def allowed_m2(boundary, *exclusions):
    """In the plane of the samples, which is UTM's and so 0.04% short."""
    field = read_field(Path(boundary), [Path(one) for one in exclusions], in_degrees(FIELD))
    return pytest.approx(field.allowed.area * 0.9996**2, abs=0.3)


def features(path, *shapes):
    return geojson(path, *((shape, {}) for shape in shapes))


def kml(path, **folders):
    return write(path, kml_text(**folders))


@pytest.mark.parametrize(
    ("shapes", "area"),
    [
        ([FIELD, POND], 780),
        ([POND, FIELD, ISLAND, POND], 780),
        ([shapely.MultiPolygon([FIELD, POND])], 780),
        ([FIELD.difference(POND), ISLAND], 780),
        ([FIELD.difference(POND), POND], 780),
        ([FIELD.difference(ISLAND), FIELD], 799),
        ([FIELD, FIELD], 800),
        ([shapely.MultiPolygon([FIELD, NEIGHBOUR])], 800),
        ([FIELD, shapely.box(20, 0, 50, 20)], 1000),
    ],
)
def test_a_polygon_inside_the_field_is_a_hole_and_one_beside_it_is_field_if_it_was_seen(shapes, area):
    assert allowed_m2(features("field.geojson", *shapes)) == area


@pytest.mark.parametrize("second", [shapely.box(2, 2, 38, 18), shapely.box(38, 5, 43, 9)])
def test_a_polygon_that_may_be_either_is_named(second):
    with pytest.raises(BindweedError, match="feature 2 has a polygon that overlaps"):
        allowed_m2(features("field.geojson", FIELD, second))


def test_kml_folders():
    line = shapely.LineString([(0, 0), (9, 9)])
    field = kml("field.kml", Empty=[], Home=[FIELD], Next=[NEIGHBOUR])
    assert allowed_m2(field, kml("ex.kml", Empty=[], Ponds=[POND], Ditches=[DITCH])) == 800 - 20 - 20 + 4
    with pytest.raises(BindweedError, match="layer Ditches: feature 1 holds a point or a line"):
        allowed_m2(field, kml("ex.kml", Ponds=[POND], Ditches=[line]))
    with pytest.raises(BindweedError, match="layer Ditches: feature 1 holds a point or a line"):
        allowed_m2(kml("field.kml", Home=[FIELD], Ditches=[line]))
    with pytest.raises(BindweedError, match=r"layer North, .*layer South"):
        allowed_m2(kml("two.kml", North=[FIELD], South=[shapely.box(20, 0, 50, 20)]))


RING = shapely.get_coordinates(in_degrees(DITCH)).tolist()
TEXT, SWAPPED = [list(map(str, corner)) for corner in RING], [corner[::-1] for corner in RING]


@pytest.mark.parametrize(
    "odd",
    [
        None,
        {"type": "Polygon", "coordinates": []},
        {"type": "Polygon", "coordinates": RING},
        {"type": "Polygon", "coordinates": [TEXT]},
        {"type": "Polygon", "coordinates": [SWAPPED]},
        {"type": "Polygon", "coordinates": [[[-x, y] for x, y in RING]]},
        {"type": "Polygon", "coordinates": [[*RING[:2], [0, 0], *RING[3:]]]},
        {"type": "Polygon", "coordinates": [[[x * 1e5, y * 1e5] for x, y in RING]]},
        {"type": "Polygon", "coordinates": [RING[:2]]},
        {"type": "MultiPolygon", "coordinates": [[RING], [TEXT]]},
        {"type": "MultiPolygon", "coordinates": [[RING], RING]},
        {"type": "MultiPolygon", "coordinates": [[RING], [SWAPPED]]},
        {
            "type": "GeometryCollection",
            "geometries": [{"type": "Polygon", "coordinates": [RING]}, {"type": "Point", "coordinates": RING[0]}],
        },
        "no feature",
    ],
)
def test_an_odd_exclusion_beside_a_good_one_is_named(odd):
    document = json.loads(features("ex.geojson", POND).read_text())
    feature = {"type": "Feature", "properties": {}, "geometry": odd}
    document["features"].append({"type": "Polygon", "coordinates": [RING]} if odd == "no feature" else feature)
    with pytest.raises(BindweedError, match=r"ex\.geojson: (feature 2|only 1 of 2)"):
        allowed_m2(features("field.geojson", FIELD), write("ex.geojson", json.dumps(document)))


def task_data(folder):
    home = f'<PLN A="1">{isoxml_line(1, FIELD)}{isoxml_line(2, POND)}</PLN><PLN A="3">{isoxml_line(1, DITCH)}</PLN>'
    home += f'<PLN A="10">{isoxml_line(1, FIELD.buffer(-3))}</PLN>'
    write(f"{folder}/pfd00001.xml", f'<XFC><PFD A="PFD2" C="Home">{home}</PFD></XFC>')
    other = f'<PFD A="PFD1" C="Next"><PLN A="1">{isoxml_line(1, NEIGHBOUR)}</PLN></PFD>'
    write(f"{folder}/TASKDATA.XML", f'<ISO11783_TaskData>{other}<XFR A="PFD00001" B="1"/></ISO11783_TaskData>')


@pytest.mark.parametrize("path", ["stick", "stick/TASKDATA", "stick/TASKDATA/TASKDATA.XML", "stick.zip"])
def test_isoxml_gives_the_surveyed_field_less_its_obstacles(path):
    task_data("stick/TASKDATA")
    shutil.make_archive("stick", "zip", "stick")
    assert allowed_m2(path) == 800 - 20 - 20 + 4


def test_isoxml_that_is_not_whole_is_refused():
    task_data("TASKDATA")
    Path("TASKDATA/pfd00001.xml").unlink()
    with pytest.raises(BindweedError, match=r"lacks PFD00001\.XML"):
        allowed_m2("TASKDATA")
    with pytest.raises(BindweedError, match="cannot be read"):
        allowed_m2(write("TASKDATA/TASKDATA.XML", "<ISO11783_TaskData><PFD"))


def test_a_field_that_the_survey_only_grazed_is_not_treated():
    with pytest.raises(BindweedError, match="outside the surveyed ground"):
        allowed_m2(features("next.geojson", NEIGHBOUR))
    with pytest.raises(BindweedError, match="feature 2 has a polygon that overlaps"):
        allowed_m2(features("farm.geojson", FIELD.buffer(99), FIELD.buffer(-1)))


def test_an_exclusions_ring_that_lies_outside_its_polygon_is_excluded_too():
    ponds = shapely.Polygon(POND.exterior, [shapely.box(20, 5, 22, 7).exterior])
    assert allowed_m2(features("field.geojson", FIELD), features("ponds.geojson", ponds)) == 776


def isoxml_field(inside):
    boundary = f'<PLN A="1">{isoxml_line(1, FIELD)}</PLN>'
    return write("TASKDATA.XML", f'<ISO11783_TaskData><PFD A="PFD1">{boundary}{inside}</PFD></ISO11783_TaskData>')


BEND = shapely.LineString([(0, 10), (20, 10), (20, 20)])


@pytest.mark.parametrize(
    ("inside", "area"),
    [
        (isoxml_point(5, shapely.Point(9, 9)), 800 - 3.14),
        (isoxml_point(1, shapely.Point(9, 9)), 800),
        (isoxml_line(9, BEND, 'C="4000"'), 800 - 119.14),
        (isoxml_line(9, BEND), 800 - 59.8),
        (isoxml_line(9, POND), 780),
        (isoxml_line(6, BEND), 800),
        (isoxml_line(6, BEND, 'C="4000"'), 800 - 119.14),
        (f"<GGP><GPN>{isoxml_line(5, BEND)}</GPN></GGP>", 800),
        (f'<PLN A="6">{isoxml_line(2, POND)}</PLN>', 780),
        (f'<PLN A="6">{isoxml_line(9, BEND)}</PLN>', 800 - 59.8),
        (f'<PLN A="3">{isoxml_line(1, POND)}{isoxml_line(2, ISLAND)}</PLN>', 780),
        (f'<PLN A="11">{isoxml_line(1, FIELD)}{isoxml_line(2, FIELD.buffer(-1))}</PLN>', 38 * 18),
    ],
    ids=range(12),
)
def test_isoxml_obstacles_are_excluded_as_the_standard_means_them(inside, area):
    assert allowed_m2(isoxml_field(inside)) == area


@pytest.mark.parametrize(
    "inside",
    [
        f'<PLN A="99">{isoxml_line(1, POND)}</PLN>',
        f'<PLN A="3">{isoxml_line(99, POND)}</PLN>',
        f"<P094_Pond>{isoxml_line(1, POND)}</P094_Pond>",
        isoxml_line(1, POND),
        isoxml_point(99, shapely.Point(9, 9)),
        '<LSG A="9"><PNT A="2" C="51" D="3" J="PNT00001"/></LSG>',
    ],
    ids=range(6),
)
def test_isoxml_shapes_of_unknown_meaning_are_refused(inside):
    with pytest.raises(BindweedError, match=r"unknown meaning|binary file"):
        allowed_m2(isoxml_field(inside))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "boundary", "told"),
    [
        ("farm-boundaries", "farm.shp", "feature 2 .*Soy.*feature 3 .*Orchard"),
        ("shapefile-zipped-folder", "boundary.zip", ""),
        ("shapefile-no-prj", "AgGPS/Data/Grower/Home/Beet/Boundary.shp", ""),
        ("shapefile-no-prj", "AgGPS", ""),
    ],
)
def test_reported_farm_files_give_the_surveyed_field(bindweed, shared, folder, boundary, told):
    bindweed("survey", shared / "faults" / folder / "field.tif", "--model", "beet", "--out", "survey")
    assert re.search(told, bindweed(*prescribe_call(boundary=shared / "faults" / folder / boundary)).stderr)
    assert np.ptp(shapely.get_coordinates(shapefile()[0]), axis=0).max() < 0.002  # degrees; the next field is 0.004 off


@pytest.mark.parametrize(
    ("files", "ponds"),
    [
        (["two_rings.kml"], 2),
        (["field.kmz", "networklink.kmz"], 2),
        (["field.kmz", "shp_subfolder.zip"], 2),
        *(([name], 1) for name in ("taskdata_backslash.zip", "iso_obstacle_point", "iso_obstacle_line")),
        (["iso_obstacle_interior_ring"], 1),
    ],
)
def test_reported_ponds_are_not_lost(shared, files, ponds):
    def place(x, y):
        return in_degrees(shapely.Point(np.subtract((x, y), ORIGIN)))

    boundary, *exclusions = (shared / "faults/lost-holes" / name for name in files)
    field = read_field(boundary, exclusions, place(500_000, 5_700_000).buffer(1e-5))
    assert field.allowed.area > 5500
    assert field.excluded.contains(
        field.place.metres([place(500_025, 5_699_975), place(500_045, 5_699_955)][:ponds])
    ).all()


def test_a_pond_in_the_boundary_is_excluded_like_any_other(bindweed, shared):
    folder = shared / "faults/inner-boundary"
    figures = bindweed.json(*prescribe_call(survey=folder / "survey", boundary=folder / "field.kml"))
    pond, (sprayed, spared), (cells, values) = (
        shapely.box(5.0001, 52.00005, 5.00025, 52.00015),
        shapefile(),
        grid_cells(),
    )
    assert (figures["unseen_ha"], figures["position_lost_l_per_ha"], len(sprayed)) == (0, 0, 1)
    assert not pond.intersects(cells[values > 0]).any()
    assert pond.within(spared).any()


@pytest.mark.parametrize("name", ["pond_in_buffer", "ditches"])
def test_the_union_of_overlapping_parts_is_excluded(bindweed, shared, name):
    folder = shared / "faults/exclusions"
    path = folder / f"{name}.geojson"
    bindweed(*prescribe_call("--exclude", path, "--cell", 2, survey=folder / "survey", boundary=folder / "big.geojson"))
    cells, values = grid_cells()
    for part in shapely.geometry.shape(json.loads(path.read_text())["features"][0]["geometry"]).geoms:
        assert not part.intersects([*shapefile()[0], *cells[values > 0]]).any()


@pytest.mark.parametrize("name", ["exstr", "exbad", "exmixswap", "exgc"])
def test_reported_odd_exclusions_are_named(bindweed, shared, name):
    folder = shared / "faults/exclusions"
    call = prescribe_call(
        "--exclude", folder / f"{name}.geojson", survey=folder / "survey", boundary=folder / "big.geojson"
    )
    assert f"{name}.geojson: feature" in bindweed.error(*call)
