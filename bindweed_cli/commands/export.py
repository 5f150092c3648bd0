from pathlib import Path
from typing import Any

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.evaluation.exporting import Measures, model_to_export, to_int8
from bindweed_cli.model.export.portable import build_portable
from bindweed_cli.model.locating import is_onnx


@click.command("export")
@click.argument("model")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="FILE.onnx")
@options.weights
@options.model_names
@options.crop
@options.size("Fit photos to this input.  [default: the cfg's]")
@click.option(
    "--int8", "calibration", type=options.PATH, metavar="DATASET", help="Quantise, calibrating on these photos."
)
@click.option("--fp16", is_flag=True, help="Compute in half precision, for GPUs.")
@click.option("--portable", is_flag=True, help="Write boxes and scores in ultralytics' layout, for other runtimes.")
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "tensorrt"]),
    default="auto",
    help="What --int8 is for: tensorrt needs a form of its own.",
)
@options.as_json
def command(
    out: Path, calibration: Path | None, fp16: bool, portable: bool, device: str, as_json: bool, **given: Any
) -> None:
    """Write a cfg and its weights as one ONNX file, with its names and preprocessing.

    \b
    Example:
      bindweed export field.cfg -o field.onnx
    """
    if not is_onnx(out):
        raise click.BadParameter("the name must end in .onnx.", param_hint="-o")
    if bool(calibration) + fp16 + portable > 1:
        raise click.UsageError("Choose one of --int8, --fp16 and --portable.")
    file, source = OutputFile(out, "export"), model_to_export(**given)
    measures: dict[str, Measures] = {}
    if calibration:
        data, measures = to_int8(source, calibration, symmetric=device == "tensorrt")
    elif portable:
        data = build_portable(source.network, source.weights, source.record)
    else:
        data = source.to_onnx(half=fp16)
    file.write(data)
    if as_json:
        print_json({"path": str(out), "bytes": len(data)} | {name: one._asdict() for name, one in measures.items()})
    elif measures:
        print_table(("model", "mAP50", "ms a photo"), [(name, *one) for name, one in measures.items()])
    tell(f"Wrote {out} ({len(data) / 1e6:.1f} MB).")
