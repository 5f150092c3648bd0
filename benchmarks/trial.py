"""A herbicide trial made of labelled photos: is the control right, as photos and as a mosaic, and how does it scale?

python benchmarks/trial.py DATASET MODEL OUT [TIMES]

The photos need masks and one landscape size. They are sorted by true weed cover into four doses of five blocks each.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import rasterio
import shapely

from bindweed_cli import read_photo
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask

DOSES, BLOCKS = ("untreated", "dose 1", "dose 2", "dose 3"), 5
MM_PER_PIXEL, CRS = 1.0, "EPSG:32631"  # made up, and the same for the model and the mosaic


def count(out: Path, *arguments: object) -> tuple[dict, float, float]:
    """Return the tables, the CPU seconds and the peak memory in MB."""
    call = [sys.executable, "-m", "bindweed_cli", "count", *arguments, "--control", DOSES[0], "--out", out, "--json"]
    process = subprocess.Popen(list(map(str, call)), stdout=subprocess.PIPE)
    printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return json.loads(printed), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def lay_out(rows: list[dict], out: Path) -> list[object]:
    """Write the photos side by side as a GeoTIFF, ten to a row, with a polygon round each."""
    height, width = read_photo(rows[0]["photo"]).shape[:2]
    transform = rasterio.Affine(MM_PER_PIXEL / 1000, 0, 500_000, 0, -MM_PER_PIXEL / 1000, 5_650_000)
    size, features = (10 * width, -(-len(rows) // 10) * height), []
    with rasterio.open(f"{out}.tif", "w", "GTiff", *size, 3, CRS, transform, "uint8", tiled=True) as file:
        for number, row in enumerate(rows):
            left, top = number % 10 * width, number // 10 * height
            pixels = read_photo(row["photo"]).transpose(2, 0, 1)[::-1]
            file.write(pixels, window=((top, top + height), (left, left + width)))
            corners = [transform @ (left, top), transform @ (left + width, top + height)]
            shape = shapely.geometry.mapping(shapely.box(*np.ravel(corners)))
            features.append({"type": "Feature", "properties": row | {"photo": None}, "geometry": shape})
    crs = {"type": "name", "properties": {"name": CRS}}
    Path(f"{out}.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return [f"{out}.tif", "--plots", f"{out}.geojson", "--mm-per-pixel", MM_PER_PIXEL, "--photo-side", width]


def main(labelled: str, model: str, out: Path, times: int = 10) -> None:
    out.mkdir(parents=True, exist_ok=True)
    dataset = Reader().load([labelled])
    size, weed = read_photo(dataset.photos[0].path).shape[1::-1], dataset.names.index("weed") + 1
    true = np.array([100 * np.mean(read_mask(dataset, index, size) == weed) for index in range(len(dataset.photos))])
    by_dose, rng, rows = np.array_split(np.argsort(-true), len(DOSES)), np.random.default_rng(0), []
    for dose, members in enumerate(by_dose):
        for turn, index in enumerate(rng.permutation(members)):
            block, photo = turn % BLOCKS + 1, os.path.abspath(dataset.photos[index].path)
            rows.append({"photo": photo, "plot": 100 * block + dose + 1, "block": block, "treatment": DOSES[dose]})
    lines = [rows[0], *(row.values() for row in rows)]
    (out / "plots.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    photos = count(out / "photos.csv", *(row["photo"] for row in rows), "--plots", out / "plots.csv", "--model", model)
    mosaic = count(out / "mosaic.csv", *lay_out(rows, out / "field"), "--model", model)
    print(
        f"| Treatment | True weed cover, % | Photos | Mosaic | True control, % | Photos (95%) | Mosaic |\n{'|---' * 7}|"
    )
    for members, *found in zip(by_dose, photos[0]["treatments"], mosaic[0]["treatments"], strict=True):
        covers = [true[members].mean(), *(row["weed_cover_percent_mean"] for row in found)]
        controls = [100 * (1 - covers[0] / true[by_dose[0]].mean())]
        controls += [row["weed_cover_percent_control_percent"] for row in found]
        cells = [f"{one:.2f}" for one in covers] + ["-" if one is None else f"{one:.0f}" for one in controls]
        low, high = (found[0][f"weed_cover_percent_control_{part}"] for part in ("low", "high"))
        cells[4] += "" if low is None else f" ({low:.0f} to {high:.0f})"
        print(f"| {found[0]['treatment']} | {' | '.join(cells)} |")
    more = [row | {"plot": f"{copy}-{row['plot']}"} for copy in range(times) for row in rows]
    larger = count(out / "larger.csv", *lay_out(more, out / "larger"), "--model", model)
    for tables, seconds, megabytes in (mosaic, larger):
        print(f"{len(tables['photos'])} polygons: {seconds:.1f} s of CPU, {megabytes:.0f} MB")


if __name__ == "__main__":
    with rasterio.Env(GDAL_CACHEMAX=2**24):  # a child's peak memory starts from this process's
        main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), *map(int, sys.argv[4:]))
