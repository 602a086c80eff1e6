"""`run`: every stage of a recipe, for each of its variants."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, overload

from fscli.config.plugins import Plugins, load_plugins
from fscli.config.recipes import RecipeLike
from fscli.errors import UsageError
from fscli.runtime.progress import log
from fscli.settings import Values, parse_list
from fscli.stages.run.dry_run import PlannedStep, Planner
from fscli.stages.run.execution import RunConfig, RunWorkspace
from fscli.stages.run.plan import RunPlan, plan_run
from fscli.stages.run.scheduler import Scheduler
from fscli.stages.run.sweeps import Sweep
from fscli.stages.run.tasks import Task
from fscli.stages.run.workers import assign_devices
from fscli.store.artifacts import Artifact, PathLike
from fscli.store.dry_run import DryRunWorkspace
from fscli.training.tensorboard import check_tensorboard


@overload
def run(
    recipe: RecipeLike, source: PathLike | None = None, *, dry_run: Literal[True], **options: Any
) -> list[PlannedStep]: ...


@overload
def run(
    recipe: RecipeLike,
    source: PathLike | None = None,
    *,
    dry_run: Literal[False] = False,
    **options: Any,
) -> list[Artifact]: ...


def run(  # type: ignore[misc]
    recipe: RecipeLike,
    source: PathLike | None = None,
    *,
    settings: Values | None = None,
    seed: int | Sequence[int] | None = None,
    jobs: int | None = None,
    shard_index: int | None = None,
    num_shards: int | None = None,
    dry_run: bool = False,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | list[str] | None = None,
    force: bool = False,
    tensorboard: bool = False,
    on_artifact: Callable[[Artifact], None] = lambda artifact: None,
    worker_initializer: Callable[[], None] | None = None,
) -> list[Artifact] | list[PlannedStep]:
    """Run a recipe and return its artifacts, or with `dry_run` the steps that it would take.

    `settings` are named as in `pretrain.epochs`. `on_artifact` gets each artifact once finished.
    If variants fail, the others still run, and an error is raised at the end.
    """
    settings = (settings or {}) | ({} if seed is None else {"pretrain.seed": seed})
    load_plugins(plugins)
    plan = plan_run(recipe, source, settings).select_shard(shard_index, num_shards)
    devices = assign_devices(device, jobs)
    if dry_run:
        return _list_steps(
            plan, Planner(RunConfig(DryRunWorkspace(workdir, force), plugins), devices[0])
        )
    if tensorboard:
        check_tensorboard()
    if len(devices) > 1:
        _check_importable([plugins, *settings.values()])
    config = RunConfig(RunWorkspace(workdir, force), plugins, tensorboard, worker_initializer)
    with Scheduler(config, devices, on_artifact) as scheduler:
        scheduler.execute(plan.last_tasks)
        scheduler.execute([task for s in plan.sweeps for task in _finish_sweep(s, scheduler)])
    scheduler.raise_failures()
    return scheduler.list_artifacts()


def _finish_sweep(sweep: Sweep, scheduler: Scheduler) -> list[Task]:
    """The winner's tasks. Among shards, the last one to finish finds every candidate's score."""
    config = replace(scheduler.config, workspace=DryRunWorkspace(scheduler.config.workspace))
    planner = Planner(config, scheduler.devices[0])
    outcomes = scheduler.outcomes
    if not all(t in outcomes or planner.find_artifacts(t) for t in sweep.list_validation_tasks()):
        log.info("Other shards have unfinished candidates. The last to finish scores the winner.")
        return []
    return sweep.select_final_tasks(
        lambda task: outcomes[task].artifacts if task in outcomes else planner.find_artifacts(task)
    )


def _list_steps(plan: RunPlan, planner: Planner) -> list[PlannedStep]:
    for task in plan.last_tasks:
        planner.find_artifacts(task)
    undecided = []
    for sweep in plan.sweeps:
        if all(map(planner.find_artifacts, sweep.list_validation_tasks())):
            for task in sweep.select_final_tasks(planner.find_artifacts):
                planner.find_artifacts(task)
        else:
            undecided.append(PlannedStep("eval-episodes", "", "run", "for the winner of a sweep"))
    return [*planner.steps.values(), *undecided]


def _check_importable(values: list[Any]) -> None:
    for item in (item for value in values for item in parse_list(value)):
        if isinstance(item, type) and (item.__module__ == "__main__" or "<" in item.__qualname__):
            raise UsageError(
                f"With jobs above 1, worker processes must import the class {item.__name__}. "
                "Define it at the top level of a module other than the main script."
            )
