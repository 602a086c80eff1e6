"""`run --dry-run`: which tasks are cached, found by calling the stages until they would compute."""

from dataclasses import dataclass, field
from typing import Literal

from fscli.stages.run.checks import check_episodes, find_data_task
from fscli.stages.run.execution import RunConfig, execute_task
from fscli.stages.run.tasks import Task, list_with_ancestors
from fscli.store.artifacts import Artifact
from fscli.store.dry_run import NotCachedError


@dataclass(frozen=True)
class PlannedStep:
    stage: str
    variant: str
    """The settings that tell it from the other steps of its stage."""
    status: Literal["cached", "run"]
    reason: str = ""
    """Why it would run."""
    artifacts: list[Artifact] = field(default_factory=list)
    """What it would reuse."""


class Planner:
    def __init__(self, config: RunConfig, device: str) -> None:
        """`config` has a `DryRunWorkspace`."""
        self.config, self.device = config, device
        self.steps: dict[Task, PlannedStep] = {}

    def find_artifacts(self, last_task: Task) -> list[Artifact]:
        """Its artifacts if they are all cached, else none."""
        for task in list_with_ancestors([last_task]):
            if task not in self.steps:
                self.steps[task] = self._plan_step(task)
        return self.steps[last_task].artifacts

    def _plan_step(self, task: Task) -> PlannedStep:
        data = find_data_task(task) if task.stage == "eval_episodes" else None
        if data and self.steps[data].artifacts:
            check_episodes(task, self.steps[data].artifacts[0])
        for parent in task.parents.values():
            if not self.steps[parent].artifacts:
                return PlannedStep(task.command, task.label, "run", f"after {parent.command}")
        inputs = {name: self.steps[parent].artifacts[0] for name, parent in task.parents.items()}
        outcome = execute_task(task, inputs, self.config, self.device)
        if isinstance(outcome.error, NotCachedError):
            return PlannedStep(task.command, task.label, "run", str(outcome.error))
        if outcome.error:
            raise outcome.error
        return PlannedStep(task.command, task.label, "cached", artifacts=outcome.artifacts)
