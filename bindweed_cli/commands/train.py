import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, tell
from bindweed_cli.darknet.architectures import ARCHITECTURES
from bindweed_cli.datasets.loading import Reader

if TYPE_CHECKING:
    from bindweed_cli.training.run import Report


@click.command("train")
@options.datasets
@click.option(
    "--valid",
    type=options.PATH,
    metavar="DATASET",
    help="Chooses the best weights.  [default: the set's own, or a fifth of it]",
)
@click.option("--out", required=True, type=options.PATH, metavar="DIR")
@click.option(
    "--arch", type=click.Choice(list(ARCHITECTURES)), help="Built with the set's classes and anchors.  [default: swift]"
)
@click.option("--model", metavar="CFG", help="Train this cfg in place of --arch, from its weights if it has any.")
@click.option(
    "--init",
    metavar="WEIGHTS|none",
    help="Weights, a backbone or a model to start from.  [default: beet for swift, imagenet for resnet18]",
)
@options.size("The input that photos are fitted into.  [default: chosen from the box sizes]")
@click.option("--minutes", type=options.Number(0, min_open=True), help="Train for this long.")
@click.option(
    "--steps", type=options.POSITIVE, help="Train for this many steps, which is repeatable.  [default: 4,000]"
)
@click.option("--mm-per-pixel", type=options.ABOVE_ZERO, help="The photos' ground scale, which lets `survey` match it.")
@click.option("--resume", is_flag=True, help="Carry on from the checkpoint in --out.")
@click.option(
    "--synth/--no-synth",
    default=None,
    help="Paste cut-out plants into the training crops.  [default: under 3,000 boxes]",
)
@click.option(
    "--borrow", multiple=True, type=options.PATH, metavar="DATASET", help="Take more plants and soil from this set."
)
@click.option(
    "--recipe",
    type=click.Choice(["quick", "paper"]),
    default="quick",
    help="paper is Gao et al.'s loss, optimiser and augmentation.",
)
@options.reader
@options.device
@options.seed
@options.as_json
def command(reader: Reader, as_json: bool, **given: Any) -> None:
    """Train a detector, and write it as DIR/best.cfg, .weights, .names and .onnx.

    \b
    Example:
      bindweed train photos/ --out model --minutes 5
    """
    started = time.monotonic()
    if given["model"] and (given["arch"] or given["size"]):
        raise click.UsageError("A cfg sets its own layers and size. Leave out --arch and --size, or --model.")
    if given["borrow"] and (given["synth"] is False or given["recipe"] == "paper"):
        raise click.UsageError("--borrow feeds the quick recipe's synthesis. Leave out --no-synth and --recipe paper.")
    from bindweed_cli.training.job import Request, start  # --help needs no torch

    request = Request(**given)
    progress, reports = start(request, reader, started)
    _follow(reports)
    if not progress.log:  # one of torchrun's other processes
        return
    model = request.out / "best.onnx"
    if as_json:
        print_json(
            {
                "model": str(model),
                "map": progress.best_map,
                "step": progress.best_step,
                "threshold": progress.threshold,
                "seconds": progress.seconds,
            }
        )
    else:
        click.echo(
            f"Best validation mAP50 {progress.best_map:.3f}, at step {progress.best_step:,}, with threshold "
            f"{progress.threshold:g}."
        )
        tell(f"Try it: bindweed detect PHOTO --model {model}")


def _follow(reports: Iterator["Report"]) -> None:
    """Show a bar on a terminal, and a line for each validation everywhere."""
    is_terminal = sys.stderr.isatty()
    with click.progressbar(
        reports, 1000, hidden=not is_terminal, label="Training", file=sys.stderr, item_show_func=_shown
    ) as bar:
        for report in reports:
            if report.scores:
                classes = ", ".join(
                    f"{one.name} {one.ap:.3f}" for one in report.scores.classes[:6] if one.ap is not None
                )
                line = f"{report.spent:4.0%}  step {report.step:,}  {_shown(report)}  mAP50 {report.scores.map:.3f}"
                tell("\r\033[K" * is_terminal + f"{line}  ({classes})")
            if (advance := int(1000 * report.spent) - bar.pos) > 0:
                bar.update(advance, report)


def _shown(report: "Report | None") -> str | None:
    return f"loss {report.loss:.3f}" if report else None
