"""Charts, as PNG bytes. matplotlib is slow to import, so import this module only to draw."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.core.names import Names
from bindweed_cli.scoring.scores import ClassScore

_MOST_NAMED, _MOST_POINTS = 12, 5_000


def new_figure(columns: int = 1, size: tuple[float, float] = (6, 4.5)) -> tuple[Figure, Any]:
    figure = Figure(figsize=(size[0] * columns, size[1]), layout="constrained")
    axes = figure.subplots(1, columns)
    for one in figure.axes:
        one.grid(alpha=0.3)
    return figure, axes


def png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return file.getvalue()


def add_legend(axes: Axes, marks: list[Any], labels: list[str], **placing: Any) -> None:
    for text in axes.legend(marks[:_MOST_NAMED], labels[:_MOST_NAMED], **placing).get_texts():
        text.set_parse_math(False)  # a $ in a class name is not a formula


def anchors_chart(sizes: Floats, classes: Ints, names: Names, anchors: Floats, average_iou: float) -> bytes:
    figure, axes = new_figure()
    every = len(sizes) // _MOST_POINTS + 1
    sizes, classes = sizes[::every], classes[::every]
    present = np.unique(classes)
    dots = [axes.scatter(*sizes[classes == one].T, s=10, alpha=0.5, linewidths=0) for one in present]
    crosses = axes.scatter(*anchors.T, marker="X", s=110, color="black", edgecolors="white")
    add_legend(axes, [crosses, *dots], ["anchors", *(names[one] for one in present)])
    axes.set(xscale="log", yscale="log", xlabel="width, network pixels", ylabel="height, network pixels")
    axes.set_title(f"Box sizes; average IoU {average_iou:.3f}")
    return png(figure)


def precision_recall_chart(classes: Sequence[ClassScore], iou: float) -> bytes:
    figure, axes = new_figure()
    scored = [one for one in classes if one.curve.labels]
    lines = []
    for one in scored:
        every = len(one.curve.hits) // _MOST_POINTS + 1
        lines += axes.plot(one.curve.recall[::every], one.curve.precision[::every])
    add_legend(axes, lines, [f"{one.name}: AP {one.ap:.3f}" for one in scored])
    axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title=f"At IoU {iou:g}")
    return png(figure)


def training_chart(losses: Sequence[tuple[int, float]], maps: Sequence[tuple[int, float]]) -> bytes:
    """Plot (step, loss) and (step, validation mAP50)."""
    figure, (left, right) = new_figure(2)
    left.plot(*np.reshape(losses, (-1, 2)).T)
    left.set(xlabel="step", title="Training loss", yscale="log")
    right.plot(*np.reshape(maps, (-1, 2)).T, marker="o")
    right.set(xlabel="step", title="Validation mAP50", ylim=(0, 1), xlim=left.get_xlim())
    return png(figure)
