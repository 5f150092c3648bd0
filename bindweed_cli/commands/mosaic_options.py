"""Options of the commands that read mosaics."""

import click

from bindweed_cli.commands import options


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
    type=options.ABOVE_ZERO,
    help="The ground scale of the model's training photos, as in `train`.  [default: as the model says]",
)
photo_side = click.option(
    "--photo-side",
    type=options.POSITIVE,
    metavar="PIXELS",
    help="The longer side of those photos.  [default: as the model says]",
)
