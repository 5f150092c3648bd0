"""The `bindweed` group. It loads a command only when called, and turns errors into messages."""

import atexit
import gc
import logging
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from bindweed_cli import __version__
from bindweed_cli.commands import darknet_words, streams
from bindweed_cli.core.errors import BindweedError, notes

_COMMANDS_BY_JOB = {
    "Find and count plants": {
        "detect": "Find the plants in photos and videos.",
        "count": "Count plants and their cover, per photo, plot and treatment.",
    },
    "Teach it your field": {
        "label": "Name leaves or draw boxes in a browser, and get a model.",
        "train": "Train a detector.",
        "map": "Score detections against labels.",
        "prelabel": "Pick photos to label in another tool, and suggest boxes.",
        "data": "Check, convert, split or outline a labelled set.",
    },
    "Spray": {
        "survey": "Map the plants of a mosaic or of drone photos.",
        "prescribe": "Turn a survey into a spray map.",
        "spray": "Time a sprayer's valves from a camera.",
    },
    "Repeat the papers": {
        "synth": "Make synthetic training images.",
        "anchors": "Fit anchors to a set's boxes.",
        "cfg": "Write a network as a Darknet cfg.",
        "twostage": "Train or score the two-stage model.",
    },
    "Run Darknet's commands": {
        "detector": "test, demo, map, valid, recall, calc_anchors and train.",
        "partial": "Cut a backbone from weights.",
    },
    "Deploy and inspect": {
        "export": "Write a model as one ONNX file.",
        "info": "Print a model's layers.",
        "doctor": "Check the installation.",
    },
}
COMMANDS = [name for commands in _COMMANDS_BY_JOB.values() for name in commands]
EXTRAS = {
    **dict.fromkeys(("torch", "torchvision", "huggingface_hub", "safetensors"), "train"),
    **dict.fromkeys(("affine", "pyogrio", "pyproj", "rasterio", "shapely"), "geo"),
    **dict.fromkeys(("gpiozero", "serial"), "robot"),
    **dict.fromkeys(("flask", "waitress"), "label"),
    "transformers": "outline",
    "pillow_heif": "heic",
    "ray": "cluster",
}


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(f"Note: {record.getMessage()}", err=True)


class _Bindweed(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"bindweed_cli.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, darknet_words.spelt_out(darknet_words.command_first(args, COMMANDS)))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for job, commands in _COMMANDS_BY_JOB.items():
            with formatter.section(job):
                formatter.write_dl([(name.ljust(9), summary) for name, summary in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        # Before OpenCV loads: it and FFmpeg would print their own reports, cameras' passwords included.
        os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
        gc.set_threshold(100_000)  # imports and large sets make many objects, and next to no cycles
        try:
            return super().invoke(ctx)
        except BindweedError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # Click ends quietly
        except OSError as error:
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
            raise click.ClickException(message) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Try a smaller --size, or fewer photos at once.") from None
        except ModuleNotFoundError as error:
            extra = EXTRAS.get(error.name or "")
            if extra:
                cure = f"Install the `{extra}` extra: pip install '.[{extra}]' in bindweed's folder."
            else:
                cure = "Install bindweed again; `bindweed doctor` shows what is missing."
            raise click.ClickException(f"This needs {error.name}, which is not installed. {cure}") from None


def _skip_last_collection() -> None:
    """Spare the exit a walk over every object. Torch's extensions would report theirs as leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


@click.group(cls=_Bindweed, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="bindweed")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Tell weeds from crops in field photos.

    \b
    Example:
      bindweed detect img.jpg
    """
    streams.prepare()
    if ctx.invoked_subcommand == "spray":  # its reader may be what drives the valves
        streams.end_with_reader()
    atexit.register(_skip_last_collection)
    warnings.filterwarnings("ignore", module="PIL|rasterio")
    notes.handlers, notes.propagate = [_Notes()], False
    notes.setLevel(logging.INFO)
