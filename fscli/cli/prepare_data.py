"""The `prepare-data` command."""

from typing import Annotated

import fscli
from fscli.cli.options import (
    Force,
    Json,
    Recipe,
    Seed,
    Sets,
    Split,
    Workdir,
    collect_settings,
    make_argument,
    make_option,
)
from fscli.cli.streams import list_inputs, print_artifacts


def prepare_data(
    source: Annotated[
        str | None,
        make_argument("SOURCE", "A directory, an archive or a CSV file, or - for stdin."),
    ] = None,
    split: Split = None,
    size: Annotated[
        int | None, make_option("The stored side. By default at most 84.", metavar="PX")
    ] = None,
    crop: Annotated[bool | None, make_option("Crop to the bounding boxes.", "--crop")] = None,
    rotations: Annotated[bool | None, make_option("Add rotated classes.", "--rotations")] = None,
    skip_unreadable: Annotated[
        bool | None,
        make_option("Continue without the files that cannot be read.", "--skip-unreadable"),
    ] = None,
    download: Annotated[
        bool | None, make_option("Fetch cifar100 or omniglot.", "--download")
    ] = None,
    folds: Annotated[
        int | None,
        make_option("Divide the classes into K folds, of which one is novel.", metavar="K"),
    ] = None,
    fold: Annotated[
        int | None, make_option("The novel fold, from 0 to K - 1.", metavar="N")
    ] = None,
    seed: Seed = None,
    sets: Sets = None,
    recipe: Recipe = None,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Decode images once, and split their classes.

    \b
    fscli prepare-data ~/CUB_200_2011.tgz --split cub --crop
    fscli prepare-data cifar100 --download --split cifar-fs
    """
    settings = collect_settings(
        sets,
        "prepare_data",
        split=split,
        size=size,
        crop=crop,
        folds=folds,
        fold=fold,
        seed=seed,
        rotations=rotations,
        skip_unreadable=skip_unreadable,
        download=download,
    )
    from fscli.images.decode import raise_pixel_limit

    raise_pixel_limit()
    source_setting = settings.pop("source", None)
    for path in list_inputs(source or source_setting):
        data = fscli.prepare_data(path, recipe=recipe, workdir=workdir, force=force, **settings)
        print_artifacts([data], as_json)


COMMANDS = [prepare_data]
