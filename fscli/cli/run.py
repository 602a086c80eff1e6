"""The `run` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import fscli
from fscli.cli.display import is_main_process
from fscli.cli.options import (
    Force,
    Json,
    Plugins,
    Precision,
    Seeds,
    Sets,
    Split,
    TensorBoard,
    Workdir,
    collect_settings,
    make_argument,
    make_option,
)
from fscli.cli.process import configure_process
from fscli.cli.streams import print_artifacts, write_stdout
from fscli.errors import FscliError
from fscli.runtime.progress import log
from fscli.runtime.text_output import format_columns
from fscli.store.artifacts import Artifact

if TYPE_CHECKING:
    from fscli.stages.run.dry_run import PlannedStep


def run(
    recipe: Annotated[
        str, make_argument("RECIPE", "A name from `fscli list recipes`, or a YAML file.", "recipes")
    ],
    source: Annotated[
        str | None, make_option("The images, as for prepare-data.", metavar="PATH")
    ] = None,
    split: Split = None,
    epochs: Annotated[int | None, make_option("Overrides the recipe's.", metavar="N")] = None,
    seed: Seeds = None,
    sets: Sets = None,
    jobs: Annotated[
        int | None,
        make_option("Variants to run in parallel. By default one a device.", metavar="N"),
    ] = None,
    shard_index: Annotated[
        int | None, make_option("Run only this share of the variants, counted from 0.", metavar="I")
    ] = None,
    num_shards: Annotated[int | None, make_option("The number of shares.", metavar="N")] = None,
    dry_run: Annotated[
        bool, make_option("List what is cached, and what would run and why.", "--dry-run")
    ] = False,
    device: Annotated[
        str | None,
        make_option(
            "cpu, cuda, mps, or a list such as cuda:0,cuda:1. By default auto.", metavar="LIST"
        ),
    ] = None,
    precision: Precision = None,
    plugins: Plugins = None,
    tensorboard: TensorBoard = False,
    force: Force = False,
    workdir: Workdir = None,
    as_json: Json = False,
) -> None:
    """Run every stage of a recipe, for each of its variants.

    \b
    fscli run demo
    fscli run cifar-fs/mfgn-conv4 --source cifar100/ --set eval-episodes.shots=1
    fscli run mine.yaml --seed 0,1,2 --jobs 3 --dry-run
    """
    configure_process()
    flags = {"prepare_data.split": split, "pretrain.epochs": epochs, "pretrain.seed": seed}
    flags |= {
        f"{s}.precision": precision for s in ("pretrain", "extract_features", "eval_episodes")
    }
    options: dict[str, Any] = {"settings": collect_settings(sets, "", **flags), "jobs": jobs}
    options |= {"shard_index": shard_index, "num_shards": num_shards, "device": device}
    options |= {"plugins": plugins, "force": force, "workdir": workdir, "tensorboard": tensorboard}
    if dry_run:
        _print_steps(fscli.run(recipe, source, dry_run=True, **options), as_json)
        return
    finished: list[Artifact] = []

    def on_artifact(artifact: Artifact) -> None:
        print_artifacts([artifact], as_json)
        finished.append(artifact)

    options |= {"on_artifact": on_artifact, "worker_initializer": configure_process}
    try:
        artifacts = fscli.run(recipe, source, **options)
    except FscliError:
        _log_report(finished)
        raise
    _log_report(artifacts)


def _log_report(artifacts: list[Artifact]) -> None:
    if is_main_process() and any(artifact.kind == "result" for artifact in artifacts):
        log.info("\n" + fscli.report(artifacts).rstrip())


def _print_steps(steps: list["PlannedStep"], as_json: bool) -> None:
    rows = []
    for step in steps:
        paths = [str(artifact) for artifact in step.artifacts]
        rows += [(step.status, step.stage, step.variant, t) for t in paths or [step.reason]]
        if as_json:
            fields = {
                name: getattr(step, name) for name in ("stage", "variant", "status", "reason")
            }
            write_stdout(json.dumps(fields | {"paths": paths}) + "\n")
    if not as_json:
        write_stdout(format_columns(rows))
    cached_count = sum(step.status == "cached" for step in steps)
    log.info(f"{cached_count} steps are cached, and {len(steps) - cached_count} would run.")


COMMANDS = [run]
