"""Clean photos and their suggested boxes, in the forms that labelImg, CVAT and Label Studio import."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.files import distinct_stems
from bindweed_cli.core.names import Names, format_names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.datasets.dataset import Annotations, Dataset
from bindweed_cli.datasets.formats.coco import format_coco
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.imaging.images import encode_jpeg, read_photo
from bindweed_cli.imaging.photo_files import Size, read_header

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


def write_for_editors(
    paths: Sequence[str], found: Sequence[Boxes], names: Names, origin: str, out: OutputFolder
) -> None:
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
