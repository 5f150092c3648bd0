import json
import shutil
from pathlib import Path

import pytest
import shapely
from field_samples import geojson, grid_cells, in_degrees, prescribe_call, shapefile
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
    def placemark(shape):
        text = " ".join(f"{x},{y},0" for x, y in shapely.get_coordinates(in_degrees(shape)))
        text = f"<coordinates>{text}</coordinates>"
        if shape.geom_type == "Polygon":
            text = f"<outerBoundaryIs><LinearRing>{text}</LinearRing></outerBoundaryIs>"
        return f"<Placemark><{shape.geom_type}>{text}</{shape.geom_type}></Placemark>"

    body = "".join(
        f"<Folder><name>{name}</name>{''.join(map(placemark, one))}</Folder>" for name, one in folders.items()
    )
    return write(path, f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{body}</Document></kml>')


@pytest.mark.parametrize(
    ("shapes", "area"),
    [
        ([FIELD, POND], 780),
        ([POND, FIELD, ISLAND, POND], 780),
        ([shapely.MultiPolygon([FIELD, POND])], 780),
        ([FIELD.difference(POND), ISLAND], 781),
        ([FIELD, FIELD], 800),
        ([shapely.MultiPolygon([FIELD, NEIGHBOUR])], 1200),
        ([FIELD, shapely.box(20, 0, 60, 20)], 1200),
    ],
)
def test_a_polygon_inside_the_field_is_a_hole_and_one_beside_it_is_more_field(shapes, area):
    assert allowed_m2(features("field.geojson", *shapes)) == area


@pytest.mark.parametrize("second", [shapely.box(2, 2, 38, 18), shapely.box(38, 5, 43, 9)])
def test_a_polygon_that_may_be_either_is_named(second):
    with pytest.raises(BindweedError, match="feature 2 has a polygon that overlaps"):
        allowed_m2(features("field.geojson", FIELD, second))


def test_kml_folders():
    line = shapely.LineString([(0, 0), (9, 9)])
    field = kml("field.kml", Empty=[], Tracks=[line], Boundaries=[FIELD], Flags=[shapely.Point(1, 1)])
    assert allowed_m2(field, kml("ex.kml", Empty=[], Ponds=[POND], Ditches=[DITCH])) == 800 - 20 - 20 + 4
    with pytest.raises(BindweedError, match="layer Ditches: feature 1 holds a point or a line"):
        allowed_m2(field, kml("ex.kml", Ponds=[POND], Ditches=[line]))
    with pytest.raises(BindweedError, match=r"layer North, .*layer South"):
        allowed_m2(kml("two.kml", North=[FIELD], South=[NEIGHBOUR]))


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
    with pytest.raises(BindweedError, match=r"ex\.geojson: feature 2"):
        allowed_m2(features("field.geojson", FIELD), write("ex.geojson", json.dumps(document)))


def task_data(folder):
    def line(kind, shape):
        corners = shapely.get_coordinates(in_degrees(shape))
        return f'<LSG A="{kind}">' + "".join(f'<PNT A="2" C="{y:.9f}" D="{x:.9f}"/>' for x, y in corners) + "</LSG>"

    home = f'<PLN A="1">{line(1, FIELD)}{line(2, POND)}</PLN><PLN A="3">{line(1, DITCH)}</PLN>'
    home += f'<PLN A="10">{line(1, FIELD.buffer(-3))}</PLN>'
    write(f"{folder}/pfd00001.xml", f'<XFC><PFD A="PFD2" C="Home">{home}</PFD></XFC>')
    other = f'<PFD A="PFD1" C="Next"><PLN A="1">{line(1, NEIGHBOUR)}</PLN></PFD>'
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
    with pytest.raises(BindweedError, match="not ISOXML"):
        allowed_m2(write("TASKDATA/TASKDATA.XML", "<ISO11783_TaskData><PFD"))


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
