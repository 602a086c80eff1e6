"""The `eval-episodes` command."""

from typing import Annotated

import fscli
from fscli.cli.options import (
    Device,
    Force,
    Json,
    Plugins,
    Precision,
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


def eval_episodes(
    features: Annotated[str | None, make_artifact_argument("FEATURES", "a feature file, ")] = None,
    ways: Annotated[
        str | None, make_option("Classes, or all. By default 5.", metavar="LIST")
    ] = None,
    shots: Annotated[
        str | None, make_option("Support images each. By default 1.", metavar="LIST")
    ] = None,
    queries: Annotated[int | None, make_option("Queries each. By default 15.", metavar="N")] = None,
    episodes: Annotated[int | None, make_option("By default 2000.", metavar="N")] = None,
    classifier: Annotated[
        str | None, make_option("By default the method's.", metavar="LIST", topic="classifiers")
    ] = None,
    transform: Annotated[
        str | None,
        make_option("auto, none, l2, power, whiten, or as in center+l2.", metavar="LIST"),
    ] = None,
    per_image: Annotated[
        str | None, make_option("Generated features to use.", metavar="LIST")
    ] = None,
    generated_weight: Annotated[
        str | None, make_option("auto (chosen on val), equal, or a share.", metavar="VALUE")
    ] = None,
    imbalance: Annotated[
        float | None, make_option("Uneven queries; try 2.", metavar="ALPHA")
    ] = None,
    protocol: Annotated[
        str | None, make_option("standard, meta-dataset or generalized.", metavar="NAME")
    ] = None,
    split: Annotated[
        str | None, make_option("novel, or val to choose settings.", metavar="NAME")
    ] = None,
    seed: Seed = None,
    sets: Sets = None,
    recipe: Recipe = None,
    device: Device = None,
    precision: Precision = None,
    plugins: Plugins = None,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Score few-shot episodes.

    Lists give a result for each combination. Generated features are compared with controls.

    \b
    fscli eval-episodes --shots 5 --classifier svm
    fscli eval-episodes --shots 1,5 --classifier knn,svm,logreg --per-image 0,1,5
    """
    given = collect_settings(
        sets,
        "eval_episodes",
        ways=ways,
        shots=shots,
        queries=queries,
        seed=seed,
        episodes=episodes,
        classifier=classifier,
        transform=transform,
        per_image=per_image,
        generated_weight=generated_weight,
        protocol=protocol,
        split=split,
        imbalance=imbalance,
        precision=precision,
    )
    given.update(recipe=recipe, plugins=plugins, workdir=workdir, device=device, force=force)
    configure_process()
    for path in list_inputs(features):
        print_artifacts(fscli.eval_episodes(path, **given), as_json)


COMMANDS = [eval_episodes]
