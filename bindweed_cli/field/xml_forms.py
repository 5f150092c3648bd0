"""Shapes in KML and in ISO 11783-10 task data (ISOXML). GDAL leaves parts of the first out, and lacks the second.

Each function clears the elements whose coordinates it has understood, so `vectors` can refuse what is left.
"""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from bindweed_cli.field.geometry import Geometry, Local, area_of

Row = tuple[Geometry, dict[str, str | None]]
"""A shape in WGS 84, and its attributes."""

# ISOXML's types of polygon (PLN), line (LSG) and point (PNT).
_EXTERIOR, _INTERIOR, _OBSTACLE_LINE = "1", "2", "9"
_ENCLOSURES = ("PLN 1", "PLN 3", "PLN 4", "PLN 6", "PLN 8")  # the boundary's holes, water, building, obstacle, other
_STRIPS = ("PLN 5", "PLN 11", "PLN 12")  # road, buffer zone, windbreak: these may go round the crop
_OBSTACLES = ("LSG 2", "LSG 9", "PNT 5")
_OBSTACLES_IF_WIDE = ("LSG 6", "LSG 7")  # drain, fence
_CROPPED = ("PLN 2", "PLN 7", "PLN 9", "PLN 10", "LSG 3", "LSG 4", "LSG 5", "LSG 8")  # zones, routes and flags
_MARKERS = ("1", "2", "3", "4", "6", "7", "8", "9", "10", "11")  # points such as flags and gates
_UNSIZED_M = 1.0  # excluded around an obstacle that has no width


def kml_rows(folder: Element) -> Iterator[Row]:
    for placemark in folder.findall("Placemark"):
        parts = []
        for polygon in placemark.iter("Polygon"):
            holes = [_kml_corners(ring) for ring in polygon.findall("innerBoundaryIs/LinearRing")]
            parts.append(shapely.Polygon(_kml_corners(polygon.find("outerBoundaryIs/LinearRing")), holes))
        for kind in (shapely.LineString, shapely.Point):
            parts += [kind(_kml_corners(one)) for one in placemark.iter(kind.__name__)]
        attributes = {"name": placemark.findtext("name")}
        attributes |= {one.get("name", ""): one.findtext("value") for one in placemark.iter("Data")}
        attributes |= {one.get("name", ""): one.text for one in placemark.iter("SimpleData")}
        yield parts[0] if len(parts) == 1 else shapely.GeometryCollection(parts), attributes


def _kml_corners(shape: Element | None) -> list[tuple[float, float]]:
    written = None if shape is None else shape.find("coordinates")
    if written is None:
        raise ValueError("a shape has no coordinates")
    text = " ".join("".join(written.itertext()).split())
    corners = [corner.split(",") for corner in re.sub(" ?, ?", ",", text).split()]
    if not corners or any(len(corner) not in (2, 3) for corner in corners):
        raise ValueError("a corner is not longitude,latitude")
    written.clear()
    return [(float(corner[0]), float(corner[1])) for corner in corners]


def isoxml_rows(root: Element) -> tuple[list[Row], list[Row]]:
    """Return the fields' outlines, and their holes and obstacles."""
    outlines: list[Row] = []
    obstacles: list[Row] = []
    for field in root.findall("PFD"):
        name: dict[str, str | None] = {"name": field.get("C") or field.get("A")}
        exteriors = field.findall(f"PLN[@A='1']/LSG[@A='{_EXTERIOR}']")
        outlines += [(shapely.Polygon(_isoxml_corners(ring)), name) for ring in exteriors]
        obstacles += [(shape, name) for shape in _obstacles(field)]
    for unrelated in (*root.findall("TSK"), *root.findall("PFD/GGP")):  # earlier tasks, and guidance lines
        unrelated.clear()
    return outlines, obstacles


def _obstacles(field: Element) -> Iterator[Geometry]:
    for element in field:
        kind = f"{element.tag} {element.get('A')}"
        if kind in _ENCLOSURES + _STRIPS:
            rings = [element.findall(f"LSG[@A='{one}']") for one in (_EXTERIOR, _INTERIOR, _OBSTACLE_LINE)]
            outer, inner, lines = (area_of([_covered(ring) for ring in own]) for own in rings)
            if any(rings):
                yield area_of([outer.symmetric_difference(inner), lines] if kind in _STRIPS else [outer, inner, lines])
        elif kind in _OBSTACLES or (kind in _OBSTACLES_IF_WIDE and _width_m(element)):
            yield _covered(element)
        elif kind in _CROPPED + _OBSTACLES_IF_WIDE or (element.tag == "PNT" and element.get("A") in _MARKERS):
            element.clear()


def _width_m(line: Element) -> float:
    return int(line.get("C") or 0) / 1000 if line.tag == "LSG" else 0


def _covered(line: Element) -> Geometry:
    """Return the ground under an obstacle's point or line, and inside it if it is a ring."""
    is_ring, radius = line.get("A") in (_EXTERIOR, _INTERIOR), _width_m(line) / 2
    corners = _isoxml_corners(line)
    place = Local(*np.round(corners[0], 1))  # obstacles that share a place share its transformer
    is_ring = len(set(corners)) > 2 and (is_ring or corners[0] == corners[-1])
    shape = shapely.Polygon(corners) if is_ring else shapely.LineString([corners[0], *corners])
    edge = place.metres(shape.boundary if is_ring else shape).buffer(radius or (0 if is_ring else _UNSIZED_M))
    return area_of([shape, place.degrees(edge)])


def _isoxml_corners(line: Element) -> list[tuple[float, float]]:
    points = list(line.iter("PNT"))
    if any(point.get("J") for point in points):
        raise ValueError("its points are in a binary file")
    corners = [(float(point.get("D", "nan")), float(point.get("C", "nan"))) for point in points]
    if not corners or not (np.abs(corners) <= (180, 90)).all():
        raise ValueError("a shape has no corners in degrees")
    line.clear()
    return corners
