"""The main figures as text, for the terminal, the figure and the page."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from bindweed_cli.core.errors import plural
from bindweed_cli.counting.plots import design_columns
from bindweed_cli.counting.tables import PLANT_COVER, Measures, Row, rounded
from bindweed_cli.model.record import Record


class Summary(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int


def summaries(tables: dict[str, list[Row]], measures: Measures) -> dict[str, Summary]:
    """Summarise the plots, or else the photos, and any treatments."""
    name = "plots" if tables["plots"] else "photos"
    found = {name: _summary(tables[name], [name[:-1]], [*_main(measures.classes), PLANT_COVER, "seen_percent"])}
    if tables["treatments"]:
        main = _main(measures.weeds[-1:]) or [PLANT_COVER]
        shown = [measure + ending for measure in main for ending in ("_mean", "_control_percent")]
        found["treatments"] = _summary(tables["treatments"], [], ["plots", *shown])
    return found


def cell(row: Row, title: str) -> str:
    """Write a mean with its standard error, and a control with its interval. Only total control reads 100."""
    value = rounded(title, row[title])
    if value is None:
        return "-"
    if title.endswith("_control_percent"):
        parts = (row[title.removesuffix("percent") + part] for part in ("percent", "low", "high"))
        percent, *bounds = (100 if one == 100 else min(99, round(one)) for one in parts if one is not None)
        interval = " to ".join(map(str, bounds)) or "no interval"
        return f"{percent} ({interval})" if bounds or value else "0"
    if title.endswith("_mean") and (error := row[title.removesuffix("mean") + "se"]):
        # At most two digits of the error, and three of the mean
        decimals = min(3, max(0, 1 - math.floor(math.log10(max(error, row[title] / 10)))))
        return f"{row[title]:.{decimals}f} ± {error:.{decimals}f}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def reliability(record: Record | None) -> list[str]:
    """Say how far the figures of this model, or of none, can be trusted."""
    if record is None:
        return ["Without --model, only the cover of all plants is given. No error was measured on photos like these."]
    known = record.accuracy
    if known is None:
        return ["No errors were measured for this model. Measure them on labelled photos, with bindweed map."]
    lines = [
        f"The model was checked on {plural(known.photos, 'labelled photo')} that it had not learned, at its own "
        "threshold. On photos like those, the mean absolute error (and mean error) per photo is:"
    ]
    for number, name in enumerate(record.names):
        count, cover = f"{known.count_error[number]:.1f} plants ({known.count_bias[number]:+.1f})", "not measured"
        if known.cover_error and known.cover_bias:
            cover = f"{known.cover_error[number]:.2f} points ({known.cover_bias[number]:+.2f})"
        lines.append(f"{name}: count {count}, cover {cover}.")
    return lines


def _main(names: Iterable[str]) -> list[str]:
    return [name + ending for name in names for ending in ("_cover_percent", "_count")]


def _summary(rows: list[Row], first: list[str], figures: list[str]) -> Summary:
    labels = first + design_columns(rows[0])
    titles = labels + [title for title in dict.fromkeys(figures) if title in rows[0]]
    return Summary(list(map(_heading, titles)), [[cell(row, title) for title in titles] for row in rows], len(labels))


def _heading(title: str) -> str:
    if title.endswith("_control_percent"):
        return "control % (95% interval)"
    return title.replace("_percent", " %").replace("_mean", " ± SE").replace("_", " ")
