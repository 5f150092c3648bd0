"""What the training commands share: a run's options, its progress and its outcome."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, tell
from bindweed_cli.core.errors import plural

if TYPE_CHECKING:
    from bindweed_cli.datasets.loading import Reader
    from bindweed_cli.training.folder_run import FolderRun
    from bindweed_cli.training.run import Report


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


def start_run(
    reader: "Reader", out: Path, resume: bool, device: str, datasets: Sequence[Path], valid: Path | None, **given: Any
) -> "FolderRun":
    """Start the run that a command's options describe."""
    started, context = time.monotonic(), click.get_current_context()
    from bindweed_cli.training.settings import Settings
    from bindweed_cli.training.starting import start  # --help needs no torch

    settings = Settings(
        datasets=tuple(map(os.path.abspath, datasets)),
        valid=os.path.abspath(valid) if valid else None,
        borrow=tuple(map(os.path.abspath, given.pop("borrow", ()))),
        names=os.path.abspath(reader.names_file) if reader.names_file else None,
        class_map=dict(reader.class_map),
        crowds_as_plants=reader.crowds_as_plants,
        **given,
    )
    stated = [name for name in vars(settings) if context.get_parameter_source(name) == ParameterSource.COMMANDLINE]
    return start(settings, out, resume=resume, stated=stated, device=device, started=started)


def follow(reports: Iterator["Report"]) -> None:
    """Show a bar on a terminal, and everywhere a line for each validation and each tenth."""
    is_terminal, tenths = sys.stderr.isatty(), 10
    with click.progressbar(
        reports, 1000, hidden=not is_terminal, label="Training", file=sys.stderr, item_show_func=_shown
    ) as bar:
        for report in reports:
            line = f"{report.spent:4.0%}  step {report.step:,}  {_shown(report)}"
            if report.scores:
                classes = ", ".join(
                    f"{one.name} {one.ap:.3f}" for one in report.scores.classes[:6] if one.ap is not None
                )
                line += f"  mAP50 {report.scores.map:.3f}  ({classes})"
            if report.scores or int(10 * report.spent) > tenths:
                tell("\r\033[K" * is_terminal + line)
            tenths = int(10 * report.spent)
            advance = int(1000 * report.spent) - bar.pos
            if advance > 0:
                bar.update(advance, report)


def _shown(report: "Report | None") -> str | None:
    return f"loss {report.loss:.3f}" if report else None


def print_outcome(run: "FolderRun", as_json: bool, **more: object) -> None:
    model, progress = run.out.path / "best.onnx", run.progress
    if as_json:
        best = {"map": progress.best_map, "step": progress.best_step, "threshold": progress.threshold}
        print_json({"model": str(model), **best, "seconds": progress.seconds, **more})
        return
    if run.has_learned_held_out:
        click.echo(
            f"mAP50 {progress.best_map:.3f} on {plural(len(run.data.valid.photos), 'held-out photo')}, half-way. "
            f"The model then learned from all the photos, to step {progress.best_step:,}. "
            f"Its threshold is {progress.threshold:g}."
        )
    else:
        click.echo(
            f"Kept the model of step {progress.best_step:,}: validation mAP50 {progress.best_map:.3f}, "
            f"threshold {progress.threshold:g}."
        )
    tell(f"Try it: bindweed detect PHOTO --model {shlex.quote(str(model))}")
