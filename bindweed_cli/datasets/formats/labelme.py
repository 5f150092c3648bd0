"""The JSON of LabelMe and X-AnyLabeling, a file per photo."""

import io
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_ends, read_json
from bindweed_cli.core.names import checked_names
from bindweed_cli.datasets.dataset import SOIL_NAME, Fault, Photo
from bindweed_cli.datasets.formats.documents import NOT_PLANTS, Document, Plant, Side, located
from bindweed_cli.datasets.formats.points import Point
from bindweed_cli.datasets.outlines import extent, traced
from bindweed_cli.imaging.photo_files import Size

_LEAST_POINTS = {
    **dict.fromkeys(("rectangle", "circle", "mask"), 2),
    **dict.fromkeys(("rotation", "oriented_rectangle", "quadrilateral", "cuboid"), 4),
    **dict.fromkeys(("line", "linestrip"), np.inf),
    "polygon": 3,
}


class _Shape(Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None
    mask: bytes | None = None  # a PNG of the box


class _Document(Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_width: Side | None = None
    image_height: Side | None = None


def is_labelme(path: str) -> bool:
    ends = read_ends(path, 2**16)
    return b'"shapes"' in ends or b'"imagePath"' in ends


def read_labelme(photo: Photo) -> Document:
    document = read_json(photo.label_path, _Document, "LabelMe JSON")
    written_size = int(document.image_width or 0), int(document.image_height or 0)
    photo, size = located(photo, document.image_path or "", written_size)
    groups: dict[tuple[str, object], list[_Shape]] = {}  # the parts of one plant share a group
    warnings, points = [], []
    for number, shape in enumerate(document.shapes, 1):
        (name,) = checked_names([str(shape.label)], f"shape {number}")
        kind = shape.shape_type or "polygon"
        if kind in ("point", "points"):
            name = SOIL_NAME if name == "_background_" else name
            points += [Point(photo.path, x / size[0], y / size[1], name) for x, y in shape.points]
        elif kind not in _LEAST_POINTS:
            raise BindweedError(f"shape {number} is a {kind[:30]!r}, which is not read. Draw a rectangle or a polygon.")
        elif len(shape.points) < _LEAST_POINTS[kind] or name in NOT_PLANTS:
            message = f"shape {number}, a {kind} of {name}, marks no plant's area, so it is skipped."
            warnings.append(Fault("skipped shape", photo.label_path, 0, message, fatal=False))
        else:
            group = (number,) if shape.group_id is None else shape.group_id
            groups.setdefault((name, group), []).append(shape)
    return Document(photo, [_plant(name, shapes, size) for (name, _), shapes in groups.items()], warnings, points)


def _plant(name: str, shapes: Sequence[_Shape], size: Size) -> Plant:
    boxes, outline = [], []
    for shape in shapes:
        points = np.array(shape.points)
        if shape.shape_type == "polygon" or not shape.shape_type:
            outline.append(points / size)
        elif shape.shape_type == "circle":
            radius = np.hypot(*(points[1] - points[0]))
            boxes.append(np.array([points[0] - radius, points[0] + radius]) / size)
        elif shape.mask and (painted := _painted(shape.mask, points.min(axis=0), size)):
            outline += painted
        else:
            boxes.append(points / size)
    return Plant(name, extent(boxes + outline), any(shape.difficult for shape in shapes), outline=outline)


def _painted(png: bytes, corner: Floats, size: Size) -> list[Floats]:
    import PIL.Image

    try:
        with PIL.Image.open(io.BytesIO(png), formats=["PNG"]) as picture:
            if picture.width > size[0] + 1 or picture.height > size[1] + 1:
                raise BindweedError("a shape's mask is larger than the photo.")
            inside = np.asarray(picture.convert("L")) > 0
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError):
        raise BindweedError("a shape's mask is damaged.") from None
    return traced(inside, (int(corner[0]), int(corner[1])), size)
