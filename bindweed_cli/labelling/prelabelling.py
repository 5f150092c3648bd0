"""`prelabel`: from a folder of photos to the few most worth correcting in an editor."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError, notes, plural
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import in_streams
from bindweed_cli.detect.detector import AnyDetector
from bindweed_cli.labelling.drafts import Look, look_at, model_fits, pick
from bindweed_cli.labelling.editors import write_drafts

CROP_AND_WEED = ("crop", "weed")


class Prelabelled(NamedTuple):
    paths: list[str]
    drafts: list[Boxes]
    names: Names
    origin: str


def look_at_each(
    paths: Sequence[str], detector: AnyDetector | None, threshold: float | None = None, *, rows: bool = False
) -> Iterator[Look | BindweedError]:
    """Look at every photo, or say why not. The threshold defaults to the model's."""
    if threshold is None:
        threshold = detector.record.threshold if detector else 0

    def attempt(path: str) -> Look | BindweedError:
        try:
            return look_at(path, detector, threshold, rows=rows)
        except BindweedError as error:
            return error

    return in_streams(attempt, paths)


def prelabel(
    looks: Sequence[Look],
    out: OutputFolder,
    *,
    model_names: Names = (),
    model_title: str = "the bundled model",
    names: Names = (),
    count: int = 50,
    rows: bool = False,
    seed: int = 0,
) -> Prelabelled:
    """Pick photos, and write them with their drafts. With no `model_names`, the drafts are clumps of vegetation."""
    if model_names and not model_fits(looks):
        notes.info("The model misses most of the vegetation, so clumps of vegetation are boxed instead.")
        model_names = ()
    picked = pick(looks, count, seed)
    rowless = sum(not look.has_rows for look in picked)
    if rows and rowless:
        notes.info(f"No rows were visible in {plural(rowless, 'picked photo')}.")
    if not names:
        names = model_names if len(model_names) >= (2 if rows else 1) else CROP_AND_WEED
    drafts = [look.from_model if model_names else look.from_vegetation for look in picked]
    origin = f"model-labelled drafts, from {model_title if model_names else 'a vegetation mask'}"
    write_drafts(picked, drafts, names, origin, out)
    return Prelabelled([look.path for look in picked], drafts, names, origin)
