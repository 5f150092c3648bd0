import statistics
import timeit
from dataclasses import replace
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.darknet.cfg import with_values
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import detect_dataset
from bindweed_cli.imaging.images import read_reduced
from bindweed_cli.model.locating import DarknetModel, is_onnx, locate_model, read_darknet_model
from bindweed_cli.model.record import Record
from bindweed_cli.scoring.scores import SCORE_FLOOR, score_annotations

Measures = dict[str, float | None]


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
    data = source.to_onnx(half=fp16)
    comparison: dict[str, Measures] = {}
    if calibration:
        data, comparison = _quantised(data, source, calibration)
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


def _quantised(model: bytes, source: DarknetModel, path: Path) -> tuple[bytes, dict[str, Measures]]:
    """Calibrate on the set's training photos, and score on its validation ones if its labels fit the model."""
    from bindweed_cli.model.quantisation import quantise

    source.network.require_heads()
    parts = Reader().splits(path, "train").values()
    if not (photos := [photo.path for part in parts for photo in part.photos + part.unlabelled if photo.exists]):
        raise BindweedError(f"{path} has no photos to calibrate on.")
    quantised, valid = quantise(model, source.record, photos), None
    try:
        valid = conformed(Reader().load([path], "valid").with_pixels(), source.record.names, source.network.source)
    except BindweedError:
        notes.warning(f"mAP is not measured: `bindweed map` finds no sound labels for this model in {path}.")
    return quantised, {"float": _measure(model, photos[0], valid), "int8": _measure(quantised, photos[0], valid)}


def _measure(model: bytes, photo: str, valid: Dataset | None) -> Measures:
    detector = Detector(model, "the export", "cpu")
    scores = valid and score_annotations(valid.labels, detect_dataset(detector, valid, SCORE_FLOOR), valid.names)
    frame = read_reduced(photo, detector.needed_size)[0]
    seconds = timeit.repeat(lambda: detector(frame), number=1, repeat=15)
    return {"map": scores.map if scores else None, "ms": 1000 * statistics.median(seconds)}
