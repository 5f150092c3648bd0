import statistics
import time
from dataclasses import replace
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.darknet.cfg import with_values
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import detect_dataset
from bindweed_cli.errors import BindweedError
from bindweed_cli.files import write_whole
from bindweed_cli.images import read_reduced
from bindweed_cli.models import DarknetModel, is_onnx, locate_model, read_darknet_model
from bindweed_cli.record import Record
from bindweed_cli.scoring.scores import SCORE_FLOOR, score_annotations


@click.command("export")
@click.argument("model")
@click.option("-o", "--out", required=True, type=options.PATH, metavar="FILE.onnx")
@options.weights
@options.model_names
@options.size("Fit photos to this input.  [default: the cfg's]")
@click.option(
    "--int8", "calibration", type=options.PATH, metavar="DATASET", help="Quantise, calibrating on these photos."
)
@click.option("--fp16", is_flag=True, help="Compute in half precision, for GPUs.")
@options.as_json
def command(
    model: str,
    out: Path,
    weights: Path | None,
    names: Path | None,
    size: tuple[int, int] | None,
    calibration: Path | None,
    fp16: bool,
    as_json: bool,
) -> None:
    """Write a cfg and its weights as one ONNX file, with its names and preprocessing.

    \b
    Example:
      bindweed export field.cfg -o field.onnx
    """
    if not is_onnx(out):
        raise click.BadParameter("the name must end in .onnx.", param_hint="-o")
    if calibration and fp16:
        raise click.UsageError("Choose --int8 or --fp16.")
    cfg = locate_model(model, ".cfg")
    if is_onnx(cfg) and not (cfg := cfg.with_suffix(".cfg")).is_file():
        raise BindweedError(f"{model} is already an export. Give the .cfg that it was made from.")
    source = read_darknet_model(cfg, weights, names)
    if size:
        source = _resized(source, size)
    data, comparison = source.to_onnx(half=fp16), {}
    if calibration:
        from bindweed_cli.export.quantisation import quantise

        source.network.require_heads()
        reader = Reader()
        valid = conformed(reader.load([calibration], "valid").with_pixels(), source.record.names, str(cfg))
        comparison["float"] = _measure(data, valid)
        data = quantise(data, source.record, reader.load([calibration], "train").with_pixels())
        comparison["int8"] = _measure(data, valid)
    write_whole(out, data)
    if as_json:
        print_json({"path": str(out), "bytes": len(data)} | comparison)
    elif comparison:
        print_table(("model", "mAP50", "ms a photo"), [(name, *row.values()) for name, row in comparison.items()])
    tell(f"Wrote {out} ({len(data) / 1e6:.1f} MB).")


def _resized(model: DarknetModel, size: tuple[int, int]) -> DarknetModel:
    network = model.network
    resized = parse_network(
        with_values(network.text, [(network.net, {"width": size[0], "height": size[1]})]), network.source
    )
    return replace(model, network=resized, record=Record.of(resized, model.record.names))


def _measure(model: bytes, dataset: Dataset) -> dict[str, float]:
    detector = Detector(model, "the export", "cpu")
    scores = score_annotations(dataset.labels, detect_dataset(detector, dataset, SCORE_FLOOR), dataset.names)
    frame, seconds = read_reduced(dataset.photos[0].path, detector.needed_size)[0], []
    for _ in range(15):
        start = time.perf_counter()
        detector(frame)
        seconds.append(time.perf_counter() - start)
    return {"map": scores.map, "ms": 1000 * statistics.median(seconds)}
