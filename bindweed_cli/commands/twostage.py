from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table
from bindweed_cli.commands.train import run_options, run_training
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.darknet.architectures import BACKBONES
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.model.provenance import already_learned

if TYPE_CHECKING:
    from bindweed_cli.model.session import Device


@click.group("twostage")
def command() -> None:
    """Train or score the model of Punithavathi et al.: a multiscale Faster R-CNN with a tuned ELM.

    \b
    Example:
      bindweed twostage train photos/ --out model
    """


@command.command("train")
@run_options
@click.option(
    "--backbone",
    type=click.Choice(list(BACKBONES)),
    default="resnet18",
    help="resnet18 fetches ImageNet weights; paper is five convolutions, from scratch.",
)
@click.option("--scales", type=click.IntRange(1, 3), default=3, help="How many of the backbone's last stages are used.")
@click.option(
    "--wiener", type=click.Choice([1, 3, 5, 7]), default=1, help="The Wiener filter's window; 1 is no filter."
)
@click.option(
    "--fitness",
    type=click.Choice(["error", "balanced"]),
    default="error",
    help="What tuning the ELM lowers: the share of wrong boxes, or its mean over the classes.",
)
def train(reader: Reader, **given: Any) -> None:
    """Train a detector for --minutes or --steps, then tune its ELM, and write both as DIR/best.onnx.

    \b
    Example:
      bindweed twostage train photos/ --out model --minutes 10
    """
    run_training(reader, recipe="twostage", **given)


@command.command("score")
@options.datasets
@click.option("--model", required=True, metavar="DIR", help="A two-stage model.")
@click.option("--weed", multiple=True, metavar="CLASS", help="A positive class.  [default: all but the crop]")
@options.crop
@options.reader
@options.device
@options.as_json
def score(
    datasets: tuple[Path, ...],
    model: str,
    weed: tuple[str, ...],
    crops: tuple[str, ...],
    reader: Reader,
    device: "Device",
    as_json: bool,
) -> None:
    """Classify a set's labelled boxes, and score weed against crop.

    \b
    Example:
      bindweed twostage score test_photos/ --model model
    """
    from bindweed_cli.evaluation.box_classifier import BoxClassifier, Measures  # onnx is slow to import

    dataset = reader.load(datasets, "valid").with_pixels()
    classifier = BoxClassifier.load(model, device, threads_for(len(dataset.photos)))
    dataset = conformed(dataset, classifier.record.names, f"the model {model}")
    labels = dataset.labels
    if not len(labels):
        raise BindweedError(f"{dataset.source} has no boxes to classify.")
    if not classifier.has_elm:
        notes.warning(f"{model} has no ELM yet, so its softmax is scored. Finish its training with --resume.")
    if learned := already_learned(classifier.record, [photo.path for photo in dataset.photos]):
        notes.warning(f"These scores are too high: the model has learned {plural(len(learned), 'photo')} of this set.")
    weeds = replace(classifier.record, names=dataset.names).with_crops(crops).require_weeds(weed)
    predicted = classifier.examine(dataset).classes.argmax(axis=1)
    measures = Measures.of(np.isin(labels.classes, weeds), np.isin(predicted, weeds))
    if as_json:
        rows = zip(labels.photos.tolist(), labels.classes.tolist(), predicted.tolist(), strict=True)
        boxes = [{"photo": dataset.photos[photo].path, "truth": true, "predicted": said} for photo, true, said in rows]
        print_json(measures._asdict() | {"names": dataset.names, "boxes": boxes})
        return
    print_table(
        ("labelled", *(f"as {name}" for name in dataset.names)),
        [
            (name, *np.bincount(predicted[labels.classes == index], minlength=len(dataset.names)).tolist())
            for index, name in enumerate(dataset.names)
        ],
    )
    click.echo()
    print_table(("sensitivity", "specificity", "accuracy", "F-score", "MCC"), [measures], text_columns=0)
    click.echo(f"\n{plural(len(labels), 'box')}. Positive: {some_of([dataset.names[one] for one in weeds])}.")
