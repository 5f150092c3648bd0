import sys
from collections import Counter
from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.core.errors import plural
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import OutputFolder, may_draw
from bindweed_cli.datasets.checking import check, sample_sheet
from bindweed_cli.datasets.classes import aligned
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.datasets.loading import WHOLE, Reader
from bindweed_cli.datasets.splitting import split
from bindweed_cli.datasets.vetting import require_sound
from bindweed_cli.datasets.writing import FORMS, write_splits
from bindweed_cli.imaging.photo_files import ANNOTATED

_SHOWN_PER_KIND = 10
_out = click.option("--out", required=True, type=options.PATH, metavar="DIR")


@click.group("data")
def command() -> None:
    """Check, convert or split a labelled set.

    \b
    Example:
      bindweed data check photos/
    """


def _splits(paths: tuple[Path, ...], reader: Reader) -> dict[str, Dataset]:
    """Read each set's splits. Several sets without splits are each a split, named by their path."""
    found = {}
    for path in paths:
        for name, dataset in reader.splits(path).items():
            found[name if len(paths) == 1 else str(path) if name == WHOLE else f"{path} ({name})"] = dataset
    return dict(zip(found, aligned(list(found.values())), strict=True))


def _balance(splits: dict[str, Dataset]) -> dict[str, dict[str, object]]:
    return {
        name: {
            "photos": len(one.photos),
            "empty": len(one.photos) - len(np.unique(one.labels.photos)),
            "unlabelled": len(one.unlabelled),
            "boxes": dict(zip(one.names, one.class_counts.tolist(), strict=True)),
        }
        for name, one in splits.items()
    }


def _print_balance(splits: dict[str, Dataset]) -> None:
    columns = list(_balance(splits).values())
    rows = [
        [title, *(column[key] for column in columns)]
        for key, title in (
            ("photos", "labelled photos"),
            ("empty", "  with no boxes"),
            ("unlabelled", "unlabelled photos"),
        )
    ]
    for index, name in enumerate(next(iter(splits.values())).names):
        rows.append(
            [
                name,
                *(
                    f"{one.class_counts[index]} ({one.class_counts[index] / max(1, len(one.labels)):.0%})"
                    for one in splits.values()
                ),
            ]
        )
    print_table(["", *splits], rows)


@command.command("check")
@options.datasets
@options.size("Boxes too small for a network of this size are reported.", "608", network=False)
@click.option("--sheet", type=options.PATH, default="samples.jpg", help="Draw some photos with their labels here.")
@click.option("--labels-only", is_flag=True, help="Open no photo, and draw no sheet.")
@options.reader
@options.as_json
def check_(
    datasets: tuple[Path, ...], size: tuple[int, int], sheet: Path, labels_only: bool, reader: Reader, as_json: bool
) -> None:
    """Report a set's faults by file and line, its class balance, and leaks between its splits.

    Several sets are checked against each other as splits. Exits with 1 if a fault would stop training.

    \b
    Example:
      bindweed data check photos/train photos/valid
    """
    splits = _splits(datasets, reader)
    for dataset in splits.values():
        if not (dataset.photos or dataset.unlabelled or dataset.faults):
            require_sound(dataset)
    faults = sorted(
        check(splits, size, decode=not labels_only),
        key=lambda fault: (not fault.fatal, fault.kind, fault.path, fault.line),
    )
    if as_json:
        print_json({"splits": _balance(splits), "faults": [fault._asdict() for fault in faults]})
    else:
        counts: Counter[str] = Counter()
        for fault in faults:
            counts[fault.kind] += 1
            if counts[fault.kind] <= _SHOWN_PER_KIND:
                click.echo(f"{fault} [{'error' if fault.fatal else 'warning'}: {fault.kind}]")
        click.echo("\n" * bool(faults), nl=False)
        _print_balance(splits)
        summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        click.echo(f"\n{plural(len(faults), 'fault')}: {summary}." if faults else "\nNo faults.")
        if max(counts.values(), default=0) > _SHOWN_PER_KIND:
            tell(f"Only the first {_SHOWN_PER_KIND} of each kind are listed; --json has them all.")
    if not labels_only and may_draw(sheet, ANNOTATED) and (picture := sample_sheet(splits, faults)):
        write_whole(sheet, picture)
        tell(f"Drew some of the photos in {sheet}.")
    if any(fault.fatal for fault in faults):
        sys.exit(1)


@command.command("convert")
@options.datasets
@click.option("--to", "form", required=True, type=click.Choice(FORMS))
@_out
@options.reader
@options.as_json
def convert(datasets: tuple[Path, ...], form: str, out: Path, reader: Reader, as_json: bool) -> None:
    """Copy a set into another form. One set keeps its splits; several are joined.

    \b
    Example:
      bindweed data convert annotations.json --to darknet --out darknet_set
    """
    folder = OutputFolder(out, "data")
    if len(datasets) > 1:
        splits = {WHOLE: reader.load(datasets)}
    else:
        splits = _splits(datasets, reader)
        for dataset in splits.values():
            require_sound(dataset)
    _write(splits, form, folder, as_json)


@command.command("split")
@options.datasets
@_out
@click.option(
    "--valid", type=options.Number(0, 1, min_open=True, max_open=True), default=0.2, help="The share for validation."
)
@click.option("--test", type=options.Number(0, 1, max_open=True), default=0.0, help="The share for testing.")
@click.option("--to", "form", type=click.Choice(FORMS), default="darknet")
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
    _write(split(reader.load(datasets).with_pixels(), shares, seed), form, folder, as_json)


def _write(splits: dict[str, Dataset], form: str, out: OutputFolder, as_json: bool) -> None:
    write_splits(splits, form, out)
    if as_json:
        print_json({"splits": _balance(splits)})
    else:
        _print_balance(splits)
    tell(f"Wrote {out.path}, in {form} form.")
