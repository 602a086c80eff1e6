"""The `pretrain` command."""

import itertools
from typing import Annotated, Any

import fscli
from fscli.cli.options import (
    Device,
    Force,
    Json,
    Plugins,
    Precision,
    Recipe,
    Seeds,
    Sets,
    TensorBoard,
    Workdir,
    collect_settings,
    make_artifact_argument,
    make_option,
)
from fscli.cli.process import configure_process
from fscli.cli.streams import list_inputs, print_artifacts


def pretrain(
    data: Annotated[str | None, make_artifact_argument("DATA")] = None,
    method: Annotated[
        str | None, make_option("By default best.", metavar="NAME", topic="methods")
    ] = None,
    backbone: Annotated[
        str | None,
        make_option("By default conv4. Or timm/NAME.", metavar="NAME", topic="backbones"),
    ] = None,
    epochs: Annotated[int | None, make_option("By default the method's.", metavar="N")] = None,
    batch_size: Annotated[
        int | None, make_option("Images, or episodes, a step.", metavar="N")
    ] = None,
    init: Annotated[
        str | None,
        make_option(
            "Start from, or for rfs learn from, this.", "--init", "--teacher", metavar="MODEL"
        ),
    ] = None,
    train_on: Annotated[str | None, make_option("base, or base+val.", metavar="SPLITS")] = None,
    seed: Seeds = None,
    sets: Sets = None,
    recipe: Recipe = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    tensorboard: TensorBoard = False,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Train a model on the base classes.

    \b
    fscli pretrain --method mfgn --set lambda=0.4 --set gamma=0.8
    fscli pretrain runs/data/cub-* --method vtl --backbone resnet12 --seed 0,1,2
    """
    given = collect_settings(
        sets,
        "pretrain",
        method=method,
        backbone=backbone,
        epochs=epochs,
        seed=seed,
        batch_size=batch_size,
        init=init,
        train_on=train_on,
        precision=precision,
    )
    configure_process()
    calls = _expand_seeds(given, recipe)
    for path, call in itertools.product(list_inputs(data), calls):
        model = fscli.pretrain(
            path,
            recipe=recipe,
            plugins=plugins,
            workdir=workdir,
            device=device,
            force=force,
            tensorboard=tensorboard,
            **call,
        )
        print_artifacts([model], as_json)


def _expand_seeds(given: dict[str, Any], recipe: str | None) -> list[dict[str, Any]]:
    """The settings of each training, all checked before the first starts."""
    from fscli.config.resolver import Request
    from fscli.config.variants import split_seeds
    from fscli.stages.pretrain import resolve_settings

    requested = given.get("seed", Request.collect("pretrain", recipe, {}).get("seed"))
    if requested is None or len(seeds := split_seeds(requested)) == 1:
        return [given]
    calls = [given | {"seed": seed} for seed in seeds]
    for call in calls:
        resolve_settings(Request.collect("pretrain", recipe, call))
    return calls


COMMANDS = [pretrain]
