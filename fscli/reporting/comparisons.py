"""Candidates against baselines: which rows are compared, and what each comparison shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fscli.errors import UsageError
from fscli.reporting.conclusions import describe_difference
from fscli.reporting.replicates import ReplicateGroup, compare_groups, group_by
from fscli.reporting.results import Result
from fscli.reporting.rows import Row, label_rows
from fscli.reporting.sections import build_rows, format_data_name, format_protocol, format_shots
from fscli.reporting.seeds import Level
from fscli.reporting.tables.table import LabelColumns
from fscli.reporting.text_formats import wrap_paragraphs
from fscli.runtime.progress import log

MAX_COMPARISONS = 10_000
SCOPES = dict(zip(Level, ("splits", "training seeds", "generator seeds", "episodes"), strict=True))


@dataclass(frozen=True)
class Comparison:
    """Accuracies are in percent. `ci95` and `p_value` are corrected for `comparisons`."""

    candidate: str
    baseline: str
    data: str
    setting: str
    ways: int | None
    shots: int | None
    classes: int
    candidate_accuracy: float
    baseline_accuracy: float
    difference: float
    ci95: float
    p_value: float
    significant: bool
    outcome: Literal["better", "worse", "undecided"]
    scope: str
    candidate_seeds: int
    baseline_seeds: int
    paired_seeds: bool
    comparisons: int
    seeds_needed: int | None
    text: str
    candidate_paths: list[str]
    baseline_paths: list[str]


class _Side(NamedTuple):
    row: Row
    name: str
    group: ReplicateGroup


def compare_results(candidates: Sequence[Result], baselines: Sequence[Result]) -> list[Comparison]:
    """Each candidate row against each baseline row that was scored on the same episodes."""
    baseline_digests = {result.artifact.digest for result in baselines}
    others = [result for result in candidates if result.artifact.digest not in baseline_digests]
    pairs = list(_match_sides(*_build_sides(others or candidates, baselines)))
    if not pairs:
        raise _make_mismatch_error(candidates[0], baselines[0])
    if len(pairs) > MAX_COMPARISONS:
        raise UsageError(
            f"These results make {len(pairs):,} comparisons, and the limit is "
            f"{MAX_COMPARISONS:,}. Give fewer after --baseline."
        )
    comparisons = [_compare_sides(*pair, len(pairs)) for pair in pairs]
    used = {path for c in comparisons for path in (*c.candidate_paths, *c.baseline_paths)}
    if unused := {str(result.artifact.path) for result in (*candidates, *baselines)} - used:
        log.warning(
            f"Left out {len(unused)} of the results, such as {min(unused)}: each is superseded by "
            "a repeat of its seeds, or has no counterpart on the same episodes."
        )
    return comparisons


def format_comparisons(comparisons: Sequence[Comparison]) -> str:
    by_setting = group_by(comparisons, lambda c: f"{c.data}, {c.setting}")
    blocks = [wrap_paragraphs(title, *(c.text for c in same)) for title, same in by_setting.items()]
    correction = f", corrected for {len(comparisons)} comparisons" if len(comparisons) > 1 else ""
    return "\n".join([*blocks, f"± is the 95% interval{correction}.\n"])


def _build_sides(*sides: Sequence[Result]) -> list[list[_Side]]:
    """Only the caller knows what made an imported file, so those of one side count as its seeds."""
    rows = [
        [row for row in build_rows(results, merge_imported=True) if not row.repeat_index]
        for results in sides
    ]
    side_indices = {row.first: index for index, side in enumerate(rows) for row in side}
    built: list[list[_Side]] = [[] for _ in sides]
    every_row = (row for side in rows for row in side)
    for same_source in group_by(every_row, _get_episode_source).values():
        labeled = label_rows(same_source)
        columns = LabelColumns([row.labels for row in labeled])
        for row in labeled:
            name = columns.format_name(row.labels)
            built[side_indices[row.first]] += [_Side(row, name, g) for g in row.groups.values()]
    return built


def _get_episode_source(row: Row) -> tuple[object, ...]:
    return row.first.protocol, row.first.data.source_id or row.first.summary["images_id"]


def _match_sides(candidates: list[_Side], baselines: list[_Side]) -> Iterator[tuple[_Side, _Side]]:
    """Where the sides have different class splits, only those that both have are kept."""
    for candidate in candidates:
        for baseline in baselines:
            shared = candidate.group.episode_ids & baseline.group.episode_ids
            if shared and candidate.row.first.protocol == baseline.row.first.protocol:
                yield (
                    candidate._replace(group=candidate.group.select_episodes(shared)),
                    baseline._replace(group=baseline.group.select_episodes(shared)),
                )


def _compare_sides(candidate: _Side, baseline: _Side, comparison_count: int) -> Comparison:
    measured = compare_groups(candidate.group, baseline.group)
    difference, first = measured.difference, candidate.group.results[0]
    significant, seeds_needed = difference.is_significant(comparison_count), None
    if not significant and measured.level != Level.NONE:
        minimum = max(2, min(measured.replicate_counts) + 1)
        seeds_needed = difference.count_required_replicates(minimum, comparison_count)
    names = [candidate.name, baseline.name]
    if candidate.name == baseline.name:
        names = [f"the {role} ({candidate.name})" for role in ("candidate", "baseline")]
    groups = candidate.group, baseline.group
    return Comparison(
        candidate=candidate.name,
        baseline=baseline.name,
        data=format_data_name([group.results[0] for group in groups]),
        setting=f"{format_shots(first.shots)}, {format_protocol(first.protocol)}",
        ways=first.summary["ways"],
        shots=first.summary["shots"],
        classes=first.class_count,
        candidate_accuracy=candidate.group.accuracy,
        baseline_accuracy=baseline.group.accuracy,
        difference=difference.mean,
        ci95=difference.get_ci95(comparison_count),
        p_value=difference.compute_p_value(comparison_count),
        significant=significant,
        outcome="undecided" if not significant else "better" if difference.mean > 0 else "worse",
        scope=SCOPES[measured.level],
        candidate_seeds=measured.replicate_counts[0],
        baseline_seeds=measured.replicate_counts[1],
        paired_seeds=measured.paired and measured.level != Level.NONE,
        comparisons=comparison_count,
        seeds_needed=seeds_needed,
        text=describe_difference(names, groups, measured, comparison_count, seeds_needed),
        candidate_paths=[str(result.artifact.path) for result in candidate.group.results],
        baseline_paths=[str(result.artifact.path) for result in baseline.group.results],
    )


def _make_mismatch_error(candidate: Result, baseline: Result) -> UsageError:
    ours, theirs = (
        {"images": result.summary["images_id"][:6], "shots": result.shots}
        | result.protocol._asdict()
        for result in (candidate, baseline)
    )
    differences = [f"{k} ({ours[k]} and {theirs[k]})" for k in ours if ours[k] != theirs[k]]
    hint = "" if candidate.model and baseline.model else " Imported features need equal image_ids."
    return UsageError(
        f"No result has a --baseline on the same episodes. {candidate.artifact.path.name} and "
        f"{baseline.artifact.path.name} differ in {', '.join(differences) or 'their episodes'}. "
        f"Run eval-episodes with the same data and settings for both.{hint}"
    )
