"""Darknet's `detector` commands: its arguments and flags, in front of compat/."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from bindweed_cli.commands import darknet_words, options, streams
from bindweed_cli.commands.console import tell, with_progress
from bindweed_cli.compat.inputs import open_detector, read_labelled_set, read_model, read_named_network
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.darknet import reports
from bindweed_cli.darknet.data_file import DataFile
from bindweed_cli.model.session import Device

Function = Callable[..., None]


class _Detector(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        darknet_words.refuse_unknown_flags(args)
        return super().parse_args(ctx, darknet_words.command_first(args, self.commands))


@click.group("detector", cls=_Detector)
def command() -> None:
    """Darknet's commands, with its arguments and its output.

    \b
    Example:
      bindweed detector test obj.data yolov4-tiny.cfg yolov4-tiny.weights dog.jpg -ext_output
    """


def _in_its_place(ctx: click.Context, param: click.Parameter, path: Path) -> Path:
    if path.suffix in {".data", ".cfg", ".weights"} - {f".{param.name}"}:
        raise click.BadParameter(f"{path} is not a .{param.name} file. Check the order of the arguments.")
    return path


def _darknet_command(name: str, *files: str) -> Callable[[Function], click.Command]:
    """Declare a command whose first arguments are these files."""

    def declare(function: Function) -> click.Command:
        for file in reversed(files):
            function = click.argument(file, type=options.PATH, callback=_in_its_place)(function)
        declared = command.command(name, context_settings={"help_option_names": ["--help"]})(function)
        return darknet_words.with_other_flags(declared)

    return declare


def _device(function: Function) -> Function:
    def on_cpu(ctx: click.Context, param: click.Parameter, value: bool) -> None:
        if value:
            ctx.default_map = {"device": "cpu"}

    nogpu = click.option(
        "-nogpu", is_flag=True, is_eager=True, expose_value=False, callback=on_cpu, help="Use the CPU."
    )
    return nogpu(options.device(function))


_thresh = click.option("-thresh", type=options.FRACTION, default=0.25)
_letter_box = click.option("-letter_box", is_flag=True, help="Keep the photo's proportions.")
_ext_output = click.option("-ext_output", is_flag=True, help="Print each box in pixels.")


@_darknet_command("test", "data", "cfg", "weights")
@click.argument("image", required=False)
@_thresh
@_letter_box
@_ext_output
@click.option("-out", type=options.PATH, help="Write JSON here.")
@click.option("-save_labels", is_flag=True, help="Write a label file for each photo that has none.")
@_device
def test(
    data: Path, cfg: Path, weights: Path, image: str | None, letter_box: bool, device: Device, **given: Any
) -> None:
    """Detect in IMAGE, or in each path on standard input, and draw predictions.jpg.

    \b
    Example:
      bindweed detector test obj.data net.cfg net.weights -ext_output -out result.json < photos.txt
    """
    from bindweed_cli.compat.photos import detect_photos

    model = read_model(data, cfg, weights, any_names=True, letterbox=letter_box or None)
    paths, failed = [image] if image else _prompted_paths(), False
    with closing(detect_photos(open_detector(model, device), model.network, paths, **given)) as outcomes:
        for outcome in outcomes:
            if isinstance(outcome, BindweedError):
                tell(f"Error: {outcome}")
                failed = True
            else:
                click.echo(outcome, nl=False)
    if failed:
        sys.exit(1)


def _prompted_paths() -> Iterator[str]:
    click.echo("Enter Image Path: ", nl=False)
    for line in iter(sys.stdin.readline, ""):
        path = line.strip().removeprefix("\ufeff")
        if path:
            yield path
        click.echo("Enter Image Path: ", nl=False)


@_darknet_command("demo", "data", "cfg", "weights")
@click.argument("video", required=False)
@click.option("-c", "camera", type=click.IntRange(0, 99), default=0, help="The camera to use, if no VIDEO is given.")
@_thresh
@_letter_box
@_ext_output
@click.option("-dont_show", is_flag=True, help="Open no window.")
@click.option("-out_filename", type=options.PATH, help="Write an annotated video here.")
@click.option("-prefix", help="Write annotated frames as PREFIX_00000001.jpg, in place of the window.")
@click.option("-time_limit_sec", type=options.Number(0), default=0, help="Stop after this long; 0 is no limit.")
@click.option("-benchmark", is_flag=True, help="Only time the detection: draw and list nothing.")
@_device
def demo(
    data: Path, cfg: Path, weights: Path, video: str | None, camera: int, letter_box: bool, device: Device, **given: Any
) -> None:
    """Detect in each frame of VIDEO, a stream's address or a camera. Esc or Ctrl-C stops it.

    \b
    Example:
      bindweed detector demo obj.data net.cfg net.weights pass.mp4 -dont_show -out_filename result.mp4
    """
    from bindweed_cli.compat.demo import detect_frames
    from bindweed_cli.imaging.video import Video

    model, source = read_model(data, cfg, weights, letterbox=letter_box or None), Video(video or str(camera))
    detector = open_detector(model, device, None if source.is_live else 1)
    if source.is_live:
        streams.end_with_reader()
    ending = [KeyboardInterrupt] if source.is_live else []  # which is how a camera's run ends
    with suppress(*ending), closing(detect_frames(detector, source, **given)) as texts:
        for text in texts:
            click.echo(text, nl=False)


@_darknet_command("map", "data", "cfg", "weights")
@click.option("-iou_thresh", type=options.FRACTION, default=0.5)
@click.option("-points", type=click.IntRange(0, 10_001), default=0, help="Recall levels; 0 is the whole curve.")
@click.option("-thresh", type=options.FRACTION, default=0.25, help="For the counts of true and false detections.")
@_device
def map_(data: Path, cfg: Path, weights: Path, iou_thresh: float, points: int, thresh: float, device: Device) -> None:
    """Score the model on the `valid` list. As in Darknet, only the cfg can ask for a letter box.

    \b
    Example:
      bindweed detector map obj.data net.cfg net.weights -points 11
    """
    from bindweed_cli.compat.validation import map_report
    from bindweed_cli.detect.pipeline import score_model

    model = read_model(data, cfg, weights)
    dataset = read_labelled_set(data, "valid", model.record.names)
    scores = score_model(model.to_onnx(), dataset, device, "darknet", iou_thresh, points)
    click.echo(map_report(scores, thresh), nl=False)


@_darknet_command("valid", "data", "cfg", "weights")
@click.option("-out", metavar="NAME", help="How the files' names start.")
@_device
def valid(data: Path, cfg: Path, weights: Path, out: str | None, device: Device) -> None:
    """Write the `valid` list's detections into the `results` folder, in VOC's form or, with eval=coco, COCO's.

    \b
    Example:
      bindweed detector valid coco.data yolov4.cfg yolov4.weights
    """
    from bindweed_cli.compat.validation import write_submission

    model = read_model(data, cfg, weights)
    detector, start = open_detector(model, device, threads=1), time.monotonic()
    click.echo(reports.head_lines(model.network), nl=False)
    write_submission(detector, DataFile(data), out, partial(with_progress, label="Detecting"))
    tell(f"Total Detection Time: {time.monotonic() - start:f} Seconds")


@_darknet_command("recall", "data", "cfg", "weights")
@_device
def recall(data: Path, cfg: Path, weights: Path, device: Device) -> None:
    """Count the `valid` list's labels that a box of any class finds. As in Darknet, this goes to standard error.

    \b
    Example:
      bindweed detector recall obj.data net.cfg net.weights
    """
    from bindweed_cli.compat.validation import running_recall

    model = read_model(data, cfg, weights, any_names=True, letterbox=False)
    dataset = read_labelled_set(data, "valid", model.record.names)
    for line in running_recall(open_detector(model, device, threads_for(len(dataset.photos))), dataset):
        tell(line)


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
    from bindweed_cli.compat.anchors import calculate_anchors

    click.echo(calculate_anchors(data, count, (width, height), seed))


@_darknet_command("train", "data", "cfg")
@click.argument("weights", type=options.PATH, required=False)
@click.option("-clear", is_flag=True, help="Start from iteration 0, whatever the weights have seen.")
@click.option("-map", "with_map", is_flag=True, help="Score the `valid` list as it goes, and keep _best.weights.")
@click.option("-mAP_epochs", "map_epochs", type=options.POSITIVE, default=4)
@click.option("-iou_thresh", type=options.FRACTION, default=0.5)
@_thresh
@click.option("-chart", type=options.PATH, help="Draw the loss here.  [default: chart.png]")
@_device
@options.seed
def train(data: Path, cfg: Path, weights: Path | None, with_map: bool, thresh: float, **schedule: Any) -> None:
    """Train as the cfg's keys say, into the `backup` folder.

    \b
    Example:
      bindweed detector train obj.data net.cfg yolov4-tiny.conv.29 -map
    """
    from bindweed_cli.compat.training import DarknetRun  # the other commands need no torch
    from bindweed_cli.compat.validation import map_report

    network, names = read_named_network(data, cfg)
    dataset = read_labelled_set(data, "train", names, clip=True)
    valid = read_labelled_set(data, "valid", names) if with_map else None
    for event in DarknetRun(network, DataFile(data), dataset, valid, weights, **schedule).events():
        click.echo(f"{event}\n" if isinstance(event, str) else map_report(event, thresh), nl=False)
