"""What the training commands share: a run's options, its progress and its outcome."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, tell

if TYPE_CHECKING:
    from bindweed_cli.training.run import Progress, Report


def run_options(command: Any) -> Any:
    shared: list[Callable[[Any], Any]] = [
        options.datasets,
        click.option(
            "--valid",
            type=options.PATH,
            metavar="DATASET",
            help="Chooses the best weights.  [default: the set's own, or a fifth of it]",
        ),
        click.option("--out", required=True, type=options.PATH, metavar="DIR"),
        click.option("--minutes", type=options.ABOVE_ZERO, help="Train for this long."),
        click.option(
            "--steps", type=options.POSITIVE, help="Train for this many steps, which is repeatable.  [default: 4,000]"
        ),
        click.option("--resume", is_flag=True, help="Carry on from the checkpoint in --out."),
        options.size("The input that photos are fitted into.  [default: chosen from the box sizes]"),
        click.option(
            "--mm-per-pixel", type=options.ABOVE_ZERO, help="The photos' ground scale, which lets `survey` match it."
        ),
        click.option(
            "--synth/--no-synth",
            default=None,
            help="Paste cut-out plants into the training crops.  [default: under 3,000 boxes]",
        ),
        options.reader,
        options.device,
        options.seed,
        options.as_json,
    ]
    for option in reversed(shared):
        command = option(command)
    return command


def follow(reports: Iterator["Report"]) -> None:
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


def print_outcome(model: Path, progress: "Progress", as_json: bool, **more: object) -> None:
    if as_json:
        best = {"map": progress.best_map, "step": progress.best_step, "threshold": progress.threshold}
        print_json({"model": str(model), **best, "seconds": progress.seconds, **more})
    else:
        click.echo(
            f"Best validation mAP50 {progress.best_map:.3f}, at step {progress.best_step:,}, with threshold "
            f"{progress.threshold:g}."
        )
        tell(f"Try it: bindweed detect PHOTO --model {model}")
