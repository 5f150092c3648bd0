"""Small mosaics, surveys and boundaries whose right answers are known, and readers for what comes of them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from affine import Affine
from draw_scenes import soil
from isoxml.converter.np_grid import to_numpy_array
from isoxml.util.isoxml_io import isoxml_from_path
from pyproj import Transformer
from samples import blob_model, write

ORIGIN = np.array([500_000, 5_650_000])  # on UTM zone 31's meridian, where its north is true
TO_DEGREES = Transformer.from_crs(32631, 4326, always_xy=True).transform
FROM_DEGREES = Transformer.from_crs(4326, 32631, always_xy=True).transform


def in_degrees(shape):
    return shapely.transform(shape, lambda points: np.column_stack(TO_DEGREES(*(points + ORIGIN).T)))


def geojson(path, *features):
    def feature(shape, properties):
        return {"type": "Feature", "properties": properties, "geometry": shapely.geometry.mapping(in_degrees(shape))}

    return write(path, json.dumps({"type": "FeatureCollection", "features": [feature(*one) for one in features]}))


def kml_text(**folders):
    def coordinates(shape):
        return "<coordinates>" + " ".join(f"{x},{y},0" for x, y in shapely.get_coordinates(shape)) + "</coordinates>"

    def placemark(shape):
        if shape.geom_type == "Polygon":
            outer, *inner = (f"<LinearRing>{coordinates(ring)}</LinearRing>" for ring in shapely.get_rings(shape))
            text = f"<outerBoundaryIs>{outer}</outerBoundaryIs><innerBoundaryIs>{''.join(inner)}</innerBoundaryIs>"
        else:
            text = coordinates(shape)
        view = "<LookAt><longitude>3</longitude><latitude>51</latitude></LookAt>"
        return f"<Placemark>{view}<{shape.geom_type}>{text}</{shape.geom_type}></Placemark>"

    body = "".join(
        f"<Folder><name>{name}</name>{''.join(placemark(in_degrees(shape)) for shape in shapes)}</Folder>"
        for name, shapes in folders.items()
    )
    return f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{body}</Document></kml>'


def isoxml_point(kind, shape):
    return "".join(f'<PNT A="{kind}" C="{y:.9f}" D="{x:.9f}"/>' for x, y in shapely.get_coordinates(in_degrees(shape)))


def isoxml_line(kind, shape, attributes=""):
    return f'<LSG A="{kind}" {attributes}>{isoxml_point(2, shape)}</LSG>'


def in_metres(shape):
    return shapely.transform(shape, lambda points: np.column_stack(FROM_DEGREES(*points.T)) - ORIGIN)


UTM = "EPSG:32631", Affine(0.002, 0, 612345.678, 0, -0.002, 5654321.123)
WEEDS = np.array([(100, 204), (1004, 52), (2300, 700)])


@cache
def _soil(seed):
    return soil(np.random.default_rng(seed), 600, 400)[..., ::-1].clip(0, 255).astype(np.uint8)


def ground(width=2400, height=800, weeds=WEEDS, seed=0):
    rgb = np.tile(_soil(seed), (height // 400 + 1, width // 600 + 1, 1))[:height, :width].copy()
    for x, y in weeds:
        rgb[y - 4 : y + 4, x - 4 : x + 4] = (0, 255, 0)
    return rgb


def geotiff(pixels, crs=UTM[0], transform=UTM[1], path="field.tif", descriptions=None, **options):
    with rasterio.open(
        path, "w", "GTiff", *pixels.shape[1::-1], pixels.shape[2], crs, transform, pixels.dtype, **options
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
        if descriptions:
            file.descriptions = descriptions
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


def survey_call(*arguments, out="out", mm_per_pixel=2):
    return "survey", *arguments, "--out", out, "--model", blob_model(mm_per_pixel=mm_per_pixel)


def write_survey(plants, seen, unexplained=(), **stated):
    """Write a survey from (shape, class) pairs and areas, in metres."""
    facts = {"bindweed_survey": 2, "names": ["beet", "weed"], "threshold": 0.3, "position_error_m": 0.5}
    facts |= {"seen_m2": seen.area, "counts": {}, "vegetation_m2": 1, "unexplained_m2": 0}
    write("survey/survey.json", json.dumps(facts | stated))
    geojson("survey/plants.geojson", *((shape, {"class": name, "radius_m": 0.1}) for shape, name in plants))
    geojson("survey/seen.geojson", (seen, {}))
    geojson("survey/unexplained.geojson", *((patch, {}) for patch in unexplained))


def prescribe_call(*options, boundary="field.geojson", survey="survey", out="map"):
    return "prescribe", survey, "--boundary", boundary, "--spray", "weed", "--rate", 200, "--out", out, *options


def shapefile():
    """Return the treated polygons and those of rate 0, in degrees."""
    meta, _, stored, (rates,) = pyogrio.raw.read("map/prescription.shp")
    shapes = shapely.from_wkb(stored)
    assert (meta["crs"], list(meta["fields"])) == ("EPSG:4326", ["rate"])
    assert set(rates) <= {0, 200}
    assert shapely.is_valid(shapes).all()
    return shapes[rates > 0], shapes[rates == 0]


def treated():
    return in_metres(shapely.union_all(shapefile()[0]))


def read_task(folder="map"):
    data, binaries = isoxml_from_path(Path(folder, "TASKDATA"))
    (task,) = data.tasks
    (grid,) = task.grids
    values = to_numpy_array(binaries[grid.filename], grid, scale=False)
    return task, grid, values.reshape(grid.maximum_row, grid.maximum_column)


def grid_cells():
    """Return the grid's cells in degrees, and their values."""
    _, grid, values = read_task()
    rows, columns = np.indices(values.shape).reshape(2, -1)
    west = float(grid.minimum_east_position) + columns * grid.cell_east_size
    south = float(grid.minimum_north_position) + rows * grid.cell_north_size
    return shapely.box(west, south, west + grid.cell_east_size, south + grid.cell_north_size), values.ravel()
