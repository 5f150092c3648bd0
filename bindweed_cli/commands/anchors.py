from pathlib import Path

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.core.errors import BindweedError, plural
from bindweed_cli.core.files import write_whole
from bindweed_cli.core.outputs import OutputFile
from bindweed_cli.darknet.architectures import PAPER_ANCHORS, PAPER_SIDE, format_anchors
from bindweed_cli.darknet.cfg import encode_cfg
from bindweed_cli.darknet.network import read_network
from bindweed_cli.datasets.anchors import Distance, average_iou, box_sizes, find_anchors, whole_pixels, with_anchors
from bindweed_cli.datasets.loading import Reader


@click.command("anchors")
@options.datasets
@click.option("-k", "count", type=click.IntRange(1, 100), help="How many anchors.  [default: 6, or the cfg's]")
@options.size("The network's input.  [default: 608, or the cfg's]", network=False)
@click.option("--letterbox", is_flag=True, help="For a network that keeps photos' proportions. A cfg says so itself.")
@click.option(
    "--distance",
    type=click.Choice(["iou", "euclidean"]),
    default="iou",
    help="YOLO's 1 - IoU, or scikit-learn's k-means.",
)
@click.option("--starts", type=options.POSITIVE, default=24, help="The best of this many starts is kept.")
@click.option("--write", "cfg", type=options.PATH, metavar="CFG", help="Put the anchors and masks in this cfg.")
@click.option("--plot", type=options.PATH, metavar="PNG", help="Draw the boxes and the anchors.")
@options.reader
@options.seed
@options.as_json
def command(
    datasets: tuple[Path, ...],
    count: int | None,
    size: tuple[int, int] | None,
    letterbox: bool,
    distance: Distance,
    starts: int,
    cfg: Path | None,
    plot: Path | None,
    reader: Reader,
    seed: int,
    as_json: bool,
) -> None:
    """Fit anchors to a set's boxes by k-means.

    \b
    Example:
      bindweed anchors photos/ --write field.cfg --plot anchors.png
    """
    if cfg and not cfg.exists():
        raise BindweedError(f"{cfg} does not exist. Make it first: bindweed cfg --arch proposed --classes N -o {cfg}")
    plot_file = OutputFile(plot, "anchors") if plot else None
    network = read_network(cfg) if cfg else None
    if network:
        network.require_heads()
        own = (network.input.width, network.input.height)
        if (size or own) != own or letterbox > network.letterbox:
            raise BindweedError(
                f"{cfg} is {own[0]}x{own[1]} with letter_box={network.letterbox:d}, and its anchors must match. "
                "Leave out --size and --letterbox, or edit the cfg."
            )
        size, letterbox = own, network.letterbox
        count = count or len(next(iter(network.heads.values())).all_anchors)
    size = size or (PAPER_SIDE, PAPER_SIDE)
    dataset = reader.load(datasets, "train")
    sizes = box_sizes(dataset, size, letterbox=letterbox)
    anchors = whole_pixels(find_anchors(sizes, count or 6, distance, starts, seed))
    papers = np.array(PAPER_ANCHORS) * size / PAPER_SIDE
    found, paper = average_iou(sizes, anchors), average_iou(sizes, papers)
    rewritten = with_anchors(network, anchors) if network else ""
    if plot_file:
        from bindweed_cli.reports import charts

        classes = dataset.labels.classes[~dataset.labels.crowd]
        plot_file.write(charts.anchors_chart(sizes, classes, dataset.names, np.array(anchors), found))
    if cfg:
        write_whole(cfg.resolve(), encode_cfg(rewritten))
        tell(f"Wrote the anchors to {cfg}. Weights trained with the old ones need training again.")
    if as_json:
        print_json(
            {
                "anchors": anchors,
                "avg_iou": found,
                "paper_avg_iou": paper,
                "boxes": len(sizes),
                "size": size,
                "letterbox": letterbox,
            }
        )
        return
    click.echo(f"{plural(len(sizes), 'box')}, {'letterboxed' if letterbox else 'stretched'} to {size[0]}x{size[1]}")
    rows = [("these boxes", format_anchors(anchors), found), ("the paper", format_anchors(whole_pixels(papers)), paper)]
    print_table(("fitted to", "anchors", "average IoU"), rows, text_columns=2)
