from pathlib import Path

import click

from bindweed_cli.commands import darknet_words, options
from bindweed_cli.commands.console import tell
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.darknet.network import read_network
from bindweed_cli.darknet.weights import read_weights


@darknet_words.with_other_flags
@click.command("partial")
@click.argument("cfg", type=options.PATH)
@click.argument("weights", type=options.PATH)
@click.argument("out", type=options.PATH)
@click.argument("layers", metavar="N", type=options.POSITIVE)
def command(cfg: Path, weights: Path, out: Path, layers: int) -> None:
    """Write layers 0 to N - 1 as a backbone to start training from.

    \b
    Example:
      bindweed partial yolov3-tiny.cfg yolov3-tiny.weights yolov3-tiny.conv.15 15
    """
    network = read_network(cfg)
    if layers > len(network.layers):
        raise BindweedError(f"{cfg} has only {len(network.layers)} layers.")
    backbone = read_weights(weights, network, backbone=True).first(layers)
    lacking = [index for index in network.convolutions if index < layers and index not in backbone.convolutions]
    if lacking:
        raise BindweedError(f"{weights} ends before layer {lacking[0]}, so N can be {lacking[0]} at most.")
    if out.exists() and out.samefile(weights):
        raise BindweedError(f"Writing to {out} would lose its other layers. Choose another name.")
    OutputFile(out, "partial").write(backbone.to_bytes())
    tell(f"Saving weights to {out}")
