"""Counts and cover, per photo and per plot. What was not counted is blank, never zero."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats, Ints
from bindweed_cli.counting.plots import SITE_OR_DATE, Place, with_role
from bindweed_cli.detect.detector import Detector

Row = dict[str, Any]
PLANT_COVER, ALL_WEEDS = "plant_cover_percent", "all_weeds"
_CM2_PER_M2 = 10_000
_WHOLE = 0.995  # of a polygon; the rest is rounding at its edge


class Counted(NamedTuple):
    place: Place
    counts: Ints | None = None  # by class
    cover: Floats | None = None  # each class's share of the ground that was seen
    error: str | None = None
    seen: float | None = None  # the share of a mosaic's polygon that showed usable ground

    @property
    def status(self) -> str:
        if self.error:
            return f"failed: {self.error}"
        return "ok" if self.seen is None or self.seen >= _WHOLE else f"partly seen: {math.floor(100 * self.seen)}%"


class Plot(NamedTuple):
    place: Place  # of its first photo
    photos: list[Counted]
    figures: Row
    m2: float | None = None  # if all photos of the trial have an area


class Measures(NamedTuple):
    """What the tables hold."""

    classes: dict[str, list[int]]  # the model's classes that each name stands for
    weeds: list[str]  # the names that are of weeds. The last stands for all of them.
    cover_method: str

    @staticmethod
    def of(detector: Detector, by_class: bool) -> "Measures":
        names, weeds = (detector.names, detector.record.weeds or []) if by_class else ((), [])
        titles = [f"class_{name}" if name in ("plant", ALL_WEEDS) and len(names) > 1 else name for name in names]
        classes = {title: [number] for number, title in enumerate(titles)} | ({ALL_WEEDS: weeds} if weeds[1:] else {})
        of_weeds = [title for title, numbers in classes.items() if numbers[0] in weeds]
        return Measures(classes, of_weeds, "class map" if detector.has_masks else "green in boxes")


def photo_rows(counted: Sequence[Counted], measures: Measures) -> list[Row]:
    rows = []
    for one in counted:
        row = {"photo": one.place.photo, "plot": one.place.plot, "status": one.status, **figures([one], measures)}
        rows.append(_with_facts(row, one.place.facts))
    return rows


def gather_plots(counted: Sequence[Counted], measures: Measures) -> list[Plot]:
    """Return the plots of each site and date, in natural order."""
    plots: dict[tuple[str, ...], list[Counted]] = {}
    for one in counted:
        if one.place.plot:
            plots.setdefault(one.place.plot_key, []).append(one)
    sites = with_role(counted[0].place.facts, SITE_OR_DATE)
    ordered = sorted(plots.values(), key=lambda own: natural(own[0].place.key(sites) + own[0].place.plot_key))
    has_area = all(one.place.area_m2 for own in ordered for one in own)
    return [Plot(own[0].place, own, figures(own, measures), _area(own) if has_area else None) for own in ordered]


def plot_rows(plots: Sequence[Plot]) -> list[Row]:
    """A column of the user's table is kept if it has one value in each plot."""
    titles = [
        title
        for title in (plots[0].place.facts if plots else ())
        if all(len({one.place.key([title]) for one in plot.photos}) == 1 for plot in plots)
    ]
    rows = []
    for place, photos, own, _ in plots:
        row = {"plot": place.plot, "photos": len(photos), "photos_failed": sum(bool(one.error) for one in photos)}
        if photos[0].seen is not None:
            seen, areas = zip(*((one.seen, one.place.area_m2) for one in photos), strict=True)
            row["seen_percent"] = 100 * float(np.average(seen, weights=areas))
        rows.append(_with_facts(row | own, {title: place.facts[title] for title in titles}))
    return rows


def figures(photos: Sequence[Counted], measures: Measures) -> Row:
    """Rates come from the ground that was seen. A sum that lacks some would be too low, so it is blank."""
    good = [one for one in photos if not one.error]
    is_whole = all(one.status == "ok" for one in photos)
    seen_m2 = [one.place.area_m2 * (one.seen or 1) for one in good if one.place.area_m2]
    area = sum(seen_m2) if len(seen_m2) == len(good) else None
    counts = [one.counts for one in good if one.counts is not None]
    covers = [one.cover for one in good if one.cover is not None]
    cover = np.average(covers, 0, seen_m2 if area else None) if good and len(covers) == len(good) else None
    row: Row = {"area_m2": _area(good) if area else None}
    leaf_areas: Row = {}
    for name, classes in measures.classes.items():
        count = sum(int(one[classes].sum()) for one in counts)
        share = None if cover is None else float(cover[classes].sum())
        row[f"{name}_count"] = count if is_whole else None
        row[f"{name}_per_m2"] = count / area if area else None
        row[f"{name}_cover_percent"] = None if share is None else 100 * share
        leaf_areas[f"{name}_leaf_cm2"] = share * area * _CM2_PER_M2 if area and share is not None and is_whole else None
    row[PLANT_COVER] = None if cover is None else 100 * float(cover.sum())
    return row | leaf_areas | {"cover_method": None if cover is None else measures.cover_method}


def natural(texts: Iterable[str], number: str = r"\d+") -> list[tuple[list[str | float], str]]:
    """Return a sort key that puts plot 2 before plot 10."""
    key = []
    for text in texts:
        parts = enumerate(re.split(f"({number})", text))
        key.append(([float(part.replace(",", ".")) if at % 2 else part for at, part in parts], text))
    return key


def rounded(title: str, value: Any) -> Any:
    """Keep three significant digits of a measure, with at most three decimals, and one decimal of a control."""
    if not isinstance(value, float) or not value or title == "area_m2":
        return value
    decimals = min(3, max(0, 2 - math.floor(math.log10(abs(value)))))
    return round(value, 1 if re.search("_control_(percent|low|high)$", title) else decimals) + 0.0  # never -0


def _area(photos: Sequence[Counted]) -> float:
    return sum(one.place.area_m2 or 0 for one in photos)


def _with_facts(row: Row, facts: Mapping[str, str]) -> Row:
    """The user's own `weed_count` must not replace ours."""
    for title, value in facts.items():
        while title in row:
            title = f"table_{title}"
        row[title] = value
    return row
