"""Each treatment's means, and its control of weeds. Plots are the replicates, and sites and dates stay apart."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.counting.abbott import Control, abbott
from bindweed_cli.counting.plots import BLOCK, SITE_OR_DATE, TREATMENT, Place, with_role
from bindweed_cli.counting.tables import Measures, Plot, Row, natural

_SUMS = ("_count", "_leaf_cm2")
_KINDS = {"_count": "count", "_per_m2": "count", "_cover_percent": "cover", "_leaf_cm2": "cover"}


class Treatment(NamedTuple):
    site: str  # and date
    name: str
    plots: list[Plot]
    row: Row

    @property
    def title(self) -> str:
        return f"{self.name} ({self.site})" if self.site else self.name


def treatment_name(place: Place) -> str:
    """Two doses of one product are two treatments."""
    return " ".join(filter(None, (place.facts[title] for title in with_role(place.facts, TREATMENT))))


def find_control(places: Sequence[Place], control: str) -> str:
    """Return the full name of the treatment that `control` names, with or without its dose."""
    wanted = " ".join(control.split()).casefold()
    parts = {treatment_name(one).casefold(): one.key(with_role(one.facts, TREATMENT)) for one in places}
    parts.pop("", None)
    if not parts:
        raise BindweedError("--control needs --plots, with a column called treatment.")
    found = [wanted] if wanted in parts else [name for name, own in parts.items() if wanted in own]
    if len(found) != 1:
        raise BindweedError(f"--control {control} must name one of the treatments: {some_of(found or [*parts], 12)}.")
    return found[0]


def compare(plots: Sequence[Plot], control: str | None, measures: Measures) -> list[Treatment]:
    """Return the treatments of each site and date, the control first. `control` is as `find_control` gives it."""
    unnamed = [plot.place.plot for plot in plots if not treatment_name(plot.place)]
    if len(unnamed) == len(plots):
        return []
    if unnamed:
        notes.warning(f"These plots have no treatment, and are left out of the treatments' table: {some_of(unnamed)}.")
    sites, titles = (with_role(plots[0].place.facts, role) for role in (SITE_OR_DATE, TREATMENT))
    treatments = []
    for _, same_site in groupby(plots, lambda plot: plot.place.key(sites)):
        by_name: dict[str, list[Plot]] = {}
        for plot in same_site:
            by_name.setdefault(treatment_name(plot.place).casefold(), []).append(plot)
        for name in sorted(filter(None, by_name), key=lambda one: (one != control, natural([one], r"\d+[.,]?\d*"))):
            own, place = by_name[name], by_name[name][0].place
            row: Row = {"treatment" if title == titles[0] else title: place.facts[title] for title in sites + titles}
            row |= _statistics(own, by_name.get(control, []) if control else None, measures)
            site = ", ".join(f"{title} {place.facts[title]}" for title in sites)
            treatments.append(Treatment(site, treatment_name(place), own, row))
    return treatments


def values(plots: Sequence[Plot], measure: str, *, as_rate: bool = False) -> Floats | None:
    """Return a value for each plot, or None if any plot is incomplete. A rate is per m², or else per photo."""
    found = [plot.figures[measure] for plot in plots]
    if None in found or _incomplete(plots):
        return None
    return np.array(found, float) / (_sizes(plots) if as_rate and measure.endswith(_SUMS) else 1)


def _statistics(own: list[Plot], untreated: list[Plot] | None, measures: Measures) -> Row:
    row: Row = {"plots": len(own)}
    reasons = [_incomplete(own), "One plot gives no standard error." * (len(own) == 1)]
    of_weeds = {name + ending: f"{name} {kind}" for name in measures.weeds for ending, kind in _KINDS.items()}
    concerned: dict[str, set[str]] = {}  # the counts and covers that each reason is about
    for measure in own[0].figures:
        if measure in ("area_m2", "cover_method"):
            continue
        found = values(own, measure)
        row[f"{measure}_mean"] = None if found is None else float(found.mean())
        row[f"{measure}_se"] = None if found is None or len(own) < 2 else float(found.std(ddof=1) / len(own) ** 0.5)
        if untreated is not None and measure in of_weeds:
            control = _control(own, untreated, measure)
            row |= {f"{measure}_control_{part}": getattr(control, part) for part in ("percent", "low", "high")}
            concerned.setdefault(control.reason, set()).add(of_weeds[measure])
    for reason, kinds in concerned.items():
        is_about_some = reason and kinds != set(of_weeds.values())
        reasons.append(f"For {', '.join(sorted(kinds))}: {reason}" if is_about_some else reason)
    blocks = [block for block in _blocks(own) if block]
    if 1 < len(set(blocks)) < len(blocks):
        reasons.append("A block has several plots of it. If they are other treatments, give them other names.")
    sizes = _sizes(own + (untreated or []))
    if measures.classes and sizes.max() > 1.05 * sizes.min():
        reasons.append("Plots differ in size, so compare rates, as control does, and not counts.")
    return row | {"note": " ".join(dict.fromkeys(filter(None, reasons)))}


def _control(own: list[Plot], untreated: list[Plot], measure: str) -> Control:
    if not untreated:
        return Control(reason="This site or date has no control.")
    both = values(own + untreated, measure, as_rate=True)
    if both is None:
        return Control(reason=_incomplete(untreated))
    if own is untreated:
        return Control(0.0) if both.any() else Control(reason="The control has no weeds.")
    blocks, is_treated = np.array(_blocks(own + untreated)), np.arange(len(both)) < len(own)
    if len(set(blocks)) == 1:
        return abbott(both[is_treated], both[~is_treated], paired=False)
    # Each block that has both gives one pair, so a missing plot does not shift the result by its block's weediness.
    shared = sorted(set(blocks[is_treated]) & set(blocks[~is_treated]) - {""})
    means = (np.array([both[side & (blocks == one)].mean() for one in shared]) for side in (is_treated, ~is_treated))
    control = abbott(*means, paired=True)
    left_out = "" if np.isin(blocks, shared).all() else f"Control uses the {len(shared)} blocks that have both."
    return control._replace(reason=control.reason or left_out)


def _blocks(plots: Sequence[Plot]) -> list[str]:
    titles = with_role(plots[0].place.facts, BLOCK)[:1]
    return ["".join(plot.place.key(titles)) for plot in plots]


def _sizes(plots: Sequence[Plot]) -> Floats:
    return np.array([plot.m2 or len(plot.photos) for plot in plots])


def _incomplete(plots: Sequence[Plot]) -> str:
    names = [plot.place.plot for plot in plots if any(one.status != "ok" for one in plot.photos)]
    return f"A photo failed, or ground was not seen, in plot {some_of(names)}." if names else ""
