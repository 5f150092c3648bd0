from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from bindweed_cli.commands import options
from bindweed_cli.commands.console import print_json, print_table, tell
from bindweed_cli.commands.training import follow, print_outcome, run_options, start_run
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.core.names import Names, are_numbered, class_numbers
from bindweed_cli.core.parallel import threads_for
from bindweed_cli.darknet.architectures import BACKBONES
from bindweed_cli.datasets.classes import conformed
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.twostage.measures import Measures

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
def train(reader: Reader, as_json: bool, **given: Any) -> None:
    """Train a detector for --minutes or --steps, then tune its ELM, and write both as DIR/best.onnx.

    \b
    Example:
      bindweed twostage train photos/ --out model --minutes 10
    """
    run = start_run(reader, recipe="twostage", **given)
    from bindweed_cli.training.recipes.twostage.finishing import finish  # --help needs no torch

    follow(run.steps())
    if not run.trainer.team.rank:
        settings, data, softmax_map = run.facts.settings, run.data, run.progress.best_map
        elm = finish(run.out, data.train, data.valid, settings.fitness, run.trainer.scoring_device, settings.seed)
        tell(f"The ELM has {elm.settings.units:,} units, and took {elm.seconds:.0f} s to tune and fit.")
        run.progress.best_map, run.progress.threshold = elm.map, elm.threshold
        print_outcome(run, as_json, softmax_map=softmax_map, elm=elm.settings._asdict() | {"seconds": elm.seconds})


@command.command("score")
@options.datasets
@click.option("--model", required=True, metavar="DIR", help="A two-stage model.")
@click.option(
    "--weed", multiple=True, metavar="CLASS", help="A positive class.  [default: those with 'weed' in their name]"
)
@options.reader
@options.device
@options.as_json
def score(
    datasets: tuple[Path, ...], model: str, weed: tuple[str, ...], reader: Reader, device: "Device", as_json: bool
) -> None:
    """Classify a set's labelled boxes, and score weed against crop.

    \b
    Example:
      bindweed twostage score test_photos/ --model model
    """
    from bindweed_cli.evaluation.box_classifier import BoxClassifier  # onnx is slow to import

    dataset = reader.load(datasets, "valid").with_pixels()
    classifier = BoxClassifier.load(model, device, threads_for(len(dataset.photos)))
    dataset = conformed(dataset, classifier.record.names, f"the model {model}")
    labels = dataset.labels
    if not len(labels):
        raise BindweedError(f"{dataset.source} has no boxes to classify.")
    if not classifier.has_elm:
        notes.warning(f"{model} has no ELM yet, so its softmax is scored. Finish its training with --resume.")
    weeds = class_numbers(weed, dataset.names) if weed else _weeds(dataset.names)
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


def _weeds(names: Names) -> list[int]:
    if are_numbered(names) and len(names) == 2:  # as in the bundled model
        return [1]
    weeds = [index for index, name in enumerate(names) if "weed" in name.lower()]
    if weeds:
        return weeds
    raise BindweedError(f"No class is named as a weed: {some_of(names, 8)}. Name the positive ones with --weed.")
