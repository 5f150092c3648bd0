import os
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, tell
from bindweed_cli.core.errors import plural
from bindweed_cli.darknet.architectures import ARCHITECTURES
from bindweed_cli.datasets.loading import Reader

if TYPE_CHECKING:
    from bindweed_cli.training.run import Report
    from bindweed_cli.training.train import Outcome


def run_options(command: Any) -> Any:
    shared: list[Callable[[Any], Any]] = [
        options.datasets,
        click.option(
            "--valid",
            type=options.PATH,
            metavar="DATASET",
            help="Photos to score the model on.  [default: the set's own, or a fifth of a large set]",
        ),
        click.option("--out", required=True, type=options.PATH, metavar="DIR"),
        options.crop,
        click.option("--minutes", type=options.ABOVE_ZERO, help="Train for this long."),
        click.option(
            "--steps",
            type=options.POSITIVE,
            help="Train for this many steps, which is repeatable.  [default: by the size of the set]",
        ),
        click.option("--resume", is_flag=True, help="Carry on from the checkpoint in --out, with its settings."),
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


@click.command("train")
@run_options
@click.option(
    "--arch", type=click.Choice(list(ARCHITECTURES)), default="swift", help="Built with the set's classes and anchors."
)
@click.option("--model", metavar="CFG", help="Train this cfg in place of --arch, from its weights if it has any.")
@click.option(
    "--init",
    metavar="WEIGHTS|none",
    help="Weights, a backbone or a model to start from.  [default: beet for swift, imagenet for resnet18]",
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
def command(reader: Reader, **given: Any) -> None:
    """Train a detector, and write it as DIR/best.cfg, .weights, .names and .onnx.

    \b
    Example:
      bindweed train photos/ --crop maize --out model
    """
    states_arch = click.get_current_context().get_parameter_source("arch") == ParameterSource.COMMANDLINE
    if given["model"] and (states_arch or given["size"]):
        raise click.UsageError("A cfg sets its own layers and size. Leave out --arch and --size, or --model.")
    if given["borrow"] and (given["synth"] is False or given["recipe"] == "paper"):
        raise click.UsageError("--borrow feeds the quick recipe's synthesis. Leave out --no-synth and --recipe paper.")
    run_training(reader, **given)


def run_training(reader: Reader, out: Path, resume: bool, device: str, as_json: bool, **given: Any) -> None:
    """Train as a command's options say, and print the progress and the outcome."""
    started, context = time.monotonic(), click.get_current_context()
    from bindweed_cli.training.settings import Settings
    from bindweed_cli.training.train import train  # --help needs no torch

    paths: dict[str, Any] = {name: tuple(map(os.path.abspath, given.get(name, ()))) for name in ("datasets", "borrow")}
    for name, path in (("valid", given["valid"]), ("names", reader.names_file)):
        paths[name] = os.path.abspath(path) if path else None
    settings = Settings(class_map=dict(reader.class_map), crowds_as_plants=reader.crowds_as_plants, **given | paths)
    stated = [name for name in vars(settings) if context.get_parameter_source(name) == ParameterSource.COMMANDLINE]
    outcome = train(settings, out, _ProgressLines(), resume=resume, stated=stated, device=device, started=started)
    if outcome and as_json:
        record, elm = outcome.record, {"softmax_map": outcome.softmax_map, "elm": outcome.elm} if outcome.elm else {}
        best = {"model": str(outcome.model), "map": outcome.map, "step": outcome.step, "threshold": record.threshold}
        print_json({**best, "seconds": outcome.seconds, "accuracy": record.accuracy and asdict(record.accuracy), **elm})
    elif outcome:
        _print_outcome(outcome)


class _ProgressLines:
    """Shows a line for each validation and each tenth of the work, and on a terminal the latest step too."""

    def __init__(self) -> None:
        self._tenths = 10

    def __call__(self, report: "Report") -> None:
        line = f"{report.done:4.0%}  "
        line += f"step {report.step:,}  loss {report.loss:.3f}" if report.step else "labelled by the teacher"
        if report.scores:
            classes = ", ".join(f"{one.name} {one.ap:.3f}" for one in report.scores.classes[:6] if one.ap is not None)
            line += f"  mAP50 {report.scores.map:.3f}  ({classes})"
        if report.scores or report.done >= 1 or int(10 * report.done) > self._tenths:
            tell("\r\033[K" * sys.stderr.isatty() + line)
        elif sys.stderr.isatty():
            click.echo(f"\033[K{line}\r", nl=False, err=True)
        self._tenths = int(10 * report.done)


def _print_outcome(outcome: "Outcome") -> None:
    from bindweed_cli.training.data import LEAST_TO_HOLD_OUT

    accuracy = outcome.record.accuracy
    if outcome.elm:
        tell(f"The ELM has {outcome.elm['units']:,} units, and took {outcome.elm['seconds']:.0f} s to tune and fit.")
    click.echo(f"Kept the model of step {outcome.step:,}, with the threshold {outcome.record.threshold:g}.")
    if not accuracy:
        click.echo(
            "It has no score, since there were no other boxed photos to test it on. Give some with --valid. "
            f"From {LEAST_TO_HOLD_OUT} new boxed photos on, a fifth of them is held out for that."
        )
    else:
        doubt = "Those are too few photos to trust it, or to give a range."
        if accuracy.map50_range:
            doubt = "On more photos like them, expect {:.2f} to {:.2f} (a 90% range).".format(*accuracy.map50_range)
        click.echo(f"Validation mAP50 {accuracy.map50:.3f} on {plural(accuracy.photos, 'photo')}. {doubt}")
    tell(f"Try it: bindweed detect PHOTO --model {shlex.quote(str(outcome.model))}")
