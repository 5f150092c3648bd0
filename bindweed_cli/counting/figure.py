"""The trial's figure: each treatment's weeds with every plot as a dot, and below them its control."""

import io
import textwrap
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bindweed_cli.core.files import portable
from bindweed_cli.counting.report import cell
from bindweed_cli.counting.tables import PLANT_COVER, Measures
from bindweed_cli.counting.treatments import Treatment, t_quantile, values

_STYLE: Any = {"font.size": 9, "text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "bindweed"}
_DOT, _MEAN = "#7fb2d6", "#17324d"
_MOST_PIXELS = 6000


def draw(treatments: Sequence[Treatment], measures: Measures, *, with_control: bool) -> tuple[bytes, bytes]:
    """Return a PNG and an SVG, with a column for cover and one for counts."""
    titles = {PLANT_COVER: "Cover of all plants, %"}
    if measures.weeds:
        weeds, unit = measures.weeds[-1], "m²" if treatments[0].plots[0].m2 else "photo"
        titles = {f"{weeds}_cover_percent": "Weed cover, %", f"{weeds}_count": f"Weed count, per {unit}"}
    rows: list[Treatment | str] = []  # a site or date has a heading
    for site, own in groupby(treatments, lambda one: one.site):
        rows += [site] * bool(site) + [*own]
    placed = {y: row for y, row in enumerate(rows) if isinstance(row, Treatment)}
    size = 1.6 + 3.4 * len(titles), 0.3 + (0.9 + 0.3 * len(rows)) * (1 + with_control)
    png, svg = io.BytesIO(), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about letters that only the SVG's viewer has a font for
        figure = Figure(size, layout=ConstrainedLayoutEngine(h_pad=0.1))
        grid = figure.subplots(1 + with_control, len(titles), sharey=True, squeeze=False)
        for column, (measure, title) in zip(grid.T, titles.items(), strict=True):
            _amounts(column[0], placed, measure, title)
            if with_control:
                _controls(column[1], placed, measure, title)
        names = [textwrap.fill(portable(row if isinstance(row, str) else row.name), 34, max_lines=2) for row in rows]
        for axes in grid.flat:
            axes.set(yticks=range(len(rows)), yticklabels=names, ylim=(len(rows) - 0.5, -0.5), axisbelow=True)
            axes.grid(axis="x", color="#e4e4e4")
            axes.spines[["top", "right", "left"]].set_visible(False)
            axes.tick_params(axis="y", length=0)
            for label, row in zip(axes.get_yticklabels(), rows, strict=False):
                label.set_fontweight("bold" if isinstance(row, str) else "normal")
        figure.supxlabel("Dots are plots. Diamonds are means, and bars their 95% intervals.", size=8, color="#555555")
        figure.savefig(png, format="png", dpi=min(300, _MOST_PIXELS / size[1]))
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return png.getvalue(), svg.getvalue()


def _amounts(axes: Axes, placed: dict[int, Treatment], measure: str, title: str) -> None:
    for y, treatment in placed.items():
        found = values(treatment.plots, measure, as_rate=True)
        if found is None:
            axes.text(0.02, y, "incomplete", va="center", color="#555555", transform=axes.get_yaxis_transform())
            continue
        count, mean = len(found), float(found.mean())
        heights = [y + 0.12 + 0.2 * number / count for number in range(count)]  # equal plots must not hide each other
        axes.plot(found, heights, "o", color=_DOT, markersize=4, markeredgecolor="white", mew=0.4, clip_on=False)
        half = t_quantile(count - 1) * float(found.std(ddof=1)) / count**0.5 if count > 1 else 0
        _interval(axes, y - 0.1, mean, max(0, mean - half), mean + half)
    axes.set(xlabel=title, xlim=(0, None))


def _controls(axes: Axes, placed: dict[int, Treatment], measure: str, title: str) -> None:
    lowest = 0.0
    for y, treatment in placed.items():
        percent, low, high = (treatment.row[f"{measure}_control_{part}"] for part in ("percent", "low", "high"))
        text = cell(treatment.row, f"{measure}_control_percent")
        axes.text(1.04, y, text, va="center", transform=axes.get_yaxis_transform())
        if percent is not None:
            low, high = (percent, percent) if low is None else (low, high)
            _interval(axes, y, percent, low, high)
            lowest = min(lowest, percent, max(low, -100))
    axes.set(xlabel=f"Control of {title.rpartition(',')[0].lower()}, %", xlim=(lowest - 4, 104))


def _interval(axes: Axes, y: float, middle: float, low: float, high: float) -> None:
    axes.plot([low, high], [y, y], color=_MEAN, linewidth=1.3, solid_capstyle="butt")
    axes.plot(middle, y, "D", color=_MEAN, markersize=4.5, clip_on=False)
