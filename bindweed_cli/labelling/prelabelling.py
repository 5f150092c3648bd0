"""`prelabel`: from a folder of photos to the few most worth correcting in an editor, with suggested boxes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bindweed_cli.core.boxes import Boxes, Flags, Floats, Ints
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.files import distinct_stems
from bindweed_cli.core.names import Names, class_numbers, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.coco import format_coco
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.overlaps import overlapping_photos
from bindweed_cli.detect.detector import Detector
from bindweed_cli.imaging.images import encode_jpeg, read_photo, read_small, shrunk, size_of
from bindweed_cli.imaging.photo_files import Size, read_header
from bindweed_cli.imaging.vegetation import Mask, boxed, clear_vegetation
from bindweed_cli.labelling.pictures import read_ground
from bindweed_cli.model.record import Record
from bindweed_cli.model.suppression import best_class_only

_SIDE, _LEAF_GAP = 640, 0.024  # green within this share of the longer side is one plant
_LEAST_AREA, _SLACK = 0.00012, 0.008  # shares of the photo; people draw boxes a little loose
_LEAST_BOXED = 0.5  # of all vegetation, for a model to count as fitting
_ROW_SIDE, _ROW_CONTRAST, _ON_ROW = 96, 0.8, 0.25
GUIDE = "README.txt"
_GUIDE_TEXT = """These boxes are {origin}. Nobody has checked them.
Correct every photo, and box every plant: one without a box is taught as soil.

labelImg      In this folder, run: labelImg photos photos/classes.txt photos
              The second argument keeps your class names. Save in the YOLO format.
CVAT          Make a task from the photos, with the labels of photos/classes.txt.
              Upload cvat/drafts.json as annotations in COCO 1.0. Export in COCO 1.0.
Label Studio  Serve this folder as local files, and add photos/ as local storage.
              Use label-studio/config.xml, and import label-studio/tasks.json. Export in YOLO or COCO.

Then train on the editor's export or, after labelImg: bindweed train photos --out model
"""


class PhotoSummary(NamedTuple):
    path: str
    from_model: Boxes
    clumps: Floats  # the corners of each clump of vegetation
    green: float  # the share of the photo
    green_boxed: float  # the same, inside the model's boxes
    doubt: float  # the model's boxes, weighed by how near each scored to the threshold
    appearance: Floats


class Prelabelled(NamedTuple):
    paths: list[str]
    suggestions: list[Boxes]
    names: Names
    origin: str


def summarise(path: str, detector: Detector | None, threshold: float | None) -> PhotoSummary | BindweedError:
    """Summarise a photo, or say why not. The threshold defaults to the model's."""
    if threshold is None:
        threshold = detector.record.threshold if detector else 0
    try:
        picture, small = read_ground(path, _SIDE, detector, needs_colour=not detector or detector.needs_colour)
        faint = best_class_only(detector(picture, threshold / 2)).clipped() if detector else Boxes.of()
    except BindweedError as error:
        return error
    found, vegetation = faint[faint.scores > threshold], clear_vegetation(small)
    clumps = find_clumps(vegetation, round(_LEAF_GAP * max(vegetation.shape)))
    corners = clumps.xyxy[clumps.areas >= _LEAST_AREA * vegetation.size] + _SLACK * np.array([-1, -1, 1, 1])
    green, green_boxed = (np.count_nonzero(mask) / mask.size for mask in (vegetation, vegetation & boxed(found, small)))
    colours = np.ravel(cv2.meanStdDev(cv2.cvtColor(small, cv2.COLOR_BGR2Lab)))
    return PhotoSummary(
        path,
        found,
        corners,
        green,
        green_boxed,
        doubt=float((1 - np.abs(faint.scores / max(threshold, 0.01) - 1)).clip(0).sum()),
        appearance=np.array([*colours, np.sqrt(green), np.log1p(len(corners))]),
    )


def pick(photos: Sequence[PhotoSummary], count: int, seed: int) -> list[PhotoSummary]:
    """Group the photos by how they look, and take from each group the most doubtful that overlaps no other pick."""
    from sklearn.cluster import KMeans  # takes a second to import

    looks = np.array([photo.appearance for photo in photos])
    looks = (looks - looks.mean(axis=0)) / looks.std(axis=0).clip(1e-6)
    groups = KMeans(min(count, len(np.unique(looks, axis=0))), n_init=4, random_state=seed).fit_predict(looks)
    # Without a model, a photo with more plants teaches more.
    worth = np.array([photo.doubt + len(photo.clumps) / 100 for photo in photos])
    order = np.lexsort((-worth, groups))
    rank = np.empty(len(photos), np.int64)
    rank[order] = np.arange(len(photos)) - np.searchsorted(groups[order], groups[order])
    overlaps = set(map(frozenset, overlapping_photos([photo.path for photo in photos])))
    picked: list[int] = []
    for index in np.lexsort((-worth, rank)).tolist():
        repeats = ({index, other} in overlaps or (looks[index] == looks[other]).all() for other in picked)
        if len(picked) < count and not any(repeats):
            picked.append(index)
    return [photos[index] for index in sorted(picked)]


def prelabel(
    photos: Sequence[PhotoSummary],
    out: OutputFolder,
    *,
    record: Record | None = None,
    model_title: str = "the bundled model",
    names: Names = (),
    crops: Sequence[str] = (),
    count: int = 50,
    rows: bool = False,
    seed: int = 0,
) -> Prelabelled:
    """Pick photos, and write them with the boxes of the model whose `record` is given, or of clumps of vegetation."""
    if record and sum(one.green_boxed for one in photos) < _LEAST_BOXED * sum(one.green for one in photos):
        notes.info("The model misses most of the vegetation, so clumps of vegetation are boxed instead.")
        record = None
    names = names or (record.names if record and len(record.names) >= 1 + rows else ("crop", "weed"))
    crop, weed = _crop_and_weed(names, crops, record) if rows or not record else (0, 0)
    picked, suggestions, rowless = pick(photos, count, seed), [], 0
    for photo in picked:
        boxes = photo.from_model if record else Boxes.of(photo.clumps, np.full(len(photo.clumps), weed)).clipped()
        if rows and (is_crop := on_rows(clear_vegetation(read_small(photo.path, _SIDE)), boxes)) is not None:
            boxes = replace(boxes, classes=np.where(is_crop, crop, weed))
        elif rows:
            rowless += 1
        suggestions.append(boxes)
    if rowless:
        notes.info(f"No rows were visible in {plural(rowless, 'picked photo')}.")
    origin = f"model-labelled suggestions, from {model_title if record else 'a vegetation mask'}"
    result = Prelabelled([photo.path for photo in picked], suggestions, names, origin)
    _write_for_editors(out, *result)
    return result


def _crop_and_weed(names: Names, stated: Sequence[str], record: Record | None) -> tuple[int, int]:
    """Return a class for plants on a row, and one for the others. The user's own names have the crop first."""
    crops = class_numbers(stated, names) if stated else [0]
    if record and record.names == names and not stated:
        crops = sorted(set(range(len(names))) - set(record.require_weeds()))
    weeds = sorted(set(range(len(names))) - set(crops))
    if not (crops and weeds):
        raise BindweedError("This needs a class that is crop, and one that is not. Give --classes and --crop.")
    return crops[0], weeds[0]


def on_rows(vegetation: Mask, plants: Boxes) -> Flags | None:
    """Mark the plants on crop rows: the straight lines whose green cover differs most. None if no rows show."""
    size = shrunk(size_of(vegetation), _ROW_SIDE)
    green = cv2.resize(vegetation, size, interpolation=cv2.INTER_AREA).ravel() / 255
    places = np.indices(size[::-1]).reshape(2, -1)[::-1].T + 0.5
    best, best_spread = None, _ROW_CONTRAST * green.mean()
    for angle in np.radians(np.arange(0, 180, 3)):
        lines = _lines(places, angle)
        cover = _smoothed(np.bincount(lines, green)) / _smoothed(np.bincount(lines)).clip(100)
        if (spread := cover[lines].std()) > best_spread:
            at_plants = cover.take(_lines(plants.cxcywh[:, :2] * size, angle), mode="clip")
            best, best_spread = at_plants > _ON_ROW * cover.max(), spread
    return best


def _lines(places: Floats, angle: float) -> Ints:
    """Number the lines of pixels that run across this direction, and return each place's."""
    return (places @ np.array([np.cos(angle), np.sin(angle)]) + 2 * _ROW_SIDE).astype(int)


def _smoothed(values: ArrayLike) -> Floats:
    return np.convolve(np.asarray(values), np.ones(5), "same")


def _write_for_editors(out: OutputFolder, paths: list[str], found: list[Boxes], names: Names, origin: str) -> None:
    """Write clean photos and their boxes in the forms that labelImg, CVAT and Label Studio import."""
    stems, headers = distinct_stems(paths, [Path(path).stem for path in paths], "_"), list(map(read_header, paths))
    files, sizes = [f"{stem}.jpg" for stem in stems], [header.size for header in headers]
    tasks = [_task(*one, names, origin) for one in zip(files, sizes, found, strict=True)]
    texts = {f"photos/{stem}.txt": format_labels(boxes) for stem, boxes in zip(stems, found, strict=True)} | {
        "photos/classes.txt": format_names(names),
        "cvat/drafts.json": format_coco(Dataset(origin, names, [], Annotations.gather(found)), files, sizes, origin),
        "label-studio/tasks.json": json.dumps(tasks),
        "label-studio/config.xml": _config(names),
        GUIDE: _GUIDE_TEXT.format(origin=origin),
    }
    out.replace_all([*texts, *(f"photos/{file}" for file in files)], reading=paths)
    for path, file, header in zip(paths, files, headers, strict=True):
        # Editors disagree on EXIF orientation and on other formats, so only plain JPEGs are copied as they are.
        is_plain = header.is_jpeg and header.orientation == 1
        out.write(f"photos/{file}", Path(path).read_bytes() if is_plain else encode_jpeg(read_photo(path), 97))
    for name, text in texts.items():
        out.write(name, text)


def _task(file: str, size: Size, boxes: Boxes, names: Names, origin: str) -> dict[str, object]:
    percents = (100 * np.hstack([boxes.xyxy[:, :2], boxes.sizes])).round(4).tolist()
    regions = [dict(zip(("x", "y", "width", "height"), row, strict=True), rotation=0) for row in percents]
    results = [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": size[0],
            "original_height": size[1],
            "value": region | {"rectanglelabels": [names[class_id]]},
        }
        for number, (region, class_id) in enumerate(zip(regions, boxes.classes, strict=True))
    ]
    return {
        "data": {"image": f"/data/local-files/?d=photos/{quote(file)}"},
        "predictions": [{"model_version": origin, "result": results}],
    }


def _config(names: Names) -> str:
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    labels = SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in names:
        SubElement(labels, "Label", value=name)
    indent(view)
    return tostring(view, encoding="unicode") + "\n"
