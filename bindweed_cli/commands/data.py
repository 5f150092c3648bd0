import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell, with_progress
from bindweed_cli.core.errors import plural, some_of
from bindweed_cli.core.outputs import OutputFile, OutputFolder
from bindweed_cli.datasets.archives import as_given
from bindweed_cli.datasets.checking import check, sample_sheet
from bindweed_cli.datasets.dataset import Dataset, Fault
from bindweed_cli.datasets.formats.points import points_of
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.outlining import outlined
from bindweed_cli.datasets.splitting import split
from bindweed_cli.datasets.writing import FORMS, set_files, splits_to_copy, write_splits

_SHOWN_PER_KIND = 10
_out = click.option("--out", required=True, type=options.PATH, metavar="DIR", help="The folder for the new set.")


@click.group("data")
def command() -> None:
    """Check, convert, split or outline a labelled set.

    \b
    Example:
      bindweed data check photos/
    """


def _balance(splits: dict[str, Dataset]) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "photos": len(one.photos),
            "empty": sum(photo.is_boxed for photo in one.photos) - len(np.unique(one.labels.photos)),
            "unlabelled": len(one.unlabelled),
            "boxes": dict(zip(one.names, one.class_counts.tolist(), strict=True)),
        }
        | ({"points": Counter(point.name for point in points_of(one, [""] * len(one.photos)))} if one.points else {})
        for name, one in splits.items()
    }


def _print_balance(splits: dict[str, Dataset]) -> None:
    columns = _balance(splits).values()
    titles = {"photos": "labelled photos", "empty": "  with no boxes", "unlabelled": "unlabelled photos"}
    rows = [[title, *(column[key] for column in columns)] for key, title in titles.items()]
    names = next(iter(splits.values())).names if any(one.photos for one in splits.values()) else ()
    for index, name in enumerate(names):
        counts = [(one.class_counts[index], max(1, len(one.labels))) for one in splits.values()]
        rows.append([name, *(f"{count} ({count / total:.0%})" for count, total in counts)])
    for name in dict.fromkeys(name for column in columns for name in column.get("points", {})):
        rows.append([f"{name} points", *(column.get("points", {}).get(name, 0) for column in columns)])
    print_table(["", *splits], rows)


def _print_faults(splits: dict[str, Dataset], faults: list[Fault]) -> None:
    counts: Counter[str] = Counter()
    for fault in faults:
        counts[fault.kind] += 1
        if counts[fault.kind] <= _SHOWN_PER_KIND:
            click.echo(f"{as_given(str(fault))} [{'error' if fault.fatal else 'warning'}: {fault.kind}]")
    if faults:
        click.echo()
    _print_balance(splits)
    summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    click.echo(f"\n{plural(len(faults), 'fault')}: {summary}." if faults else "\nNo faults.")
    if max(counts.values(), default=0) > _SHOWN_PER_KIND:
        tell(f"Only the first {_SHOWN_PER_KIND} of each kind are listed; --json has them all.")


@command.command("check")
@options.datasets
@options.size("Report the boxes that are too small for a network of this size.", network=False)
@click.option("--sheet", type=options.PATH, metavar="JPG", help="Draw some photos with their labels in this file.")
@click.option("--labels-only", is_flag=True, help="Check the labels without opening the photos.")
@options.reader
@options.as_json
def check_(
    datasets: tuple[Path, ...],
    size: tuple[int, int] | None,
    sheet: Path | None,
    labels_only: bool,
    reader: Reader,
    as_json: bool,
) -> None:
    """Report a set's faults by file and line, its class balance, and leaks between its splits.

    Several sets are checked against each other as splits. Exits with 1 if a fault would stop training.

    \b
    Example:
      bindweed data check photos/train photos/valid
    """
    sheet_file = OutputFile(sheet, "data-check") if sheet else None
    splits = replace(reader, keeps_points=True).side_by_side(datasets)
    faults = check(splits, size, decode=not labels_only)
    names_files = list(dict.fromkeys(one.names_from for one in splits.values() if one.names_from))
    if names_files:
        tell(f"The class names are those of {as_given(some_of(names_files))}.")
    if as_json:
        print_json({"splits": _balance(splits), "faults": [fault._asdict() for fault in faults]})
    else:
        _print_faults(splits, faults)
    if sheet_file and (picture := sample_sheet(splits, faults)):
        sheet_file.write(picture)
        tell(f"Drew some of the photos in {sheet}.")
    if any(fault.fatal for fault in faults):
        sys.exit(1)


@command.command("convert")
@options.datasets
@click.option("--to", "form", required=True, type=click.Choice(FORMS), help="The format to write.")
@_out
@options.reader
@options.as_json
def convert(datasets: tuple[Path, ...], form: str, out: Path, reader: Reader, as_json: bool) -> None:
    """Copy a set into another format. One set keeps its splits; several are joined.

    \b
    Example:
      bindweed data convert annotations.json --to darknet --out darknet_set
    """
    folder = OutputFolder(out, "data")
    _write(splits_to_copy(datasets, reader), form, folder, as_json)


@command.command("split")
@options.datasets
@_out
@click.option(
    "--valid", type=options.Number(0, 1, min_open=True, max_open=True), default=0.2, help="The share for validation."
)
@click.option("--test", type=options.Number(0, 1, max_open=True), default=0.0, help="The share for testing.")
@click.option("--to", "form", type=click.Choice(FORMS), default="darknet", help="The format to write.")
@options.reader
@options.seed
@options.as_json
def split_(
    datasets: tuple[Path, ...],
    out: Path,
    valid: float,
    test: float,
    form: str,
    reader: Reader,
    seed: int,
    as_json: bool,
) -> None:
    """Copy a set into train and valid folders, keeping class shares, and overlapping photos together.

    \b
    Example:
      bindweed data split photos/ --out split --valid 0.2
    """
    if valid + test >= 1:
        raise click.UsageError("--valid and --test leave nothing for training.")
    folder = OutputFolder(out, "data")
    shares = {name: share for name, share in (("train", 1 - valid - test), ("valid", valid), ("test", test)) if share}
    dataset = replace(reader, keeps_points=True).load(datasets).with_pixels()
    _write(split(dataset, shares, seed), form, folder, as_json)


@command.command("outline")
@options.datasets
@_out
@click.option("--to", "form", type=click.Choice(FORMS), default="coco", help="Only coco keeps both box and outline.")
@click.option("--model", default="facebook/sam2.1-hiera-tiny", help="A Segment Anything 2 model's Hub name or folder.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@options.reader
@options.as_json
def outline(
    datasets: tuple[Path, ...], out: Path, form: str, model: str, device: str, reader: Reader, as_json: bool
) -> None:
    """Copy a set, with a model-labelled outline for each plant that has only a box.

    \b
    Example:
      bindweed data outline photos/ --out outlined
    """
    folder = OutputFolder(out, "data")
    splits = splits_to_copy(datasets, reader)
    folder.claim(set_files(splits, form, folder.path))  # before minutes of work
    splits = outlined(splits, model, device, lambda jobs: with_progress(jobs, len(jobs), "Outlining"))
    _write(splits, form, folder, as_json)


def _write(splits: dict[str, Dataset], form: str, out: OutputFolder, as_json: bool) -> None:
    write_splits(splits, form, out)
    if as_json:
        print_json({"splits": _balance(splits)})
    else:
        _print_balance(splits)
    tell(f"Wrote {out.path}, in {form} format.")
