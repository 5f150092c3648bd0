"""Tables and JSON on standard output; progress on standard error."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import click

from bindweed_cli.reports.pages import cell_text

Item = TypeVar("Item")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print aligned columns: the first few to the left, and the numbers after them to the right."""
    cells = [list(header), *([cell_text(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        click.echo("  ".join(padded).rstrip())


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def tell(message: str) -> None:
    click.echo(message, err=True)


def with_progress(items: Iterable[Item], count: int, label: str) -> Iterator[Item]:
    """Show a bar on a terminal, and nothing in a log."""
    if count < 20 or not sys.stderr.isatty():
        yield from items
        return
    with click.progressbar(items, count, label, show_pos=True, file=sys.stderr) as bar:
        yield from bar
