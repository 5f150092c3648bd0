from pathlib import Path
from typing import Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.reports.pages import REPORT

_MOST_L_PER_HA = 10_000


@click.command("prescribe")
@click.argument("survey", metavar="SURVEY_DIR", type=options.PATH)
@click.option("--boundary", required=True, type=options.PATH, metavar="FILE", help="The field, as polygons or ISOXML.")
@click.option("--spray", "classes", required=True, multiple=True, metavar="CLASS", help="A weed; repeat it for each.")
@click.option(
    "--rate", required=True, type=options.Number(0.001, _MOST_L_PER_HA), metavar="L_PER_HA", help="Of tank mix."
)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@click.option("--exclude", "exclusions", multiple=True, type=options.PATH, metavar="FILE", help="Never spray these.")
@click.option(
    "--buffer",
    "buffer_m",
    type=options.Number(0, 1000),
    metavar="M",
    help="For position error.  [default: 0.5 for a mosaic, 5 for photos]",
)
@click.option(
    "--cell",
    "cell_m",
    type=options.Number(0.01),
    metavar="M",
    help="The ISOXML grid's cell.  [default: 0.5, or less to reach weeds beside excluded ground]",
)
@click.option(
    "--lost-rate",
    type=options.Number(0, _MOST_L_PER_HA),
    metavar="L_PER_HA",
    help="When the position is lost.  [default: --rate, but 0 with exclusions or holes]",
)
@options.as_json
def command(survey: Path, out: Path, as_json: bool, **settings: Any) -> None:
    """Turn a survey into a spray map, as a Shapefile and as ISOXML. Ground not known to be clean is treated.

    \b
    Example:
      bindweed prescribe survey --boundary field.geojson --spray weed --rate 200 --out spray_map
    """
    # --help needs no geo extra.
    from bindweed_cli.field.prescription import PrescriptionSettings, figure_rows, prescribe

    figures = prescribe(survey, out, PrescriptionSettings(**settings))
    if as_json:
        print_json(figures)
    else:
        print_table(("Prescription", ""), figure_rows(figures))
    tell(f"Check {out / REPORT}, then copy TASKDATA or the Shapefile to the terminal.")
