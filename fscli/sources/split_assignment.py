"""Deciding which classes are base, val and novel."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list, make_unknown_name_error
from fscli.runtime.progress import log
from fscli.sources.directory_scan import list_directory, normalize_name
from fscli.sources.listing import Listing, find_split_files, read_text
from fscli.sources.random_splits import split_classes, split_fold
from fscli.sources.splits import (
    SPLIT_NAMES,
    Assignment,
    apply_shipped_split,
    find_equal_split,
    load_listed_split,
    recognize_benchmark,
    require_classes,
)
from fscli.store.artifacts import SPLITS

SEEDED, BY_IMAGE = "seeded", "by-image"


def check_split_settings(split: str | None, folds: int | None, fold: int | None) -> None:
    """Refuse a misspelled split or an impossible fold before the source is read."""
    names = (*SPLIT_NAMES, SEEDED, BY_IMAGE)
    if split is not None and split.lower() not in names and not Path(split).expanduser().is_dir():
        if len(Path(split).parts) > 1 or Path(split).exists():
            raise UsageError(
                f"The split {split} is not a directory with base.txt, val.txt and novel.txt."
            )
        raise make_unknown_name_error("split", split, names)
    if folds and (split or SEEDED).lower() != SEEDED:
        raise UsageError(f"folds={folds} needs split={SEEDED}, but split is '{split}'.")
    if fold is not None and fold >= (folds or 0):
        expected = f"0 to {folds - 1} with folds={folds}" if folds else "the setting folds with it"
        raise UsageError(f"Received fold={fold}; expected {expected}.")


def assign_classes(
    listing: Listing,
    split: str | None,
    seed: int,
    folds: int | None = None,
    fold: int | None = None,
) -> tuple[str, Assignment | None]:
    """The split's name (shipped, `own`, `lists` or `seeded`), and the split of each class.

    `by-image` assigns no classes.
    """
    if split is not None and split.lower() == BY_IMAGE:
        return BY_IMAGE, None
    class_sizes = Counter(image.label for image in listing.images)
    if split is None and not folds and (default := _find_default_split(listing, class_sizes)):
        return default
    if split is None or split.lower() == SEEDED:
        assignment = (
            split_fold(class_sizes, seed, folds, fold or 0)
            if folds
            else split_classes(class_sizes, seed)
        )
        counts = Counter(assignment.values())
        log.info(
            f"Splitting the classes at random with seed {seed}"
            + (f", fold {fold} of 0 to {folds - 1}: " if folds else ": ")
            + ", ".join(f"{counts[name]} {name}" for name in SPLITS)
            + ". --split gives a published split, your own, or by-image."
        )
        return SEEDED, assignment
    if split.lower() in SPLIT_NAMES:
        return split.lower(), apply_shipped_split(split.lower(), class_sizes)
    return "lists", _apply_class_lists(Path(split).expanduser(), class_sizes)


def _find_default_split(
    listing: Listing, classes: Collection[str]
) -> tuple[str, Assignment] | None:
    """The source's own split, else that of the benchmark that its layout or class names imply."""
    if own := _find_own_split(listing, classes):
        # tieredImageNet's files have no WordNet ids, so only its class counts can be compared.
        is_tiered = listing.layout == "tiered-imagenet" and Counter(own.values()) == Counter(
            load_listed_split(listing.layout).values()
        )
        return listing.layout if is_tiered else find_equal_split(own) or "own", own
    if name := listing.default_split or recognize_benchmark(classes):
        try:
            return name, apply_shipped_split(name, classes)
        except UsageError:
            log.warning(f"The classes are not those of the split '{name}'.")
    return None


def _find_own_split(listing: Listing, classes: Collection[str]) -> Assignment | None:
    if listing.images[0].split:
        advice = (
            "Add --split seeded to pool the images and split by class, or --split by-image to "
            "test on other images of the training classes."
        )
        return _require_disjoint(((i.label, i.split or "") for i in listing.images), advice)
    # Files of these names can also list images, which is no split of the classes.
    directories = [
        directory
        for directory in listing.class_list_directories
        if any(name in classes for name, _ in _read_class_lists(directory))
    ]
    if len(directories) > 1:
        raise UsageError(
            f"The source has several sets of class lists: {format_truncated_list(directories)}. "
            "Give one of them to --split."
        )
    return _apply_class_lists(directories[0], classes) if directories else None


def _read_class_lists(directory: Path) -> list[tuple[str, str]]:
    files = find_split_files(list_directory(directory)[1], ".txt")
    lines = ((line, split) for file, split in files.items() for line in read_text(file).split("\n"))
    return [(normalize_name(line.strip()), split) for line, split in lines if line.strip()]


def _apply_class_lists(directory: Path, classes: Collection[str]) -> Assignment:
    advice = f"Keep each in one of the lists in {directory}."
    assignment = _require_disjoint(_read_class_lists(directory), advice)
    if not assignment:
        raise UsageError(
            f"{directory} lists no classes. Expected base.txt, val.txt and novel.txt, with one "
            "class on each line."
        )
    require_classes(f"The split in {directory}", assignment, classes, classes)
    return assignment


def _require_disjoint(pairs: Iterable[tuple[str, str]], advice: str) -> Assignment:
    splits_by_class: dict[str, set[str]] = {}
    for name, split in pairs:
        splits_by_class.setdefault(name, set()).add(split)
    shared = [
        f"'{name}' ({' and '.join(split for split in SPLITS if split in splits)})"
        for name, splits in splits_by_class.items()
        if len(splits) > 1
    ]
    if shared:
        raise UsageError(
            "A class may be in only one split, but these are in two or more: "
            f"{format_truncated_list(shared, 3)}.\n"
            f"Few-shot tests need classes that training never saw. {advice}"
        )
    return {name: splits.pop() for name, splits in splits_by_class.items()}
