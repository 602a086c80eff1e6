"""The `extract-features` command."""

from typing import Annotated

import fscli
from fscli.cli.options import (
    Device,
    Force,
    Json,
    Plugins,
    Precision,
    Recipe,
    Sets,
    Workdir,
    collect_settings,
    make_artifact_argument,
    make_option,
)
from fscli.cli.process import configure_process
from fscli.cli.streams import list_inputs, print_artifacts


def extract_features(
    model: Annotated[str | None, make_artifact_argument("MODEL", "timm/NAME, ")] = None,
    data: Annotated[
        str | None, make_option("By default the model's own data.", metavar="PATH")
    ] = None,
    flip: Annotated[bool | None, make_option("Average with the mirrored image.", "--flip")] = None,
    crops: Annotated[
        str | None, make_option("five, or training: more views.", metavar="NAME")
    ] = None,
    size: Annotated[int | None, make_option("A timm model's resolution.", metavar="PX")] = None,
    sets: Sets = None,
    recipe: Recipe = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Extract image features with a trained or timm model.

    \b
    fscli extract-features --flip
    fscli extract-features timm/resnet50.a1_in1k --data runs/data/cub-*
    """
    given = collect_settings(
        sets, "extract_features", flip=flip, crops=crops, size=size, precision=precision
    )
    given.update(recipe=recipe, plugins=plugins, workdir=workdir, device=device, force=force)
    configure_process()
    stage, data_sets = fscli.extract_features, list_inputs(data)
    for path in list_inputs(model):
        print_artifacts((stage(path, data=images, **given) for images in data_sets), as_json)


COMMANDS = [extract_features]
