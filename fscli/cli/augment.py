"""The `augment` command."""

from typing import Annotated

import fscli
from fscli.cli.options import (
    Device,
    Force,
    Json,
    Plugins,
    Recipe,
    Seed,
    Sets,
    Workdir,
    collect_settings,
    make_artifact_argument,
    make_option,
)
from fscli.cli.process import configure_process
from fscli.cli.streams import list_inputs, print_artifacts


def augment(
    features: Annotated[str | None, make_artifact_argument("FEATURES", "a feature file, ")] = None,
    method: Annotated[
        str | None,
        make_option("By default the model's generator.", metavar="NAME", topic="augmenters"),
    ] = None,
    per_image: Annotated[
        int | None, make_option("How many to make. Usually 5.", metavar="N")
    ] = None,
    seed: Seed = None,
    sets: Sets = None,
    recipe: Recipe = None,
    device: Device = None,
    plugins: Plugins = None,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Generate extra features for each image.

    \b
    fscli augment
    fscli augment my-features.h5 --method dc
    """
    given = collect_settings(sets, "augment", method=method, per_image=per_image, seed=seed)
    given.update(recipe=recipe, plugins=plugins, workdir=workdir, device=device, force=force)
    configure_process()
    for path in list_inputs(features):
        print_artifacts([fscli.augment(path, **given)], as_json)


COMMANDS = [augment]
