"""Each treatment's means, and its control of weeds. Plots are the replicates, and sites and dates stay apart."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bindweed_cli.core.boxes import Floats
from bindweed_cli.core.errors import BindweedError, notes, some_of
from bindweed_cli.counting.plots import BLOCK, SITE_OR_DATE, TREATMENT, Place, with_role
from bindweed_cli.counting.tables import Measures, Plot, Row, natural

_SUMS = ("_count", "_leaf_cm2")
_KINDS = {"_count": "count", "_per_m2": "count", "_cover_percent": "cover", "_leaf_cm2": "cover"}


class Control(NamedTuple):
    percent: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str = ""  # for what is missing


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


def t_quantile(degrees_of_freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import, and only treatments need it

    return float(stdtrit(degrees_of_freedom, 0.975))


def abbott(treated: Floats, untreated: Floats, *, paired: bool) -> Control:
    """Return 100 (1 - treated / untreated) and its 95% interval, from a value per plot or, if `paired`, per block.

    The interval is Fieller's, for the ratio of the cube roots of the two means. Weeds are patchy, and on that scale
    their means are nearly normal. Fieller's interval for the means themselves is often unbounded with three blocks,
    and one on the log scale is absurdly wide when nearly all weeds died.
    """
    sizes = np.array([len(treated), len(untreated)])
    if sizes.min() < 2:
        return Control(reason=f"Control needs two {'blocks' if paired else 'plots'} of this treatment and the control.")
    if not untreated.any():
        return Control(reason="The control has no weeds.")
    if not treated.any():
        return Control(100.0, reason="No weeds are left, so there is no spread to give an interval.")
    ratio = float(treated.mean() / untreated.mean())
    # The relative error of a cube root is a third of its argument's.
    errors = [(values / values.mean() - 1) / 3 for values in (treated, untreated)]
    variances = np.array([one.var(ddof=1) for one in errors]) / sizes
    covariance, freedom = 0.0, len(treated) - 1.0
    if paired:
        covariance = np.cov(np.array(errors))[0, 1] / len(treated)
        # Weedy blocks weigh more, so uneven blocks are worth fewer (Kish). Below 2, too many bounds would be infinite.
        weights = (treated / treated.mean() + untreated / untreated.mean()) / 2
        freedom = max(freedom / np.mean(weights**2), min(freedom, 2))
    elif variances.any():
        freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()  # Welch's
    # Each bound is ratio * u ** 3, where (1 - u)² = t² (treated variance - 2 u covariance + u² untreated variance).
    a, b, c = 1 - t_quantile(freedom) ** 2 * np.array([variances[1], covariance, variances[0]])
    if a <= 0:
        return Control(100 * (1 - ratio), reason="The control's plots are too few or differ too much for an interval.")
    roots = (b + np.array([1, -1]) * np.sqrt(max(0, b * b - a * c))) / a
    low, high = (100 * (1 - ratio * roots.clip(0) ** 3)).tolist()
    return Control(100 * (1 - ratio), low, high)
