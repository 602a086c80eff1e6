"""From a recipe to the checked tasks of a run, and one shard's share of them."""

from dataclasses import dataclass

from fscli.config.recipes import RecipeLike, group_by_stage, load_recipe
from fscli.config.variants import expand_variants
from fscli.errors import UsageError
from fscli.runtime.progress import log
from fscli.settings import Values
from fscli.stages.run.checks import check_settings
from fscli.stages.run.sweeps import Sweep
from fscli.stages.run.tasks import Task, TaskGraph, list_with_ancestors
from fscli.store.artifacts import PathLike


@dataclass(frozen=True)
class RunPlan:
    last_tasks: list[Task]
    """One for each distinct variant. For a sweep's candidate, that is its validation."""
    sweeps: list[Sweep]

    def select_shard(self, shard_index: int | None, num_shards: int | None) -> "RunPlan":
        """Variants that share a model stay together, unless that would leave a shard empty."""
        if shard_index is None and num_shards is None:
            return self
        if shard_index is None or num_shards is None or not 0 <= shard_index < num_shards:
            raise UsageError(
                f"Got --shard-index {shard_index} and --num-shards {num_shards}. Expected both, "
                "with an index from 0 to one less than the number of shards."
            )
        owners = [_find_model_task(task) for task in self.last_tasks]
        if len(set(owners)) < num_shards:
            owners = self.last_tasks
        indices = {owner: index for index, owner in enumerate(dict.fromkeys(owners))}
        tasks = [
            task
            for task, owner in zip(self.last_tasks, owners, strict=True)
            if indices[owner] % num_shards == shard_index
        ]
        log.info(f"Shard {shard_index} has {len(tasks)} of {len(self.last_tasks)} variants.")
        return RunPlan(tasks, [s for s in self.sweeps if {*s.list_validation_tasks()} & {*tasks}])


def plan_run(
    recipe: RecipeLike, source: PathLike | None = None, settings: Values | None = None
) -> RunPlan:
    """Expand the recipe, and check the settings of every stage of every variant."""
    loaded = load_recipe(recipe)
    graph, last_tasks = TaskGraph(loaded.last_stage), []
    sweeps: dict[str, Sweep] = {}
    variants = expand_variants(loaded, group_by_stage(settings or {}), source)
    for variant in variants:
        if variant.sweep_id:
            sweep = sweeps.setdefault(variant.sweep_id, Sweep())
            last_tasks.append(sweep.add_variant(variant, graph))
        else:
            last_tasks.append(graph.add_variant(variant))
    plan = RunPlan(list(dict.fromkeys(last_tasks)), list(sweeps.values()))
    final_tasks = [t for s in plan.sweeps for tasks in s.final_tasks.values() for t in tasks]
    tasks = list_with_ancestors([*plan.last_tasks, *final_tasks])
    for task in tasks:
        check_settings(task)
    if variants[0].overrides.get("pretrain") and all(task.stage != "pretrain" for task in tasks):
        names = ", ".join(variants[0].overrides["pretrain"])
        log.warning(f"The recipe trains no model, so these settings have no effect: {names}.")
    return plan


def _find_model_task(task: Task) -> Task:
    """The training behind a task or, with a frozen model, the extraction."""
    parent = task.parents.get("features") or task.parents.get("model")
    return _find_model_task(parent) if parent else task
