from typing import Any

import click
from click.core import ParameterSource

from bindweed_cli.commands import options
from bindweed_cli.commands.training import run_options, run_training
from bindweed_cli.darknet.architectures import ARCHITECTURES
from bindweed_cli.datasets.loading import Reader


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
