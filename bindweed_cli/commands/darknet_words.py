"""Darknet's way with a command line: flags anywhere, and commands that bindweed does another way."""

import os
import re
from collections.abc import Collection

import click

from bindweed_cli.core.errors import notes

SWITCHES = (
    "-benchmark", "-benchmark_layers", "-check_mistakes", "-clear", "-cuda_debug_sync", "-dont_show", "-dontdraw_bbox",
    "-ext_output", "-letter_box", "-map", "-nogpu", "-save_labels", "-show", "-show_imgs",
)  # fmt: skip
VALUED = (
    "-avgframes", "-c", "-chart", "-gpus", "-height", "-hier", "-http_post_host", "-i", "-iou_thresh",
    "-json_file_output", "-json_port", "-mAP_epochs", "-mjpeg_port", "-num_of_clusters", "-out", "-out_filename",
    "-points", "-prefix", "-s", "-thresh", "-time_limit_sec", "-width",
)  # fmt: skip
FLAGS = SWITCHES + VALUED

_IN_PLACE_OF = {
    "classifier classify predict cifar": "It finds boxes, and labels no whole photos: see `bindweed detector --help`.",
    "yolo coco": "That one is for YOLOv1. For later models, see `bindweed detector --help`.",
    "ops statistics visualize": "For a model's layers and their cost, use `bindweed info CFG`.",
    "speed": "Use `bindweed detector demo DATA CFG WEIGHTS VIDEO -benchmark`.",
    "imtest test": "To try the installation, use `bindweed doctor`; to try a model, `bindweed detector test`.",
    "average denormalize normalize oneoff rescale reset rgbgr": "Edit the weights with Darknet; bindweed reads them.",
    "3d art captcha compare dice draw go nightmare rnn super tag vid voxel writing": "Use Darknet itself for that.",
}


def command_first(arguments: list[str], commands: Collection[str]) -> list[str]:
    """Move the flags of Darknet's that come before a command's name to just after it."""
    index = 0
    while index < len(arguments) and arguments[index] in FLAGS:
        index += 2 if arguments[index] in VALUED else 1
    if index >= len(arguments):
        return arguments
    name = arguments[index]
    for names, advice in _IN_PLACE_OF.items():
        if name in names.split() and name not in commands:
            raise click.UsageError(f"bindweed does not have Darknet's `{name}`. {advice}")
    return [name, *arguments[:index], *arguments[index + 1 :]]


def refuse_unknown_flags(arguments: list[str]) -> None:
    """Click would read a misspelt -tresh as -t, and -sav_labels as -s with a value."""
    for argument in arguments:
        if re.fullmatch(r"-[a-zA-Z]\w+", argument) and argument not in FLAGS:
            raise click.NoSuchOption(argument, possibilities=FLAGS)


def spelt_out(arguments: list[str]) -> list[str]:
    """Turn `detect CFG WEIGHTS IMAGE`, if it has a flag of Darknet's, into the `detector test` that it stands for."""
    if arguments[:1] == ["detect"] and set(arguments) & set(FLAGS):
        if not any(argument.lower().endswith(".cfg") for argument in arguments):
            raise click.UsageError("Flags with one dash go with `detect CFG WEIGHTS IMAGE`. See `bindweed detect -h`.")
        return ["detector", "test", os.devnull, "-thresh", "0.24", *arguments[1:]]  # no .data: the cfg leads to names
    return arguments


def with_other_flags(command: click.Command) -> click.Command:
    """Let a command take every flag of Darknet's, as scripts pass them, with a note for those that it does not obey."""

    def note(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value is not None and value is not False and param.opts != ["-dont_show"]:
            notes.warning(f"{param.opts[0]} has no effect on `{command.name}`.")

    own = {flag for param in command.params for flag in param.opts}
    for flag in FLAGS:
        if flag not in own:
            names, is_flag = [flag, f"unused_{flag[1:]}"], flag in SWITCHES
            command.params.append(click.Option(names, is_flag=is_flag, hidden=True, expose_value=False, callback=note))
    return command
