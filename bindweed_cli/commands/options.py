"""Options that several commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bindweed_cli.core import limits

# Click does not check these paths: a missing file is bad input (exit 1), not a wrong call (exit 2).
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(min=1)


class Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


FRACTION = Number(0, 1)
ABOVE_ZERO = Number(0, min_open=True)


def size(help: str, default: str | None = None, *, network: bool = True) -> Callable[[Any], Any]:
    def parse(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
        if text is None:
            return None
        sides = text.lower().split("x")
        if len(sides) > 2 or not all(side.isdecimal() and 0 < int(side) <= limits.NETWORK_SIDE for side in sides):
            raise click.BadParameter(f"give a side such as 608, or WIDTHxHEIGHT, up to {limits.NETWORK_SIDE}.")
        width, height = int(sides[0]), int(sides[-1])
        if network and (width % 32 or height % 32):
            raise click.BadParameter(f"sides must be multiples of 32, such as {max(1, round(width / 32)) * 32}.")
        return width, height

    return click.option("--size", default=default, metavar="N|WxH", callback=parse, help=help)


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document in place of the table.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="The same seed gives the same result.")
device = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "tensorrt"]),
    default="auto",
    help="auto takes CUDA if it works.",
)
model = click.option(
    "--model", help="An .onnx file, a Darknet .cfg, a training run's folder, or a bundled model.  [default: beet-int8]"
)
thresh = click.option("--thresh", type=FRACTION, help="Keep scores above this.  [default: the model's own, else 0.25]")
tile = click.option(
    "--tile",
    type=click.IntRange(32),
    metavar="N",
    help="Run on tiles of N pixels, in place of the zooms. A tile should show as much ground as a training photo.",
)
crop = click.option(
    "--crop",
    "crops",
    multiple=True,
    metavar="CLASS",
    help="This class is a crop; repeat it for each. The other classes are weeds.  [default: as the model says]",
)
cluster = click.option("--cluster", metavar="ADDRESS", help="Work on this running Ray cluster.")
weights = click.option("--weights", type=PATH, help="A cfg's weights, if they do not have its stem.")
model_names = click.option("--names", type=PATH, help="The model's class names, one a line.")
datasets = click.argument("datasets", metavar="DATASET...", nargs=-1, required=True, type=PATH)


def _require_model(ctx: click.Context, param: click.Parameter, model: str | None) -> str:
    if model is None:
        raise click.UsageError(
            "Missing option '--model'. A model that has not seen your crop and camera can take the crop for weeds, "
            "so there is no default. Label a few photos of your own field, and check a model on them first: "
            "`bindweed map --gt LABELLED_PHOTOS --model MODEL --report check`."
        )
    return model


# The commands that decide where herbicide goes have no default model.
required_model = click.option(
    "--model",
    callback=_require_model,
    help="An .onnx file, a Darknet .cfg, a training run's folder, or a bundled model.  [required]",
)


def _parse_bands(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    bands = tuple(int(part) if part.strip().isdecimal() else 0 for part in text.split(","))
    if not len(bands) == len(set(bands) - {0}) == 3:
        raise click.BadParameter("give the numbers of the red, green and blue bands, such as 3,2,1.")
    return bands


bands = click.option(
    "--bands", metavar="R,G,B", callback=_parse_bands, help="A mosaic's bands.  [default: as it names them]"
)
mm_per_pixel = click.option(
    "--mm-per-pixel",
    type=ABOVE_ZERO,
    help="The ground scale of the model's training photos, as in `train`.  [default: as the model says]",
)
photo_side = click.option(
    "--photo-side",
    type=POSITIVE,
    metavar="PIXELS",
    help="The longer side of those photos.  [default: as the model says]",
)


def _parse_class_map(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str | None]:
    pairs = []
    for text in given:
        is_list = all("=" in part for part in text.split(","))  # a name may hold a comma too
        pairs += [pair.rpartition("=") for pair in (text.split(",") if is_list else [text])]
    if not all(old.strip() and equals for old, equals, _ in pairs):
        raise click.BadParameter("write OLD=NEW to rename a class, or OLD= to ignore it.")
    return {old.strip(): new.strip() or None for old, _, new in pairs}


def reader(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for reading data sets, and pass them to the command as a `reader`."""

    @click.option("--names", type=PATH, help="Class names, one a line, if the set has none beside it.")
    @click.option(
        "--class-map",
        multiple=True,
        metavar="OLD=NEW",
        callback=_parse_class_map,
        help="Rename a class, or ignore it with OLD=.",
    )
    @click.option("--crowds-as-plants", is_flag=True, help="Take labels marked as crowds, as CVAT's are, as plants.")
    @functools.wraps(command)
    def with_reader(
        names: Path | None, class_map: dict[str, str | None], crowds_as_plants: bool, **others: Any
    ) -> None:
        from bindweed_cli.datasets.loading import Reader  # commands without data sets never load it

        command(reader=Reader(names, class_map, crowds_as_plants=crowds_as_plants), **others)

    return with_reader
