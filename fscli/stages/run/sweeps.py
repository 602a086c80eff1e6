"""Sweeps: candidates are compared on the validation classes, and only the winner goes on."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fscli.config.recipes import merge_sections
from fscli.config.variants import Variant
from fscli.errors import UsageError
from fscli.runtime.progress import log
from fscli.stages.run.tasks import Task, TaskGraph
from fscli.store.artifacts import Artifact


@dataclass
class Sweep:
    """Both mappings are by candidate, with a task for each seed."""

    validation_tasks: dict[str, list[Task]] = field(default_factory=dict)
    final_tasks: dict[str, list[Task]] = field(default_factory=dict)

    def add_variant(self, variant: Variant, graph: TaskGraph) -> Task:
        """Return the task that scores it on the validation classes."""
        if graph.last_stage != "eval_episodes":
            raise UsageError("A recipe with a 'sweep' needs eval-episodes. Remove 'until'.")
        _check_training_splits(variant.get_values().get("pretrain.train_on"))
        overrides = merge_sections(variant.overrides, {"eval_episodes": {"split": "val"}})
        task = graph.add_variant(replace(variant, overrides=overrides))
        self.validation_tasks.setdefault(variant.candidate, []).append(task)
        self.final_tasks.setdefault(variant.candidate, []).append(graph.add_variant(variant))
        return task

    def list_validation_tasks(self) -> list[Task]:
        return [task for tasks in self.validation_tasks.values() for task in tasks]

    def select_final_tasks(self, get_results: Callable[[Task], list[Artifact]]) -> list[Task]:
        """Those of the highest mean accuracy. A candidate that failed with any seed cannot win."""
        scores = {}
        for candidate, tasks in self.validation_tasks.items():
            if all(results := [get_results(task) for task in tasks]):
                scores[candidate] = _compute_score([r for seed in results for r in seed])
        if not scores:
            return []
        winner = max(scores, key=scores.__getitem__)
        lines = (
            f"\n  {score:6.2f}  {candidate}{'  (selected)' * (candidate == winner)}"
            for candidate, score in scores.items()
        )
        log.info(f"Mean accuracy on the validation classes:{''.join(lines)}")
        return self.final_tasks[winner]


def _compute_score(results: list[Artifact]) -> float:
    for result in results:
        lineage = result.provenance.model.list_lineage() if result.provenance.model else []
        _check_training_splits(*(model.settings.get("train_on") for model in lineage))
    return statistics.fmean(result.summary["accuracy"] for result in results)


def _check_training_splits(*values: object) -> None:
    if "base+val" in values:
        raise UsageError(
            "A sweep selects on the validation classes, so train_on must be base, not base+val, "
            "for its models and for those that they start from."
        )
