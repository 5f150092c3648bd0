"""Darknet's `detector` commands: its arguments, flags and output, in front of bindweed's own code."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError, notes
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.names import Names, numbered, read_names
from bindweed_cli.core.outputs import check_replaceable, may_draw, replace_own
from bindweed_cli.darknet import reports
from bindweed_cli.darknet.network import read_network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.anchors import average_iou, box_sizes, find_anchors, whole_pixels
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.lists import DataFile
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.yolo import darknet_label_path, format_labels
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pipeline import score_model
from bindweed_cli.imaging.drawing import annotate, encode_annotated
from bindweed_cli.imaging.images import read_photo, size_of
from bindweed_cli.imaging.photo_files import ANNOTATED
from bindweed_cli.model.locating import DarknetModel, class_names, read_darknet_model
from bindweed_cli.model.record import Record
from bindweed_cli.model.session import Device
from bindweed_cli.scoring.darknet_report import map_report
from bindweed_cli.scoring.scores import SCORE_FLOOR

_PICTURE = "predictions.jpg"
_READER = Reader(clip=False, missing_is_empty=True)


@click.group("detector")
def command() -> None:
    """Darknet's commands, with its arguments and its output.

    \b
    Example:
      bindweed detector test obj.data yolov4-tiny.cfg yolov4-tiny.weights dog.jpg -ext_output
    """


def _darknet_command(name: str, *arguments: str) -> Callable[[Callable[..., None]], click.Command]:
    """Declare a command with Darknet's file arguments, and the flags that scripts pass but nothing here needs."""

    def declare(function: Callable[..., None]) -> click.Command:
        def note_idle(ctx: click.Context, param: click.Parameter, value: Any) -> None:
            if value and param.name != "dont_show":
                notes.warning(f"{param.opts[0]} has no effect in bindweed.")

        for flag in ("-dont_show", "-show", "-show_imgs", "-benchmark", "-benchmark_layers"):
            function = click.option(flag, is_flag=True, hidden=True, expose_value=False, callback=note_idle)(function)
        for flag in ("-i", "-gpus", "-hier", "-mjpeg_port", "-json_port"):
            function = click.option(flag, hidden=True, expose_value=False, callback=note_idle)(function)
        for argument in reversed(arguments):
            function = click.argument(
                argument.strip("[]"), type=str if argument == "[image]" else options.PATH, required=argument[0] != "["
            )(function)
        return command.command(name, context_settings={"help_option_names": ["--help"]})(function)

    return declare


def _device(function: Callable[..., None]) -> Callable[..., None]:
    def on_cpu(ctx: click.Context, param: click.Parameter, value: bool) -> None:
        if value:
            ctx.default_map = {"device": "cpu"}

    return click.option(
        "-nogpu", is_flag=True, is_eager=True, expose_value=False, callback=on_cpu, help="Use the CPU."
    )(options.device(function))


def _labelled(data: Path, split: str, names: Names, cfg: Path) -> Dataset:
    return conformed(_READER.load([data], split).with_pixels(), names, str(cfg))


@_darknet_command("test", "data", "cfg", "weights", "[image]")
@click.option("-thresh", type=options.FRACTION, default=0.25)
@click.option("-letter_box", is_flag=True, help="Keep the photo's proportions.")
@click.option("-ext_output", is_flag=True, help="Print each box in pixels.")
@click.option("-out", type=options.PATH, help="Write JSON here.")
@click.option("-save_labels", is_flag=True, help="Write a label file for each photo that has none.")
@_device
def test(
    data: Path,
    cfg: Path,
    weights: Path,
    image: str | None,
    thresh: float,
    letter_box: bool,
    ext_output: bool,
    out: Path | None,
    save_labels: bool,
    device: Device,
) -> None:
    """Detect in IMAGE, or in each path on standard input, and draw predictions.jpg.

    \b
    Example:
      bindweed detector test obj.data net.cfg net.weights -ext_output -out result.json < photos.txt
    """
    network, names_file = read_network(cfg), DataFile(data).file("names")
    given = read_names(names_file) if names_file else ()
    if given and len(given) != network.classes:  # as in Darknet, this stops `map` but not `test`
        notes.warning(f"{names_file} names {len(given)} classes, but {cfg} has {network.classes}.")
    names = given[: network.classes] + numbered(network.classes)[len(given) :]
    model = DarknetModel(network, read_weights(weights, network), Record.of(network, names))
    detector = Detector(model.as_darknet_runs_it(letterbox=letter_box).to_onnx(), str(cfg), device)
    draws = may_draw(_PICTURE, ANNOTATED)
    if out:
        check_replaceable(out, reports.JSON_SIGNATURE)
    shown = np.array([not name.startswith("dont_show") for name in names])
    frames, failed = [], False
    try:
        for number, path in enumerate([image] if image else _prompted_paths(), 1):
            try:
                pixels = read_photo(path)
                start = time.perf_counter()
                boxes = detector(pixels, thresh)
                milliseconds, boxes = 1000 * (time.perf_counter() - start), boxes[shown[boxes.classes]]
                click.echo(reports.photo_heading(model.network, path, milliseconds), nl=False)
                click.echo(reports.text_lines(boxes, names, size_of(pixels), with_boxes=ext_output), nl=False)
                frames.append(reports.json_frame(number, path, boxes[boxes.scores > SCORE_FLOOR], names))
                if draws:
                    write_whole(_PICTURE, encode_annotated(annotate(pixels, boxes, names)))
                if save_labels:
                    _save_labels(path, boxes)
            except BindweedError as error:
                tell(f"Error: {error}")
                failed = True
    finally:
        if out and frames:
            write_whole(out, (reports.JSON_START + reports.JSON_BETWEEN.join(frames) + reports.JSON_END).encode())
    if failed:
        sys.exit(1)


def _prompted_paths() -> Iterator[str]:
    while True:
        click.echo("Enter Image Path: ", nl=False)
        if not (line := sys.stdin.readline()):
            return
        if path := line.strip().removeprefix("\ufeff"):
            yield path


def _save_labels(photo: str, boxes: Boxes) -> None:
    best_class_only = np.sort(np.unique(boxes.xyxy, axis=0, return_index=True)[1])
    text, path = format_labels(boxes[best_class_only], decimals=4).encode(), darknet_label_path(photo)
    if os.path.exists(path) and Path(path).read_bytes() != text:
        raise BindweedError(f"{path} exists, and labels are never overwritten. Delete it to save new ones.")
    write_whole(path, text)


@_darknet_command("map", "data", "cfg", "weights")
@click.option("-iou_thresh", type=options.FRACTION, default=0.5)
@click.option("-points", type=click.IntRange(0, 10_001), default=0, help="Recall levels; 0 is the whole curve.")
@click.option("-thresh", type=options.FRACTION, default=0.25, help="For the counts of true and false detections.")
@click.option("-letter_box", is_flag=True, hidden=True)
@_device
def map_(
    data: Path,
    cfg: Path,
    weights: Path,
    iou_thresh: float,
    points: int,
    thresh: float,
    letter_box: bool,
    device: Device,
) -> None:
    """Score the model on the `valid` list.

    \b
    Example:
      bindweed detector map obj.data net.cfg net.weights -points 11
    """
    model = read_darknet_model(cfg, weights, DataFile(data).file("names")).as_darknet_runs_it()
    if letter_box and not model.record.letterbox:
        notes.warning("As in Darknet, map ignores -letter_box. Put letter_box=1 in the cfg.")
    scores = score_model(
        model.to_onnx(), _labelled(data, "valid", model.record.names, cfg), device, "darknet", iou_thresh, points
    )
    click.echo(map_report(scores, thresh), nl=False)


@_darknet_command("calc_anchors", "data")
@click.option("-num_of_clusters", "count", type=click.IntRange(1, 100), default=5)
@click.option("-width", type=options.POSITIVE, required=True)
@click.option("-height", type=options.POSITIVE, required=True)
@options.seed
def calc_anchors(data: Path, count: int, width: int, height: int, seed: int) -> None:
    """Fit anchors to the `train` list, and write anchors.txt and counters_per_class.txt.

    \b
    Example:
      bindweed detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
    """
    dataset = _READER.load([data], "train")
    sizes = box_sizes(dataset, (width, height), letterbox=False)
    anchors = find_anchors(sizes, count, seed=seed)
    pairs = (
        [f"{w:3d},{h:3d}" for w, h in whole_pixels(anchors)]
        if width > 32
        else [f"{w:2.4f},{h:2.4f}" for w, h in anchors]
    )
    counts = np.bincount(
        dataset.labels.classes,
        minlength=max(len(dataset.names), DataFile(data).section.integer("classes", 1, most=10_000)),
    )
    counters = "counters_per_class = " + ", ".join(map(str, counts))
    replace_own("counters_per_class.txt", counters.encode(), b"counters_per_class")
    replace_own("anchors.txt", ", ".join(pairs).encode(), b",")
    click.echo(
        f" num_of_clusters = {count}, width = {width}, height = {height} \n read labels from "
        f"{len(dataset.photos)} images \n"
        f" loaded \t image: {len(np.unique(dataset.labels.photos))} \t box: {len(sizes)}\n all loaded. "
        "\n\n calculating k-means++ ...\n\n"
        f"{counters}\n\n avg IoU = {100 * average_iou(sizes, anchors):2.2f} % \n\n"
        f"Saving anchors to the file: anchors.txt \nanchors = {', '.join(pairs)}"
    )


@_darknet_command("train", "data", "cfg", "[weights]")
@click.option("-clear", is_flag=True, help="Start from iteration 0, whatever the weights have seen.")
@click.option("-map", "with_map", is_flag=True, help="Score the `valid` list as it goes, and keep _best.weights.")
@click.option("-mAP_epochs", "map_epochs", type=options.POSITIVE, default=4)
@click.option("-iou_thresh", type=options.FRACTION, default=0.5)
@click.option("-thresh", type=options.FRACTION, default=0.25)
@click.option("-chart", type=options.PATH, help="Draw the loss here.  [default: chart.png]")
@_device
@options.seed
def train(
    data: Path, cfg: Path, weights: Path | None, clear: bool, with_map: bool, thresh: float, **schedule: Any
) -> None:
    """Train as the cfg's keys say, into the `backup` folder.

    \b
    Example:
      bindweed detector train obj.data net.cfg yolov4-tiny.conv.29 -map
    """
    from bindweed_cli.training.darknet_run import DarknetRun  # the other commands need no torch

    network, settings = read_network(cfg), DataFile(data)
    network.require_heads()
    names = class_names(network, settings.file("names"))
    dataset = _labelled(data, "train", names, cfg)
    valid = _labelled(data, "valid", names, cfg) if with_map else None
    run = DarknetRun(
        network, settings, replace(dataset, labels=dataset.labels.clipped()), valid, weights, clear=clear, **schedule
    )
    for event in run.events():
        click.echo(event if isinstance(event, str) else map_report(event, thresh), nl=isinstance(event, str))
