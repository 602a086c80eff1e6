"""What a comparison shows, in sentences."""

from collections.abc import Iterator, Sequence

from fscli.evaluation.comparison import MAX_REPLICATES
from fscli.reporting.replicates import GroupDifference, ReplicateGroup, is_random
from fscli.reporting.sections import MIN_USUAL_CLASS_COUNT
from fscli.reporting.seeds import Level

MIN_RECOMMENDED_SEEDS = 3


def describe_difference(
    names: Sequence[str],
    groups: Sequence[ReplicateGroup],
    measured: GroupDifference,
    comparison_count: int,
    seeds_needed: int | None,
) -> str:
    """`names` and `groups` are the candidate's, then the baseline's."""
    difference = measured.difference
    significant = difference.is_significant(comparison_count)
    relation = "beats" if difference.mean > 0 else "is worse than"
    sentences = [
        f"{names[0]} {relation if significant else 'is not measurably different from'} {names[1]}: "
        f"{difference.mean:+.2f} ± {difference.get_ci95(comparison_count):.2f} points, over "
        f"{_describe_replicates(measured)}{groups[0].results[0].protocol.episodes:,} episodes.",
        *_list_limits(names, groups, measured),
    ]
    if not significant and difference.mean:
        sentences += _suggest_more_data(measured, comparison_count, seeds_needed)
    return " ".join(sentences)


def _describe_replicates(measured: GroupDifference) -> str:
    if measured.level == Level.NONE:
        return ""
    ours, theirs = measured.replicate_counts
    if measured.paired:
        return f"{ours} shared {measured.level.plural} and "
    counts = f"{ours} {measured.level.plural} a side"
    if ours != theirs:
        counts = f"{ours} and {theirs} {measured.level.plural}"
    return f"{counts} and "


def _list_limits(
    names: Sequence[str], groups: Sequence[ReplicateGroup], measured: GroupDifference
) -> Iterator[str]:
    level, first = measured.level, groups[0].results[0]
    if level > Level.TRAINING:
        is_one_model = (
            len({key for group in groups for key in group.partition(Level.TRAINING)}) == 1
        )
        models = "this one model" if is_one_model else "these two models"
        yield f"With one training seed a side, this holds for {models} only."
    for name, group, count in zip(names, groups, measured.replicate_counts, strict=True):
        if level != Level.NONE and count == 1 and is_random(group, level):
            yield f"With one seed, {name} is assumed to vary as much as the other side."
        if level == Level.TRAINING and count > 1 and not group.results[0].model:
            yield f"The {count} imported files of {name} are treated as its seeds."
    is_small = first.class_count < MIN_USUAL_CLASS_COUNT and not first.protocol.by_image
    if level != Level.SPLIT and is_small:
        yield f"It rests on one split, with {first.class_count} {first.protocol.split} classes."


def _suggest_more_data(
    measured: GroupDifference, comparison_count: int, seeds_needed: int | None
) -> Iterator[str]:
    noun = measured.level.plural
    if seeds_needed:
        yield f"About {seeds_needed} {noun} a side would detect a true difference of this size."
    elif measured.level == Level.NONE:
        yield f"To compare the methods, train at least {MIN_RECOMMENDED_SEEDS} seeds of each."
    elif measured.difference.is_limited_by_episodes(comparison_count):
        yield f"To detect a true difference of this size needs more --episodes, not only {noun}."
    else:
        yield f"Even {MAX_REPLICATES} {noun} a side might miss a true difference of this size."
