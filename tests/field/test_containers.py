"""However a boundary or an exclusion is packed, it gives the same prescription, or a refusal."""

import json
import shutil
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from field_samples import (
    ORIGIN,
    geojson,
    in_degrees,
    isoxml_line,
    kml_text,
    prescribe_call,
    treated,
    write_survey,
)
from samples import write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.field.boundaries import read_field
from bindweed_cli.field.vectors import read_layers

FIELD, NEIGHBOUR = shapely.box(0, 0, 40, 20), shapely.box(40, 0, 90, 20)
PONDS = [shapely.box(x, 5, x + 3, 9) for x in (4, 12, 20, 28)]
SEEN = shapely.box(-3, -3, 43, 23)
FORMS = ("geojson", "shp", "no prj", "gpkg", "fgb", "kml", "isoxml")


def save(folder, form, shapes):
    """Write polygons into a new folder, and return the main file."""
    folder.mkdir(parents=True)
    if form == "geojson":
        return geojson(folder / "a.geojson", *((shape, {}) for shape in shapes))
    if form == "kml":
        return write(folder / "doc.kml", kml_text(All=shapes))
    if form == "isoxml":
        rings = [[isoxml_line(1 + bool(n), ring) for n, ring in enumerate(shapely.get_rings(one))] for one in shapes]
        fields = "".join(f'<PFD A="PFD{n}"><PLN A="1">{"".join(own)}</PLN></PFD>' for n, own in enumerate(rings))
        write(folder / "PFD00001.XML", f"<XFC>{fields}</XFC>")
        return write(folder / "TASKDATA.XML", '<ISO11783_TaskData><XFR A="PFD00001"/></ISO11783_TaskData>')
    stored = in_degrees(shapes) if form == "no prj" else shapely.transform(shapes, lambda points: points + ORIGIN)
    path = folder / f"a.{form.replace('no prj', 'shp')}"
    pyogrio.raw.write(path, shapely.to_wkb(stored), [], [], geometry_type="Polygon", crs="EPSG:32631")
    if form == "no prj":
        path.with_suffix(".prj").unlink()
    return path


def pack(rng, folder, groups):
    """Save each group of polygons in any form, in folders and archives nested at random. Return the outermost."""
    folder.mkdir()
    for name, part in zip("ab", np.array_split(np.arange(len(groups)), 2), strict=True):
        if len(part) == 1 and rng.random() < 0.7:
            save(folder / name, rng.choice(FORMS), groups[part[0]])
        elif len(part):
            pack(rng, folder / name, [groups[index] for index in part])
    write(folder / rng.choice(["README.txt", ".DS_Store", "__MACOSX/._a.shp", "files/icon.png"]), "no shapes")
    write(folder / "Home_Boundary-Deere-Metadata.json", '{"FarmName": "Home"}')
    if rng.random() < 0.4:
        return folder
    path, slash = folder.with_suffix(rng.choice([".zip", ".KMZ"])), rng.choice(["/", "\\"])
    with zipfile.ZipFile(path, "w") as archive:
        for file in filter(Path.is_file, sorted(folder.rglob("*"))):
            archive.writestr(slash.join(file.relative_to(folder).parts), file.read_bytes())
    shutil.rmtree(folder)
    return path


@pytest.mark.parametrize("seed", range(15))
def test_any_nesting_of_any_forms_gives_the_same_prescription(bindweed, seed):
    rng = np.random.default_rng(seed)
    write_survey([], SEEN, [SEEN])
    holes, inner, excluded = np.split(rng.permutation(PONDS), np.sort(rng.integers(0, 4, 2)))
    field = shapely.Polygon(FIELD.exterior, [pond.exterior for pond in holes])
    boundary = pack(rng, Path("farm"), [[NEIGHBOUR, field], *([pond] for pond in inner)])
    exclusion = pack(rng, Path("ponds"), [[pond] for pond in excluded])
    bindweed(*prescribe_call("--exclude", exclusion, boundary=boundary))
    assert treated().symmetric_difference(FIELD.difference(shapely.union_all(PONDS))).area < 0.2


@pytest.mark.parametrize("form", FORMS)
def test_a_member_that_is_cut_short_missing_or_renamed_loses_no_pond(form):
    rng, field, copies = np.random.default_rng(0), geojson("field.geojson", (FIELD, {})), count()
    save(Path("whole/first"), "kml", PONDS[:1])
    for file in sorted(save(Path("whole/second"), form, PONDS[1:]).parent.iterdir()):
        data = file.read_bytes()
        ends = [len(data) - 8, *rng.integers(len(data), size=4)]
        changes = [(file.name, data[:end]) for end in ends] + [(f"{file.stem}.dat", data)]
        if len(list(file.parent.iterdir())) > 1:  # otherwise nothing shows that it was there
            changes.append((None, b""))
        for name, content in changes:
            folder = Path(shutil.copytree("whole", f"copy{next(copies)}"))
            (folder / "second" / file.name).unlink()
            if name:
                write(folder / "second" / name, content)
            try:
                area = read_field(field, [folder], in_degrees(SEEN)).allowed.area
            except BindweedError:
                continue
            assert area == pytest.approx(800 - 4 * 12, abs=1), (file.name, name, len(content))


def test_members_that_share_a_name_are_refused():
    with zipfile.ZipFile("ponds.zip", "w") as archive:
        for name, pond in zip(("a/doc.kml", "a\\doc.kml"), PONDS, strict=False):
            archive.writestr(name, kml_text(All=[pond]))
    with pytest.raises(BindweedError, match="two files"):
        read_layers(Path("ponds.zip"))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("<NetworkLink><Link><href>ponds.kml</href></Link></NetworkLink>", r"lacks ponds\.kml"),
        ("<GroundOverlay><LatLonBox/></GroundOverlay>", "GroundOverlay"),
        ("<Placemark><Track><coord>3 51 0</coord></Track></Placemark>", "unknown meaning"),
        ("<Placemark><name>Pond</name></Placemark>", r"\(Pond\) has coordinates that are missing"),
        ("<Placemark><Point><coordinates>3,1,51,2</coordinates></Point></Placemark>", "longitude,latitude"),
    ],
)
def test_what_a_kml_holds_beside_its_polygons_is_named(extra, message):
    with pytest.raises(BindweedError, match=message):
        read_layers(write("a.kml", kml_text(All=PONDS).replace("</Document>", f"{extra}</Document>")))


def test_a_kmls_attributes_are_read():
    data = (
        '<ExtendedData><Data name="Plot"><value>7</value></Data><SimpleData name="Dose">2</SimpleData></ExtendedData>'
    )
    (layer,) = read_layers(write("a.kml", kml_text(All=PONDS[:2]).replace("<Polygon>", f"{data}<Polygon>", 1)))
    assert (layer.columns["Plot"].tolist(), layer.columns["Dose"].tolist()) == (["7", None], ["2", None])


@pytest.mark.parametrize("features", [5, "text", {"a": 1}, [5], [[1, 2]]])
def test_json_that_is_not_geojson_is_refused(features):
    with pytest.raises(BindweedError, match=r"a\.json"):
        read_layers(write("a.json", json.dumps({"type": "FeatureCollection", "features": features})))
