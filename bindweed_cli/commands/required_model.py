"""The --model of the commands that decide where herbicide goes. It has no default."""

import click


def _require(ctx: click.Context, param: click.Parameter, model: str | None) -> str:
    if model is None:
        raise click.UsageError(
            "Missing option '--model'. A model that has not seen your crop and camera can take the crop for weeds, "
            "so there is no default. Label a few photos of your own field, and check a model on them first: "
            "`bindweed map --gt LABELLED_PHOTOS --model MODEL --report check`."
        )
    return model


required_model = click.option(
    "--model",
    callback=_require,
    help="An .onnx file, a Darknet .cfg, a training run's folder, or a bundled model.  [required]",
)
