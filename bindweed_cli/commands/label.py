import signal
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from bindweed_cli.commands import options
from bindweed_cli.commands.console import tell
from bindweed_cli.core.errors import plural
from bindweed_cli.core.names import checked_names
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.session import Session
from bindweed_cli.model.session import Device


@click.command("label")
@click.argument("photos", type=options.PATH)
@click.option("--out", required=True, type=options.PATH, metavar="DIR", help="For the labelled set and the model.")
@click.option("--classes", metavar="A,B,...", help="The class names.  [default: the set's or --model's, or asked for]")
@options.crop
@options.model
@click.option("--steps", type=options.POSITIVE, help="Train the fast model for this many steps.  [default: as `train`]")
@click.option("--port", type=click.IntRange(0, 65535), help="Listen on this port of 127.0.0.1.  [default: a free one]")
@click.option("--no-browser", is_flag=True, help="Only print the page's address.")
@options.reader
@options.device
def command(
    photos: Path,
    out: Path,
    classes: str | None,
    crops: tuple[str, ...],
    model: str | None,
    steps: int | None,
    port: int | None,
    no_browser: bool,
    reader: Reader,
    device: Device,
) -> None:
    """Teach a model your field in a browser: name leaves in PHOTOS, draw boxes, or check a labelled set.

    Prints the page's address, and serves until Ctrl-C. The same command carries on.

    \b
    Example:
      bindweed label photos/ --out field --classes sugar_beet,bindweed --crop sugar_beet
    """
    from bindweed_cli.labelling.server import listen  # --help needs no extra

    names = checked_names(classes.split(","), "--classes") if classes else ()
    project = Project(photos, out, reader)
    project.start_with(names, crops)
    session = Session(project, model, steps, device)
    address, serve = listen(session, port or 0)
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's background job starts with the first ignored
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), session:
        click.echo(address)
        tell(f"Labelling {plural(len(project.photos), 'photo')}. Every action is saved at once. Ctrl-C stops.")
        if not no_browser:  # in a thread, since a text browser would hold the server up
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        serve()
    points = sum(one.class_id in project.classes.numbers for labels in project.labels for one in labels.points)
    finished = sum(one.is_finished and project.is_copied(number) for number, one in enumerate(project.labels))
    if session.unsaved:
        tell(f"{out} may still lack some labelled photos. The same command copies the rest.")
    else:
        tell(f"{out} holds {plural(points, 'point')} and {plural(finished, 'boxed photo')}.")
    if session.trainer.model:
        tell(f"Try the model: {session.commands['count']}")
    elif points or finished:
        tell(f"Train a model: {session.commands['train']}")
