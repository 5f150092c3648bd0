"""Finding every plant on georeferenced pictures, and the ground that was seen."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from bindweed_cli.core.boxes import Boxes, Floats, Ints
from bindweed_cli.core.cluster import spread
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.tiles import Tiling, Window
from bindweed_cli.field.ground import Geometry, Local, polygons
from bindweed_cli.field.sheets import Sheet
from bindweed_cli.imaging.photo_files import Size

STREAMS = 2  # each holds about 300 MB; further cores work inside them
_MOST_ENLARGEMENT = 4
_NEAR_ENOUGH = 0.05  # resampling by less would only blur
_SEEN_CELL = 8  # network pixels
_SAME_PLANT_M = 0.2
PIECES = ".pieces-1"  # the number is this format's version


class Piece(NamedTuple):
    """One window's result."""

    boxes: Boxes
    seen: Geometry  # in the sheet's pixels

    def to_bytes(self) -> bytes:
        np.savez(file := io.BytesIO(), seen=np.frombuffer(shapely.to_wkb(self.seen), np.uint8), **vars(self.boxes))
        return file.getvalue()

    @staticmethod
    def from_bytes(data: bytes) -> "Piece":
        with np.load(io.BytesIO(data)) as arrays:
            return Piece(
                Boxes(arrays["xyxy"], arrays["classes"], arrays["scores"]), shapely.from_wkb(arrays["seen"].tobytes())
            )


class Job(NamedTuple):
    sheet: Sheet
    window: Window
    size: Size  # as the network sees it


@dataclass(frozen=True)
class WindowWork:
    detector: Detector
    threshold: float

    def __call__(self, job: Job) -> Piece:
        if (read := job.sheet.read(job.window, job.size)) is None:
            return Piece(Boxes.of(), shapely.Polygon())
        (pixels, has_data), (left, top, right, bottom) = read, job.window
        boxes = self.detector.at_size(job.size)(pixels, self.threshold).clipped()
        x, y = (boxes.cxcywh[:, :2] * job.size).astype(int).T
        if has_data.all():
            return Piece(boxes, shapely.box(*job.window))
        # A cell counts as seen only if all of it was.
        cells = (max(1, job.size[0] // _SEEN_CELL), max(1, job.size[1] // _SEEN_CELL))
        whole = (cv2.resize(has_data.astype(np.float32), cells, interpolation=cv2.INTER_AREA) > 0.999).astype(np.uint8)
        to_sheet = Affine.translation(left, top) @ Affine.scale((right - left) / cells[0], (bottom - top) / cells[1])
        shapes = [shapely.geometry.shape(one) for one, _ in rasterio.features.shapes(whole, whole, transform=to_sheet)]
        return Piece(boxes[has_data[y, x]], shapely.union_all(shapes))


@dataclass(frozen=True)
class Survey:
    """Plants and seen ground, in metres around `place`."""

    place: Local
    points: Floats
    classes: Ints
    scores: Floats
    radii: Floats
    seen: Geometry


class Surveyor:
    def __init__(self, sheets: Sequence[Sheet], work: WindowWork, mm_per_pixel: float | None) -> None:
        self._sheets, self._work = sheets, work
        if not mm_per_pixel:
            notes.warning(
                "The model's ground scale is unknown, so the pixels are used as they are. --mm-per-pixel gives it."
            )
        self._tilings, self.jobs = [], []
        for sheet in sheets:
            scale = sheet.mm_per_pixel / (mm_per_pixel or sheet.mm_per_pixel.min())
            scale[np.abs(scale - 1) < _NEAR_ENOUGH] = 1
            if scale.max() > _MOST_ENLARGEMENT:
                raise BindweedError(
                    f"{sheet.path} has pixels of {sheet.mm_per_pixel.max():.3g} mm, far too coarse for a "
                    "model that works at "
                    f"{mm_per_pixel or sheet.mm_per_pixel.min():.3g} mm: "
                    "weeds would be missed, and their ground called clean. Fly lower, or train a model at this scale."
                )
            self._tilings.append(tiling := Tiling.over(sheet.size, float(scale.max()), work.detector.record))
            for window in tiling.windows:
                width, height = np.maximum(1, np.subtract(window[2:], window[:2]) * scale).round().astype(int).tolist()
                self.jobs.append(Job(sheet, window, (width, height)))

    def pieces(self, out: OutputFolder, cluster: str | None) -> Iterator[Piece]:
        """Yield each window's result. It is kept on disk too, so a killed run does only what is left."""
        names = [f"{PIECES}/{index}.npz" for index in range(len(self.jobs))]
        done = set(filter(out.is_current, names))
        if done:
            notes.info(f"Carrying on from {len(done):,} of {len(names):,} windows that an earlier run finished.")
        fresh = spread(
            self._work, (job for job, name in zip(self.jobs, names, strict=True) if name not in done), cluster, STREAMS
        )
        for name in names:
            if name in done:
                yield Piece.from_bytes((out.path / name).read_bytes())
            else:
                out.write(name, (piece := next(fresh)).to_bytes())
                yield piece

    def join(self, pieces: Iterator[Piece]) -> Survey:
        place, rows, seen = self._sheets[0].place, [], []
        for number, (sheet, tiling) in enumerate(zip(self._sheets, self._tilings, strict=True)):
            own = list(islice(pieces, len(tiling.windows)))
            boxes = tiling.merge([piece.boxes for piece in own])
            radii = np.hypot(*(boxes.sizes * sheet.size * sheet.mm_per_pixel / 2000).T)
            points = sheet.locate(boxes.cxcywh[:, :2] * sheet.size, place.crs)
            rows.append(np.column_stack([points, boxes.classes, boxes.scores, radii, np.full(len(boxes), number)]))
            outline = shapely.segmentize(shapely.union_all([piece.seen for piece in own]).simplify(0), 4096)
            seen += list(polygons(shapely.transform(outline, partial(sheet.locate, crs=place.crs))))
        if next(pieces, None) or not seen:  # asking once more lets a progress bar finish
            raise BindweedError(f"{self._sheets[0].path} shows no ground: all of it is empty or masked.")
        table = np.vstack(rows)
        table = _without_repeats(table) if len(rows) > 1 else table
        return Survey(
            place, table[:, :2], table[:, 2].astype(np.int64), table[:, 3], table[:, 4], shapely.union_all(seen)
        )


def _without_repeats(table: Floats) -> Floats:
    """Drop a plant that an earlier picture shows at the same spot. Farther apart, both stay, and both get sprayed."""
    points = shapely.points(table[:, :2])
    later, earlier = shapely.STRtree(points).query(points, "dwithin", _SAME_PLANT_M)
    repeats = later[(table[later, 2] == table[earlier, 2]) & (table[later, 5] > table[earlier, 5])]
    return np.delete(table, repeats, axis=0)
