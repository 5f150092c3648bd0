"""Counts and cover, as tables per photo and per plot. What was not counted is blank, never zero."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.core.names import Names
from bindweed_cli.counting.columns import tells_plots_apart
from bindweed_cli.counting.plots import Place

Row = dict[str, object]
FAILED = "failed: "
CLASS_MAP, GREEN_IN_BOXES = "class map", "green in boxes"
_CM2_PER_M2 = 10_000


class Counted(NamedTuple):
    place: Place
    counts: Ints
    cover: Floats  # each class's share of the photo
    cover_method: str = ""  # empty where there is no cover
    error: str | None = None


def photo_rows(counted: Sequence[Counted], names: Names) -> list[Row]:
    rows = []
    for one in counted:
        row: Row = {
            "photo": one.place.photo,
            "plot": one.place.plot,
            "status": FAILED + one.error if one.error else "ok",
        }
        rows.append(_with_facts(row | _figures([one], names), one.place.facts))
    return rows


def plot_rows(counted: Sequence[Counted], names: Names) -> list[Row]:
    """A column of the user's table is kept if it has one value in each plot."""
    plots: dict[tuple[str, ...], list[Counted]] = {}
    for one in counted:
        if one.place.plot:
            plots.setdefault(one.place.plot_key, []).append(one)
    titles = [
        title
        for title in counted[0].place.facts
        if all(len({one.place.facts[title].casefold() for one in own}) == 1 for own in plots.values())
    ]
    rows = []
    for own in plots.values():
        place, failed = own[0].place, sum(bool(one.error) for one in own)
        row: Row = {"plot": place.plot, "photos": len(own), "photos_failed": failed, **_figures(own, names)}
        rows.append(_with_facts(row, {title: place.facts[title] for title in titles}))
    return rows


def summary_columns(rows: Sequence[Row], names: Names) -> tuple[list[str], list[str]]:
    """Return the columns that tell the rows apart, and those of the main figures."""
    first, *others = rows[0]
    design = [title for title in others if tells_plots_apart(title)] if first == "plot" else []
    return [first, *design], [f"{name}_{figure}" for name in names for figure in ("count", "cover_percent")]


def _with_facts(row: Row, facts: Mapping[str, str]) -> Row:
    """The user's own `weed_count` must not replace ours."""
    for title, value in facts.items():
        while title in row:
            title = f"table_{title}"
        row[title] = value
    return row


def _figures(photos: Sequence[Counted], names: Names) -> Row:
    """Rates come from the photos that worked. A sum that lacks a photo would be too low, so it is blank."""
    good = [one for one in photos if not one.error]
    is_whole, has_cover = len(good) == len(photos), bool(good) and all(one.cover_method for one in good)
    areas = [one.place.area_m2 for one in good if one.place.area_m2]
    area = sum(areas) if good and len(areas) == len(good) else None
    figures: Row = {"area_m2": area}
    leaves: Row = {}
    for index, name in enumerate(names):
        count = sum(int(one.counts[index]) for one in good)
        share = 0.0
        if has_cover:
            share = float(np.average([one.cover[index] for one in good], weights=areas if area else None))
        figures[f"{name}_count"] = count if is_whole else None
        figures[f"{name}_per_m2"] = count / area if area else None
        figures[f"{name}_cover_percent"] = 100 * share if has_cover else None
        leaves[f"{name}_leaf_cm2"] = share * area * _CM2_PER_M2 if area and has_cover and is_whole else None
    return figures | leaves | {"cover_method": good[0].cover_method if has_cover else None}
