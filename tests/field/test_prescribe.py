import base64
import re
from pathlib import Path

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from field_samples import (
    ORIGIN,
    geojson,
    grid_cells,
    in_degrees,
    in_metres,
    prescribe_call,
    read_task,
    shapefile,
    treated,
    write_survey,
)
from samples import ROOT, write

from bindweed_cli.field.boundaries import Field
from bindweed_cli.field.geometry import Local
from bindweed_cli.field.prescription import GRID_FILE, write_task
from bindweed_cli.field.zones import Grid

FIELD = shapely.box(0, 0, 40, 20)


@pytest.fixture(autouse=True)
def survey():
    """A survey that saw all but the field's last 10 m."""
    weeds = [(shapely.Point(place), "weed") for place in ((5, 5), (0.1, 10), (20, 9.8), (-9, 5))]
    write_survey([*weeds, (shapely.Point(10, 5), "beet")], shapely.box(-10, -1, 30, 21))
    geojson("field.geojson", (FIELD, {}))


def test_zones_are_buffered_then_clipped_and_unseen_ground_is_treated(bindweed):
    ditch = shapely.box(15, 10, 45, 12)
    figures = bindweed.json(*prescribe_call("--exclude", geojson("ditch.geojson", (ditch, {}))))
    zones = treated()
    assert zones.contains(shapely.Point(5, 5).buffer(0.598))
    assert zones.contains(shapely.box(29.6, 0.01, 39.99, 9.99))
    assert not zones.intersects(shapely.MultiPoint([(5, 5.65), (10, 5), (29.4, 5)]))
    assert zones.difference(FIELD.difference(ditch)).area < 0.01
    assert figures["treated_ha"] == pytest.approx(zones.area / 1e4, rel=0.002)
    assert figures["tank_l"] == pytest.approx(200 * figures["treated_ha"])
    assert figures["saving"] == pytest.approx(1 - zones.area / 750, abs=0.001)

    task, _, values = read_task()
    cells = in_metres(grid_cells()[0])
    allowed = FIELD.contains(shapely.centroid(cells))
    surely = zones.buffer(-0.005).intersects(cells) & allowed & ~ditch.buffer(0.015).intersects(cells)
    possibly = zones.buffer(0.005).intersects(cells) & allowed & ~ditch.buffer(-0.005).intersects(cells)
    assert set(values.ravel()) == {0, 2_000_000}
    assert (surely <= (values.ravel() > 0)).all()
    assert ((values.ravel() > 0) <= possibly).all()
    assert figures["grid_treated_ha"] == pytest.approx(shapely.area(cells[values.ravel() > 0]).sum() / 1e4, rel=0.002)
    assert [zone.process_data_variables[0].process_data_value for zone in task.treatment_zones] == [0, 0]


def test_the_lost_and_outside_rates_are_printed_and_written(bindweed):
    printed = " ".join(bindweed(*prescribe_call()).stdout.split())
    assert printed.endswith("position is lost 200 L/ha Rate outside the field 0 L/ha")
    task = read_task()[0]
    rates = {zone.code: zone.process_data_variables[0].process_data_value for zone in task.treatment_zones}
    assert (rates[task.position_lost_treatment_zone_code], rates[task.out_of_field_treatment_zone_code]) == (
        2_000_000,
        0,
    )


def test_the_grid_starts_in_the_south_west(tmp_path):
    field = Field(Local(3, 51), FIELD, shapely.Polygon())
    write_task(tmp_path, Grid(3, 51, 1e-5, 1e-5, 1, np.array([[1, 0, 0], [0, 1, 1]], bool), 0), field, 200, 0)
    assert np.fromfile(GRID_FILE, "<i4").tolist() == [2_000_000, 0, 0, 0, 2_000_000, 2_000_000]
    assert read_task(".")[2].tolist() == [[2_000_000, 0, 0], [0, 2_000_000, 2_000_000]]


def test_a_survey_corrected_in_a_gis(bindweed):
    bow_tie = shapely.Polygon([(10, 10), (14, 14), (14, 10), (10, 14)])
    geojson(
        "survey/plants.geojson",
        (bow_tie, {"class": "Weed "}),
        (shapely.Point(3, 3), {"class": "weed", "radius_m": None}),
        (shapely.Point(7, 3), {"class": "dock"}),
    )
    assert "1 plant of class dock" in bindweed(*prescribe_call("--buffer", 0.2)).stderr
    assert treated().contains(shapely.MultiPoint([(10.5, 12), (13.5, 12), (3.15, 3)]))
    geojson("survey/plants.geojson", (shapely.Point(3, 3), {"class": None}))
    assert "has no class" in bindweed.error(*prescribe_call())


def test_a_clean_field_gets_a_rate_of_zero(bindweed):
    geojson("survey/plants.geojson"), geojson("survey/seen.geojson", (FIELD, {}))
    figures = bindweed.json(*prescribe_call())
    assert (figures["treated_ha"], figures["saving"], read_task()[2].any()) == (0, 1, False)
    assert [in_metres(shapes).size for shapes in shapefile()] == [0, 1]


def test_a_boundary_in_another_system_and_one_that_crosses_itself(bindweed):
    expected = bindweed.json(*prescribe_call())
    pyogrio.raw.write(
        "utm.shp",
        shapely.to_wkb([shapely.transform(FIELD, lambda points: points + ORIGIN)]),
        [],
        [],
        geometry_type="Polygon",
        crs="EPSG:32631",
    )
    assert bindweed.json(*prescribe_call(boundary="utm.shp")) == pytest.approx(expected, rel=0.001)
    Path("utm.prj").unlink()
    assert ".prj" in bindweed.error(*prescribe_call(boundary="utm.shp"))
    crossed = geojson("crossed.geojson", (shapely.Polygon([(0, 0), (40, 20), (40, 0), (0, 20)]), {}))
    assert bindweed.json(*prescribe_call(boundary=crossed))["field_ha"] == pytest.approx(0.04, rel=0.002)
    assert treated().area > 100


def test_mistakes_that_would_spray_the_wrong_ground_are_refused(bindweed):
    far, line = (
        geojson("far.geojson", (shapely.box(9000, 0, 9040, 20), {})),
        geojson("line.geojson", (shapely.LineString([(0, 0), (9, 9)]), {})),
    )
    assert "outside the surveyed ground" in bindweed.error(*prescribe_call(boundary=far))
    assert "no polygon near the field" in bindweed.error(*prescribe_call("--exclude", far))
    assert "no area" in bindweed.error(*prescribe_call("--exclude", line))
    assert "no class wead" in bindweed.error(*prescribe_call("--spray", "wead"))
    assert not Path("map").exists()
    for required in ("--boundary", "--spray", "--rate"):
        arguments = list(prescribe_call())
        del arguments[arguments.index(required) : arguments.index(required) + 2]
        assert required in bindweed(*arguments, status=2).stderr


def test_the_lost_rate_can_be_set(bindweed):
    ditch = geojson("ditch.geojson", (shapely.box(15, 10, 45, 12), {}))
    assert bindweed.json(*prescribe_call("--lost-rate", 75, "--exclude", ditch))["position_lost_l_per_ha"] == 75
    task = read_task()[0]
    rates = {zone.code: zone.process_data_variables[0].process_data_value for zone in task.treatment_zones}
    assert rates[task.position_lost_treatment_zone_code] == 750_000


def rate_at(*points):
    cells, values = grid_cells()
    return [values[in_degrees(shapely.Point(point)).within(cells)].item() / 10_000 for point in points]


def test_the_grid_reaches_weeds_at_the_fields_edge_and_beside_excluded_ground(bindweed):
    weeds = [(20.05, 19.93), (8, 8.05)]
    write_survey([(shapely.Point(weed), "weed") for weed in weeds], FIELD.buffer(1))
    geojson("field.geojson", (shapely.Polygon([(0, 0), (20.1, 0), (20.1, 20.05), (0, 15)]), {}))
    assert bindweed.json(*prescribe_call())["grid_cell_m"] == 0.5
    assert rate_at(*weeds) == [200, 200]
    ditch = shapely.box(5, 8.3, 15, 9)
    call = prescribe_call("--exclude", geojson("ditch.geojson", (ditch, {})))
    assert bindweed.json(*call)["grid_weeds_left"] == 0
    assert rate_at(*weeds) == [200, 200]
    assert not in_degrees(ditch).intersects(grid_cells()[0][grid_cells()[1] > 0]).any()
    assert "leaves 1 weed untreated" in bindweed(*call, "--cell", 0.5).stderr


def test_the_page_shows_what_each_file_sprays(bindweed):
    ditch = geojson("ditch.geojson", (shapely.box(4, 4, 6, 6), {}))
    figures = bindweed.json(*prescribe_call("--exclude", ditch, "--cell", 3))
    assert (figures["weeds"], figures["weeds_excluded"], figures["weeds_outside"]) == (4, 1, 1)
    page = Path("map/report.html").read_text()
    assert re.search(r"Field, less exclusions</td><td>79\d m2", page)

    def drawn(label):
        png = base64.b64decode(re.search(f'alt="{label}" src="data:image/png;base64,([^"]+)', page)[1])
        return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED)[..., 3] > 0

    grid, zones = drawn("treated by the ISOXML grid"), drawn("treated by the Shapefile")
    assert grid.sum() / zones.sum() == pytest.approx(figures["grid_treated_ha"] / figures["treated_ha"], rel=0.03)
    assert (grid & zones).sum() > 0.8 * zones.sum()


def test_weeds_of_a_class_that_is_not_sprayed_are_named(bindweed):
    plants = [(shapely.Point(5, 5), name) for name in ("beet", "weed", "dock")]
    write_survey(plants, FIELD, bindweed_survey=3, names=["beet", "weed", "dock"], weeds=["weed", "dock"])
    assert "Not sprayed: 1 plant of class dock." in bindweed(*prescribe_call()).stderr


def test_classes_keep_their_spelling_and_a_sprayed_crop_is_named(bindweed):
    plants = [(shapely.Point(5, 5), name) for name in ("Rübe", "weed", "DISTEL")]
    write_survey(plants, FIELD, bindweed_survey=3, names=["Rübe", "weed", "Distel"], weeds=["weed", "Distel"])
    assert "Rübe, weed, Distel" in bindweed.error(*prescribe_call("--spray", "dock"))
    assert "calls crop" not in bindweed(*prescribe_call()).stderr
    notes = bindweed(*prescribe_call("--spray", "rübe")).stderr
    assert "calls crop: Rübe" in notes
    assert "of class Distel" in notes


@pytest.mark.parametrize(
    ("geometry", "message"),
    [("null", "missing or cannot be read"), ('{"type": "Point", "coordinates": [51, 3]}', "longitude first")],
)
def test_a_weed_with_no_true_place_is_named(bindweed, geometry, message):
    feature = f'{{"type": "Feature", "properties": {{"class": "weed"}}, "geometry": {geometry}}}'
    write("survey/plants.geojson", f'{{"type": "FeatureCollection", "features": [{feature}]}}')
    assert message in bindweed.error(*prescribe_call())


def test_a_survey_in_format_1_opens_but_calls_no_ground_clean(bindweed):
    old = ROOT / "tests/stored/survey-1"
    call = prescribe_call("--buffer", 0.02, survey=old, boundary=old / "seen.geojson")
    expected = {"weeds": 2, "field_ha": 3.325335e-05, "unseen_ha": 0, "treated_ha": 3.325335e-05}
    assert {key: bindweed.json(*call)[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert "without a check for vegetation" in bindweed(*call).stderr


def test_a_survey_in_format_2_gives_the_map_that_it_gave_then(bindweed):
    old = ROOT / "tests/stored/survey-2"
    figures = bindweed.json(*prescribe_call("--buffer", 0.02, survey=old, boundary=old / "seen.geojson"))
    then = {"weeds": 2, "field_ha": 7.683765e-06, "unexplained_ha": 7.683725e-08, "treated_ha": 1.662082e-06}
    assert {key: figures[key] for key in then} == pytest.approx(then, rel=1e-4)


def test_a_format_2_survey_that_saw_nothing_green_may_have_been_blind(bindweed):
    write_survey([], FIELD, vegetation_m2=0)
    assert bindweed.json(*prescribe_call())["saving"] == pytest.approx(0, abs=1e-6)


def winds_round(ring, points):
    """Count crossings of a ray to the east, by their direction: the nonzero rule."""
    (x1, y1), (x2, y2) = (np.array(ends).T[..., None] for ends in (ring.coords[:-1], ring.coords[1:]))
    x, y = points.T
    side = (x2 - x1) * (y - y1) - (x - x1) * (y2 - y1)
    return (((y1 <= y) & (y < y2) & (side > 0)).sum(axis=0) - ((y2 <= y) & (y < y1) & (side < 0)).sum(axis=0)) != 0


@pytest.mark.parametrize("seed", range(12))
def test_the_invariants_hold_for_random_fields(bindweed, seed):
    rng = np.random.default_rng(seed)

    def scribble(reach):
        """A ring that mostly crosses itself."""
        return shapely.LinearRing(rng.uniform(-12, 12, 2) + rng.uniform(-reach, reach, (rng.integers(3, 9), 2)))

    turns = np.linspace(0, 2 * np.pi, 9, endpoint=False) + rng.uniform(0, 0.5, 9)
    edge = shapely.LinearRing(np.column_stack([np.cos(turns), np.sin(turns)]) * rng.uniform(14, 22, (9, 1)))
    edge = scribble(30) if seed % 4 == 3 else edge
    holes, exclusions = [scribble(3) for _ in range(seed % 3)], [scribble(7) for _ in range(5)]
    geojson("field.geojson", (shapely.Polygon(edge, holes), {}))
    parts = shapely.polygons(exclusions)
    geojson("ex.geojson", (shapely.MultiPolygon(parts[:3]), {}), (shapely.GeometryCollection(list(parts[3:])), {}))
    weeds, patch = rng.uniform(-20, 20, (60, 2)), shapely.Point(rng.uniform(-9, 9, 2)).buffer(2)
    seen = shapely.box(-45, -45, rng.uniform(5, 20), 45)
    write_survey([(point, "weed") for point in shapely.points(weeds)], seen, [patch])
    bindweed(*prescribe_call("--exclude", "ex.geojson", "--cell", rng.uniform(0.5, 1.5), "--buffer", rng.uniform(0, 1)))

    # Probes everywhere, and thickly along the edges of excluded ground.
    along = np.vstack([shapely.get_coordinates(ring.segmentize(0.05)) for ring in (*holes, *exclusions)])
    probes = np.vstack([weeds, rng.uniform(-25, 25, (3000, 2)), along + rng.normal(0, 0.002, along.shape)])
    in_field = winds_round(edge, probes)
    excluded = np.any([winds_round(ring, probes) for ring in (*holes, *exclusions)], axis=0)
    points = shapely.points(probes)
    borders = shapely.MultiLineString([edge, *holes, *exclusions])
    is_clear = ~shapely.dwithin(borders, points, 0.02)
    must_treat = (np.arange(len(probes)) < len(weeds)) | patch.contains(points) | ~seen.intersects(points)

    def times_covered(shapes):
        hits = shapely.STRtree(in_degrees(points)).query(shapes, "intersects")[1]
        return np.bincount(hits, minlength=len(probes))

    sprayed, spared = shapefile()
    cells, values = grid_cells()
    assert not times_covered(sprayed)[excluded | (~in_field & is_clear)].any()
    assert not times_covered(cells[values > 0])[excluded].any()
    assert not shapely.intersects(in_degrees(shapely.MultiLineString(exclusions)), [*sprayed, *cells[values > 0]]).any()
    assert times_covered(sprayed)[must_treat & in_field & ~excluded & is_clear].all()
    assert (
        times_covered([*sprayed, *spared])[in_field & (is_clear | (np.arange(len(probes)) < 60)) & ~excluded] == 1
    ).all()
    whole = shapely.union_all([*sprayed, *spared])
    assert shapely.area([*sprayed, *spared]).sum() == pytest.approx(whole.area, rel=1e-7, abs=0)
    assert not shapely.get_num_interior_rings(shapely.get_parts(whole)).any()
