import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from isoxml.converter.np_grid import to_numpy_array
from isoxml.util.isoxml_io import isoxml_from_path
from pyproj import Transformer
from samples import write

from bindweed_cli.field.ground import Local
from bindweed_cli.field.isoxml import GRID_FILE, Grid, write_task
from bindweed_cli.field.zones import Zones

ORIGIN = np.array([500_000, 5_650_000])  # on UTM zone 31's meridian, where its north is true
TO_DEGREES = Transformer.from_crs(32631, 4326, always_xy=True).transform
FROM_DEGREES = Transformer.from_crs(4326, 32631, always_xy=True).transform
FIELD = shapely.box(0, 0, 40, 20)


def geojson(path, *features):
    def feature(shape, properties):
        degrees = shapely.transform(shape, lambda points: np.column_stack(TO_DEGREES(*(points + ORIGIN).T)))
        return {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(degrees)}

    return write(path, json.dumps({"type": "FeatureCollection", "features": [feature(*one) for one in features]}))


def in_metres(shape):
    return shapely.transform(shape, lambda points: np.column_stack(FROM_DEGREES(*points.T)) - ORIGIN)


@pytest.fixture(autouse=True)
def survey():
    """A survey in format 1 that saw all but the field's last 10 m."""
    facts = {
        "bindweed_survey": 1,
        "names": ["beet", "weed"],
        "threshold": 0.3,
        "position_error_m": 0.5,
        "seen_m2": 600,
        "counts": {},
    }
    write("survey/survey.json", json.dumps(facts))
    weeds = [
        (shapely.Point(place), {"class": "weed", "radius_m": 0.1}) for place in ((5, 5), (0.1, 10), (20, 9.8), (-9, 5))
    ]
    geojson("survey/plants.geojson", *weeds, (shapely.Point(10, 5), {"class": "beet", "radius_m": 0.1}))
    geojson("survey/seen.geojson", (shapely.box(-10, -1, 30, 21), {}))
    geojson("field.geojson", (FIELD, {}))


def call(*options, boundary="field.geojson"):
    return "prescribe", "survey", "--boundary", boundary, "--spray", "weed", "--rate", 200, "--out", "out", *options


def treated():
    meta, _, stored, (rates,) = pyogrio.raw.read("out/prescription.shp")
    assert (meta["crs"], list(meta["fields"])) == ("EPSG:4326", ["rate"])
    assert (rates == 200).all()
    assert shapely.is_valid(shapely.from_wkb(stored)).all()
    return in_metres(shapely.union_all(shapely.from_wkb(stored)))


def read_task(folder):
    data, binaries = isoxml_from_path(Path(folder, "TASKDATA"))
    (task,) = data.tasks
    (grid,) = task.grids
    return (
        task,
        grid,
        to_numpy_array(binaries[grid.filename], grid, scale=False).reshape(grid.maximum_row, grid.maximum_column),
    )


def test_zones_are_buffered_then_clipped_and_unseen_ground_is_treated(bindweed):
    ditch = shapely.box(15, 10, 45, 12)
    figures = bindweed.json(*call("--exclude", geojson("ditch.geojson", (ditch, {}))))
    zones = treated()
    assert zones.contains(shapely.Point(5, 5).buffer(0.598))
    assert zones.contains(shapely.box(29.6, 0.01, 39.99, 9.99))
    assert not zones.intersects(shapely.MultiPoint([(5, 5.65), (10, 5), (29.4, 5)]))
    assert zones.difference(FIELD.difference(ditch)).area < 0.01
    assert figures["treated_ha"] == pytest.approx(zones.area / 1e4, rel=0.002)
    assert figures["tank_l"] == pytest.approx(200 * figures["treated_ha"])
    assert figures["saving"] == pytest.approx(1 - zones.area / 750, abs=0.001)

    task, grid, values = read_task("out")
    rows, columns = np.indices(values.shape).reshape(2, -1)
    west, south = (
        float(grid.minimum_east_position) + columns * grid.cell_east_size,
        float(grid.minimum_north_position) + rows * grid.cell_north_size,
    )
    cells = in_metres(shapely.box(west, south, west + grid.cell_east_size, south + grid.cell_north_size))
    allowed = FIELD.contains(shapely.centroid(cells))
    surely = zones.buffer(-0.005).intersects(cells) & allowed & ~ditch.buffer(0.005).intersects(cells)
    possibly = zones.buffer(0.005).intersects(cells) & allowed & ~ditch.buffer(-0.005).intersects(cells)
    assert set(values.ravel()) == {0, 2_000_000}
    assert (surely <= (values.ravel() > 0)).all()
    assert ((values.ravel() > 0) <= possibly).all()
    assert figures["grid_treated_ha"] == pytest.approx(shapely.area(cells[values.ravel() > 0]).sum() / 1e4, rel=0.002)
    assert [zone.process_data_variables[0].process_data_value for zone in task.treatment_zones] == [0, 0]


def test_the_lost_and_outside_rates_are_printed_and_written(bindweed):
    printed = [line.split() for line in bindweed(*call()).stdout.splitlines()]
    assert [(words[4], words[-1]) for words in printed[-2:]] == [("is", "200"), ("(L/ha)", "0")]
    task = read_task("out")[0]
    rates = {zone.code: zone.process_data_variables[0].process_data_value for zone in task.treatment_zones}
    assert (rates[task.position_lost_treatment_zone_code], rates[task.out_of_field_treatment_zone_code]) == (
        2_000_000,
        0,
    )


def test_the_grid_starts_in_the_south_west(tmp_path):
    zones = Zones(Local(3, 51), FIELD, *[shapely.Polygon()] * 3, 0, 0)
    write_task(tmp_path, Grid(3, 51, 1e-5, 1e-5, np.array([[200, 0, 0], [0, 0, 100.0]])), zones, 0)
    assert np.fromfile(GRID_FILE, "<i4").tolist() == [2_000_000, 0, 0, 0, 0, 1_000_000]
    assert read_task(".")[2].tolist() == [[2_000_000, 0, 0], [0, 0, 1_000_000]]


def test_a_survey_corrected_in_a_gis(bindweed):
    bow_tie = shapely.Polygon([(10, 10), (14, 14), (14, 10), (10, 14)])
    geojson(
        "survey/plants.geojson",
        (bow_tie, {"class": "Weed "}),
        (shapely.Point(3, 3), {"class": "weed", "radius_m": None}),
        (shapely.Point(7, 3), {"class": "dock"}),
    )
    assert "added class dock" in bindweed(*call("--buffer", 0.2)).stderr
    assert treated().contains(shapely.MultiPoint([(10.5, 12), (13.5, 12), (3.15, 3)]))
    geojson("survey/plants.geojson", (shapely.Point(3, 3), {"class": None}))
    assert "has no class" in bindweed.error(*call())


def test_a_clean_field_gets_an_empty_prescription(bindweed):
    geojson("survey/plants.geojson"), geojson("survey/seen.geojson", (FIELD, {}))
    figures = bindweed.json(*call())
    assert (figures["treated_ha"], figures["saving"], read_task("out")[2].any()) == (0, 1, False)


def test_a_boundary_in_another_system_and_one_that_crosses_itself(bindweed):
    expected = bindweed.json(*call())
    pyogrio.raw.write(
        "utm.shp",
        shapely.to_wkb([shapely.transform(FIELD, lambda points: points + ORIGIN)]),
        [],
        [],
        geometry_type="Polygon",
        crs="EPSG:32631",
    )
    assert bindweed.json(*call(boundary="utm.shp")) == pytest.approx(expected, rel=0.001)
    Path("utm.prj").unlink()
    assert ".prj" in bindweed.error(*call(boundary="utm.shp"))
    crossed = geojson("crossed.geojson", (shapely.Polygon([(0, 0), (40, 20), (40, 0), (0, 20)]), {}))
    assert bindweed.json(*call(boundary=crossed))["field_ha"] == pytest.approx(0.04, rel=0.002)
    assert treated().area > 100


def test_mistakes_that_would_spray_the_wrong_ground_are_refused(bindweed):
    far, line = (
        geojson("far.geojson", (shapely.box(9000, 0, 9040, 20), {})),
        geojson("line.geojson", (shapely.LineString([(0, 0), (9, 9)]), {})),
    )
    assert "outside the surveyed ground" in bindweed.error(*call(boundary=far))
    assert "no polygon near the field" in bindweed.error(*call("--exclude", far))
    assert "no area" in bindweed.error(*call("--exclude", line))
    assert "no class wead" in bindweed.error(*call("--spray", "wead"))
    assert not Path("out").exists()
    for required in ("--boundary", "--spray", "--rate"):
        arguments = list(call())
        del arguments[arguments.index(required) : arguments.index(required) + 2]
        assert required in bindweed(*arguments, status=2).stderr
