"""Darknet's way with a command line: flags anywhere, and commands that bindweed does another way."""

from collections.abc import Collection

import click

SWITCHES = (
    "-benchmark", "-benchmark_layers", "-check_mistakes", "-clear", "-cuda_debug_sync", "-dont_show", "-dontdraw_bbox",
    "-ext_output", "-letter_box", "-map", "-nogpu", "-save_labels", "-show", "-show_imgs",
)  # fmt: skip
VALUED = (
    "-avgframes", "-c", "-chart", "-gpus", "-height", "-hier", "-http_post_host", "-i", "-iou_thresh",
    "-json_file_output", "-json_port", "-mAP_epochs", "-mjpeg_port", "-num_of_clusters", "-out", "-out_filename",
    "-points", "-prefix", "-s", "-thresh", "-time_limit_sec", "-width",
)  # fmt: skip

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
    while index < len(arguments) and arguments[index] in (*SWITCHES, *VALUED):
        index += 2 if arguments[index] in VALUED else 1
    if index >= len(arguments):
        return arguments
    name = arguments[index]
    for names, advice in _IN_PLACE_OF.items():
        if name in names.split() and name not in commands:
            raise click.UsageError(f"bindweed does not have Darknet's `{name}`. {advice}")
    return [name, *arguments[:index], *arguments[index + 1 :]]
