"""Results that differ only in their seeds, and the difference between two groups of them.

The replicates are the branches at the outermost level that varies: only those are independent.
"""

import functools
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fscli.evaluation.comparison import Difference, Sample, estimate_difference
from fscli.evaluation.results import read_accuracies
from fscli.evaluation.verdict import format_verdict
from fscli.reporting.results import Result
from fscli.reporting.seeds import Level, get_seed_order, get_seeds, list_branches

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def separate_repeats(results: list[Result]) -> list[list[Result]]:
    """Of one lineage: the latest result of each seed, then the one before it, and so on."""
    latest_first = sorted(results, key=_get_recency, reverse=True)
    repeats = group_by(latest_first, get_seeds).values()
    ranked = [(rank, result) for group in repeats for rank, result in enumerate(group)]
    by_rank = group_by(ranked, lambda pair: pair[0]).values()
    return [sorted((result for _, result in pairs), key=get_seed_order) for pairs in by_rank]


def _get_recency(result: Result) -> tuple[str, int, str]:
    return result.artifact.manifest["created"], result.artifact.attempt, result.artifact.digest


@dataclass(frozen=True)
class ReplicateGroup:
    """Results of one lineage, protocol and number of shots, each of other seeds."""

    results: list[Result]

    @functools.cached_property
    def level(self) -> Level:
        """The outermost at which the results differ."""
        if len(self.results) == 1:
            return Level.NONE
        return next(level for level in Level if len(self.partition(level)) > 1)

    @functools.cached_property
    def replicates(self) -> "list[ReplicateGroup]":
        return [self] if len(self.results) == 1 else list(self.partition(self.level).values())

    def partition(self, level: Level) -> "dict[str, ReplicateGroup]":
        """By the identity of the episodes, the model or the generated features."""
        chains = {result: list_branches(result, level) for result in self.results}
        stages = enumerate(zip(*chains.values(), strict=True))
        index = next((i for i, stage in stages if len({b.seed for b in stage}) > 1), -1)
        parts = group_by(self.results, lambda result: chains[result][index].seed).values()
        return {chains[part[0]][index].identity: ReplicateGroup(part) for part in parts}

    def average(self, get_value: Callable[[Result], Any]) -> Any:
        """At each level, every branch has the same weight, however many results it holds."""
        if len(self.results) == 1:
            return get_value(self.results[0])
        return sum(part.average(get_value) for part in self.replicates) / len(self.replicates)

    def average_summary(self, name: str) -> float:
        return self.average(lambda result: result.summary[name])

    @functools.cached_property
    def accuracy(self) -> float:
        return self.average_summary("accuracy")

    @property
    def standard_deviation(self) -> float | None:
        values = [part.accuracy for part in self.replicates]
        return statistics.stdev(values) if len(values) > 1 else None

    @functools.cached_property
    def episode_ids(self) -> frozenset[str]:
        return frozenset(result.summary["episodes_id"] for result in self.results)

    def select_episodes(self, episode_ids: frozenset[str]) -> "ReplicateGroup":
        return ReplicateGroup([r for r in self.results if r.summary["episodes_id"] in episode_ids])

    def format_count(self) -> str:
        """Such as `3 seeds`. Empty for a single result."""
        if len(self.results) == 1:
            return ""
        nested = f", {len(self.results)} runs" if len(self.results) > len(self.replicates) else ""
        return f"{len(self.replicates)} {self.level.plural}{nested}"

    @functools.cached_property
    def verdict(self) -> dict[str, Any]:
        """On the generator, with the keys of a result's own."""
        if len(self.results) == 1:
            return self.results[0].summary["verdict"]
        generated, verdict = Sample(_stack_accuracies(self.replicates)), {}
        for name in ("none", "noise"):
            control = _stack_accuracies(self.replicates, name)
            difference = estimate_difference(generated, Sample(control), paired=True)
            verdict[name] = {
                "accuracy": float(control.mean()),
                "difference": difference.mean,
                "ci95": difference.get_ci95(),
            }
        unused = not any(result.summary["weight"] for result in self.results)
        outcome, text = format_verdict(verdict["none"], verdict["noise"], unused)
        return {**verdict, "outcome": outcome, "text": text}


class GroupDifference(NamedTuple):
    difference: Difference
    level: Level
    replicate_counts: tuple[int, int]
    paired: bool


def compare_groups(candidate: ReplicateGroup, baseline: ReplicateGroup) -> GroupDifference:
    """Both must have the same `episode_ids`."""
    level = min(candidate.level, baseline.level)
    sides = [group.partition(level) for group in (candidate, baseline)]
    samples = (
        Sample(_stack_accuracies(side[key] for key in sorted(side)), is_random(group, level))
        for side, group in zip(sides, (candidate, baseline), strict=True)
    )
    paired = sides[0].keys() == sides[1].keys()
    difference = estimate_difference(next(samples), next(samples), paired)
    return GroupDifference(difference, level, (len(sides[0]), len(sides[1])), paired)


def is_random(group: ReplicateGroup, level: Level) -> bool:
    """Whether another seed at `level` would change the results."""
    result = group.results[0]
    if level == Level.GENERATOR:
        return result.generator is not None
    return not result.model or bool(result.training)


def _stack_accuracies(
    replicates: Iterable[ReplicateGroup], control: str | None = None
) -> NDArray[np.float64]:
    """[replicates, episodes]"""

    def get_accuracies(result: Result) -> NDArray[np.float64]:
        return read_accuracies(result.artifact, control) if control else result.accuracies

    return np.stack([replicate.average(get_accuracies) for replicate in replicates])
