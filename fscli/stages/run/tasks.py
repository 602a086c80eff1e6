"""The graph of stage calls behind a run. Variants that agree on a call share its task."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from fscli.config.recipes import INPUT_KEYS, Recipe
from fscli.config.resolver import Request
from fscli.config.variants import Variant
from fscli.errors import UsageError
from fscli.models.loading import is_outside_weights
from fscli.settings import Values, normalize_keys

PRODUCING_STAGES = {"data": "prepare_data", "model": "pretrain", "init": "pretrain"}


@dataclass(eq=False)
class Task:
    stage: str
    section: Values
    overrides: Values
    inputs: dict[str, "Task | str"]
    """By the stage's parameter: the task that makes it, or a path or a model's name."""
    labels: list[tuple[str, ...]] = field(default_factory=list)
    """Of the variants that need it."""

    @property
    def command(self) -> str:
        return self.stage.replace("_", "-")

    @property
    def name(self) -> str:
        return f"{self.command} {self.label}".replace(f" {self.command}.", " ").strip()

    @property
    def label(self) -> str:
        """The settings that all its variants share and some others do not."""
        first, *others = self.labels
        return " ".join(item for item in first if all(item in other for other in others))

    @property
    def parents(self) -> dict[str, "Task"]:
        return {name: task for name, task in self.inputs.items() if isinstance(task, Task)}

    @property
    def recipe(self) -> Recipe:
        return Recipe(sections={self.stage: self.section})

    def make_request(self) -> Request:
        return Request.collect(self.stage, self.recipe, self.overrides)


def list_with_ancestors(tasks: Iterable[Task]) -> list[Task]:
    """Each task once, after those that it depends on."""
    ordered: dict[Task, None] = {}
    for task in tasks:
        ordered |= dict.fromkeys([*list_with_ancestors(task.parents.values()), task])
    return list(ordered)


class TaskGraph:
    def __init__(self, last_stage: str) -> None:
        self.last_stage = last_stage
        self._tasks: dict[str, Task] = {}

    def add_variant(self, variant: Variant) -> Task:
        """Return its last task."""
        last = self._add_stage(self.last_stage, variant)
        for task in list_with_ancestors([last]):
            task.labels.append(variant.label)
        return last

    def _add_stage(self, stage: str, variant: Variant) -> Task:
        section = dict(variant.sections.get(stage, {}))
        overrides = dict(variant.overrides.get(stage, {}))
        named: Values = {}
        for values in (section, overrides):
            named |= {key: values.pop(key) for key in INPUT_KEYS.get(stage, ()) if key in values}
        if isinstance(section.get("init"), dict) and "init" not in overrides:
            named["init"] = section.pop("init")
        inputs = {name: self._add_input(name, value, variant) for name, value in named.items()}
        inputs |= self._add_previous_stages(stage, inputs, variant)
        key = repr((stage, sorted(section.items()), sorted(overrides.items())))
        key += repr(sorted((k, id(v) if isinstance(v, Task) else v) for k, v in inputs.items()))
        return self._tasks.setdefault(key, Task(stage, section, overrides, inputs))

    def _add_input(self, name: str, value: Any, variant: Variant) -> Task | str:
        """A mapping is a section of the stage that makes such an input, without the overrides."""
        if isinstance(value, dict) and name in PRODUCING_STAGES:
            stage = PRODUCING_STAGES[name]
            sections = variant.sections | {stage: normalize_keys(value.items())}
            return self._add_stage(stage, Variant(sections, variant.overrides | {stage: {}}))
        if not (value and isinstance(value, str | os.PathLike)):
            raise UsageError(f"Bad value {value!r} for '{name}': expected a path or a name.")
        return os.fspath(value)

    def _add_previous_stages(
        self, stage: str, named: dict[str, Task | str], variant: Variant
    ) -> dict[str, Task]:
        """For the inputs that the section does not name."""
        previous = {}
        if stage == "pretrain":
            previous = {"data": "prepare_data"}
        if stage == "extract_features":
            previous = {"model": "pretrain"}  # Without data, the stage takes the model's own.
            has_source = "prepare_data.source" in variant.get_values()
            if "model" in named and (has_source or not _is_trained_model(named["model"])):
                previous = {"data": "prepare_data"}
        if stage in ("augment", "eval_episodes"):
            augments = stage == "eval_episodes" and _has_augmentation(variant)
            previous = {"features": "augment" if augments else "extract_features"}
        return {k: self._add_stage(v, variant) for k, v in previous.items() if k not in named}


def _is_trained_model(model: Task | str) -> bool:
    return isinstance(model, Task) or not is_outside_weights(model)


def _has_augmentation(variant: Variant) -> bool:
    present = "augment" in variant.sections or bool(variant.overrides.get("augment"))
    return present and variant.get_values().get("augment.method") != "none"
