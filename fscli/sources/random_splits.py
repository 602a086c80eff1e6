"""The seeded split by class, its k folds, and the seeded split by image."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.sources.splits import Assignment
from fscli.store.artifacts import SPLITS, compute_fingerprint

VAL_FRACTION, NOVEL_FRACTION = 0.16, 0.2
"""As in miniImageNet."""
WAYS = 5
MIN_BASE_CLASSES = 2
EPISODE_CLASS_SIZES = (20, 16, 6, 2)
"""The images that a class needs for 5 shots or 1 with 15 queries, and then with 1 query."""


def split_classes(class_sizes: Mapping[str, int], seed: int) -> Assignment:
    """Split the classes at random. Those too small for an episode go to base."""
    ordered, total = _shuffle_names(class_sizes, seed), len(class_sizes)
    novel_count = max(WAYS, round(NOVEL_FRACTION * total))
    if total < WAYS + MIN_BASE_CLASSES:
        novel_count = total
    val_count = _count_val_classes(total, total - WAYS)
    eligible = _select_large_classes(ordered, class_sizes, WAYS)
    if val_count and len(eligible) < novel_count + val_count:
        share = round(len(eligible) * novel_count / (novel_count + val_count))
        novel_count = max(WAYS, min(share, len(eligible) - WAYS))
    return _complete_assignment(ordered, class_sizes, eligible[-novel_count:], val_count)


def split_fold(class_sizes: Mapping[str, int], seed: int, folds: int, fold: int) -> Assignment:
    """One of `folds` splits whose novel classes partition those large enough for an episode."""
    ordered = _shuffle_names(class_sizes, seed)
    if len(ordered) < 2 * folds:
        raise UsageError(
            f"folds={folds} needs at least {2 * folds} classes, for two novel classes in each "
            f"fold; the source has {len(ordered)}."
        )
    eligible = _select_large_classes(ordered, class_sizes, min(WAYS * folds, len(ordered) // 2))
    if len(eligible) < 2 * folds:
        eligible = _select_large_classes(ordered, class_sizes, 2 * folds)
    novel = eligible[fold * len(eligible) // folds : (fold + 1) * len(eligible) // folds]
    # The validation classes precede the novel ones cyclically, so they vary with the fold too.
    start = ordered.index(novel[0])
    val_count = _count_val_classes(len(ordered), len(ordered) - len(novel))
    return _complete_assignment(ordered[start:] + ordered[:start], class_sizes, novel, val_count)


def split_images(images: Sequence[SourceImage], duplicate_groups: Sequence[int], seed: int) -> None:
    """Give each class images in base, val and novel. The copies of an image share one split.

    If the source already has each class in train and test, only a missing val is drawn, from train.
    """
    units_by_class: dict[str, dict[str, list[SourceImage]]] = defaultdict(dict)
    labels = {image.label for image in images}
    own_pairs = {(image.label, image.split) for image in images}
    has_own_split = all((label, split) in own_pairs for label in labels for split in SPLITS[::2])
    if has_own_split and all((label, "val") in own_pairs for label in labels):
        return
    first_ids: dict[int, str] = {}
    for image, group in zip(images, duplicate_groups, strict=True):
        if not (has_own_split and image.split == "novel"):
            unit = image.id if group < 0 else first_ids.setdefault(group, image.id)
            units_by_class[image.label].setdefault(unit, []).append(image)
    fractions = {"val": VAL_FRACTION} | ({} if has_own_split else {"novel": NOVEL_FRACTION})
    part_count = len(fractions) + 1
    if small := [f"{c} ({len(u)})" for c, u in units_by_class.items() if len(u) < part_count]:
        raise UsageError(
            f"--split by-image needs at least {part_count} distinct images of each class to split, "
            f"and these have fewer: {format_truncated_list(small)}. Add images or remove the class."
        )
    unit_splits: dict[str, str] = {}
    for units in units_by_class.values():
        min_count = min(EPISODE_CLASS_SIZES[0], round(len(units) / part_count))
        quotas = Counter({s: max(min_count, round(f * len(units))) for s, f in fractions.items()})
        quotas.subtract(unit_splits[unit] for unit in units if unit in unit_splits)
        open_splits = quotas.elements()
        for unit in _shuffle_names(units, seed):
            if unit not in unit_splits:
                unit_splits[unit] = next(open_splits, "base")
            for image in units[unit]:
                image.split = unit_splits[unit]


def _shuffle_names(names: Iterable[str], seed: int) -> list[str]:
    # Sorting by hash gives the same order under every version of Python and NumPy.
    return sorted(names, key=lambda name: compute_fingerprint(seed, name))


def _count_val_classes(total: int, available: int) -> int:
    return max(WAYS, round(VAL_FRACTION * total)) if available >= WAYS + MIN_BASE_CLASSES else 0


def _select_large_classes(
    names: Sequence[str], class_sizes: Mapping[str, int], min_count: int
) -> list[str]:
    """The classes that reach the largest of `EPISODE_CLASS_SIZES` that `min_count` of them do."""
    tiers = [[n for n in names if class_sizes[n] >= size] for size in EPISODE_CLASS_SIZES]
    # A class of one image is in no episode, so it is kept only if no 2-way episode is possible.
    fallback = tiers[-1] if len(tiers[-1]) >= 2 else list(names)
    return next((tier for tier in tiers if len(tier) >= min_count), fallback)


def _complete_assignment(
    ordered: Sequence[str], class_sizes: Mapping[str, int], novel: Sequence[str], val_count: int
) -> Assignment:
    splits = dict.fromkeys(ordered, "base") | dict.fromkeys(novel, "novel")
    remaining = [name for name in ordered if splits[name] == "base"]
    if val_count:
        val = _select_large_classes(remaining, class_sizes, WAYS)[-val_count:]
        splits |= dict.fromkeys(val, "val")
    return splits
