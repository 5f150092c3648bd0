"""`detector calc_anchors`."""

from pathlib import Path

import numpy as np

from bindweed_cli.compat.inputs import READER
from bindweed_cli.core import limits
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.datasets.anchors import average_iou, box_sizes, find_anchors, whole_pixels
from bindweed_cli.imaging.photo_files import Size

_LARGEST_GRID = 32  # a width up to this is in cells, as [region] takes its anchors


def calculate_anchors(data: Path, count: int, size: Size, seed: int) -> str:
    """Write Darknet's two files in the working folder, and return its report."""
    anchors_file = OutputFile("anchors.txt", "calc_anchors")
    counters_file = OutputFile("counters_per_class.txt", "calc_anchors")
    dataset = READER.load([data], "train")
    sizes = box_sizes(dataset, size, letterbox=False)
    anchors = find_anchors(sizes, count, seed=seed)
    if size[0] > _LARGEST_GRID:
        pairs = ", ".join(f"{width:3d},{height:3d}" for width, height in whole_pixels(anchors))
    else:
        pairs = ", ".join(f"{width:2.4f},{height:2.4f}" for width, height in anchors)
    classes = max(len(dataset.names), DataFile(data).section.integer("classes", 1, most=limits.CLASSES))
    counters = "counters_per_class = " + ", ".join(map(str, np.bincount(dataset.labels.classes, minlength=classes)))
    counters_file.write(counters)
    anchors_file.write(pairs)
    return (
        f" num_of_clusters = {count}, width = {size[0]}, height = {size[1]} \n"
        f" read labels from {len(dataset.photos)} images \n"
        f" loaded \t image: {len(np.unique(dataset.labels.photos))} \t box: {len(sizes)}\n all loaded. \n\n"
        f" calculating k-means++ ...\n\n{counters}\n\n"
        f" avg IoU = {100 * average_iou(sizes, anchors):2.2f} % \n\n"
        f"Saving anchors to the file: anchors.txt \nanchors = {pairs}"
    )
