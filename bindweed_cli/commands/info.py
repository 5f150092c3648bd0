import click

from bindweed_cli import DEFAULT_MODEL
from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.darknet import layers as kinds
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.darknet.weights import weights_bytes
from bindweed_cli.model.locating import is_onnx, locate_model


@click.command("info")
@click.argument("model", default=DEFAULT_MODEL)
@options.as_json
def command(model: str, as_json: bool) -> None:
    """Print a model's layers. A cfg needs no weights for this.

    \b
    Example:
      bindweed info cfg/proposed.cfg
    """
    path = locate_model(model)
    if is_onnx(path):
        from bindweed_cli.detect.detector import load

        detector = load(path, device="cpu")
        if "darknet_cfg" not in detector.metadata:
            raise BindweedError(f"{path} is ultralytics' model, which has no Darknet layers to list.")
        network, classes = parse_network(detector.metadata["darknet_cfg"], str(path)), len(detector.names)
        if detector.record.family == "twostage":
            notes.info("This is a two-stage model. Only its backbone is listed and counted.")
    else:
        network = read_network(path)
        classes = network.classes
    rows = list(enumerate(zip(network.layers, network.sections, strict=True)))
    if as_json:
        layers = [
            {"index": index, "type": section.kind, "out_chw": layer.shape, "bflops": layer.flops / 1e9}
            for index, (layer, section) in rows
        ]
        print_json(
            {
                "input_chw": network.input,
                "layers": layers,
                "bflops": network.bflops,
                "weights_bytes": weights_bytes(network),
            }
        )
        return
    table = [
        (index, section.kind, _details(index, layer), layer.shape, layer.flops / 1e9)
        for index, (layer, section) in rows
    ]
    print_table(("layer", "type", "details", "output", "BFLOPs"), table, text_columns=3)
    click.echo(
        f"\nInput {network.input}, {classes} classes, {network.bflops:.3f} BFLOPs, "
        f"{weights_bytes(network):,} bytes of weights."
    )


def _details(index: int, layer: kinds.Layer) -> str:
    match layer:
        case kinds.Convolution(kernel=(_, _, size, _)):
            groups = f", {layer.groups} groups" if layer.groups > 1 else ""
            return f"{size}x{size}/{layer.stride[1]} {layer.activation}{groups}"
        case kinds.MaxPool(size=size):
            return f"{size}x{size}/{layer.stride[1]}"
        case kinds.Head():
            return " ".join(f"{width:g},{height:g}" for width, height in layer.decoding.anchors)
    return "" if layer.sources == (index - 1,) else "from " + ", ".join(map(str, layer.sources))
