"""The published splits of classes into base, val and novel."""

import functools
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fscli.errors import UsageError, format_truncated_list

SPLIT_NAMES = {
    "cifar-fs": "CIFAR-100, 64/16/20 classes (Bertinetto et al. 2018)",
    "fc100": "CIFAR-100 by superclass, 60/20/20 (Oreshkin et al. 2018)",
    "mini-imagenet": "miniImageNet, 64/16/20 (Ravi and Larochelle 2017)",
    "tiered-imagenet": "tieredImageNet, 351/97/160 (Ren et al. 2018)",
    "omniglot": "Omniglot, 1028/172/423 characters before rotations (Vinyals et al. 2016)",
    "cub": "CUB-200-2011, 100/50/50 (Chen et al. 2019), as MFGN uses it",
    "cub-vtl": "CUB-200-2011, 100/20/50, as in the VTL authors' code",
    "stanford-dogs": "Stanford Dogs, 70/20/30 (Li et al. 2019), as MFGN uses it",
    "stanford-dogs-vtl": "Stanford Dogs, 70/20/30, as in the VTL authors' code",
    "nabirds": "NABirds, 278/139/138, as in the VTL authors' code",
}

Assignment = dict[str, str]
"""The split of each class that is in one."""


def _assign_alternating(index: int) -> str | None:
    return ("base", "val", "base", "novel")[index % 4]


def _assign_cub_vtl(index: int) -> str | None:
    if index % 2 == 0:
        return "base"
    return None if index < 60 else "val" if index % 4 == 1 and index >= 120 else "novel"


def _assign_dogs_vtl(index: int) -> str | None:
    if index % 2 == 0 or index < 20:
        return "base"
    return "val" if index % 4 == 1 and index < 100 else "novel"


# The number of classes, and the split of the class at each index in the published order.
_RULES: dict[str, tuple[int, Callable[[int], str | None]]] = {
    "cub": (200, _assign_alternating),
    "cub-vtl": (200, _assign_cub_vtl),
    "stanford-dogs-vtl": (120, _assign_dogs_vtl),
    "nabirds": (555, _assign_alternating),
}

# The published number of images, and the only layout that guarantees them, if one is required.
_BENCHMARKS = {
    "cifar-fs": (60_000, None),
    "fc100": (60_000, None),
    "mini-imagenet": (60_000, None),
    "tiered-imagenet": (779_165, "tiered-imagenet"),
    "omniglot": (32_460, None),
    "cub": (11_788, "cub"),
    "cub-vtl": (11_788, "cub"),
    "stanford-dogs": (20_580, "stanford-dogs"),
    "stanford-dogs-vtl": (20_580, "stanford-dogs"),
    "nabirds": (48_562, "nabirds"),
}
_NABIRDS_ID_RANGE = (295, 1010)


def apply_shipped_split(name: str, classes: Collection[str]) -> Assignment:
    """Apply a published split to a source's classes, which must include all of its own."""
    published_names = _match_published_names(name.removesuffix("-vtl"), classes)
    if name not in _RULES:
        listed = load_listed_split(name)
        keys = {label: _make_class_key(published_names.get(label, label)) for label in classes}
        require_classes(f"The split '{name}'", listed, set(keys.values()), classes)
        return {label: listed[key] for label, key in keys.items() if key in listed}
    class_count, rule = _RULES[name]
    if len(classes) != class_count:
        raise UsageError(
            f"The split '{name}' is for exactly {class_count} classes, and the source has "
            f"{len(classes)}. Check the source, or use --split seeded."
        )
    ordered = sorted(classes, key=lambda label: _make_sort_key(published_names.get(label) or label))
    splits = {label: rule(index) for index, label in enumerate(ordered)}
    return {label: split for label, split in splits.items() if split}


def recognize_benchmark(classes: Collection[str]) -> str | None:
    """The default split of the benchmark that has these class names, if there is one."""
    keys = set(map(_make_class_key, classes))
    for name in ("cifar-fs", "mini-imagenet", "tiered-imagenet", "stanford-dogs", "omniglot"):
        if keys == load_listed_split(name).keys():
            return name
    for name in ("cub", "stanford-dogs"):
        if _match_published_names(name, classes):
            return name
    if len(classes) == _RULES["nabirds"][0] and all(re.fullmatch(r"\d{4}", c) for c in classes):
        return "nabirds" if (int(min(classes)), int(max(classes))) == _NABIRDS_ID_RANGE else None
    # All of ImageNet, or another superset of miniImageNet's classes.
    is_imagenet = all(re.fullmatch(r"n\d{8}", label) for label in classes)
    return (
        "mini-imagenet"
        if is_imagenet and keys > load_listed_split("mini-imagenet").keys()
        else None
    )


def require_classes(
    subject: str, required: Collection[str], keys: Collection[str], classes: Collection[str]
) -> None:
    if missing := [name for name in required if name not in keys]:
        raise UsageError(
            f"{subject} names classes that the source lacks ({len(missing)} of {len(required)}): "
            f"{format_truncated_list(missing)}.\n"
            f"The source has {format_truncated_list(sorted(classes))}. "
            "Check the source, or use --split seeded."
        )


def find_equal_split(assignment: Mapping[str, str | None]) -> str | None:
    """The name of the shipped split that a source's own split is equal to, if any."""
    for name in SPLIT_NAMES:
        if name not in _RULES or _match_published_names(name.removesuffix("-vtl"), assignment):
            with suppress(UsageError):
                if apply_shipped_split(name, assignment) == assignment:
                    return name
    return None


def is_benchmark(split: str, layout: str, class_sizes: Mapping[str, int]) -> bool:
    """Whether these class sizes, before any class is left out, are the published ones."""
    image_count, official_layout = _BENCHMARKS.get(split, (0, None))
    if sum(class_sizes.values()) != image_count:
        return False
    if official_layout:
        return layout == official_layout
    return len(class_sizes) == len(load_listed_split(split)) and len(set(class_sizes.values())) == 1


@functools.cache
def load_listed_split(name: str) -> Assignment:
    """The split of each class key, for a split that `splits.toml` lists."""
    classes: Assignment = {}
    character_counts: Counter[str] = Counter()
    for split, words in _load_toml("splits.toml")[name].items():
        for word in words.lower().split():
            alphabet, count = word.partition(":")[::2]
            for _ in range(int(count or 1)):
                character_counts[alphabet] += 1
                character = f"{alphabet}/character{character_counts[alphabet]:02d}"
                classes[character if count else word] = split
    return classes


@functools.cache
def _load_toml(file_name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(file_name).read_text(encoding="utf-8"))


def _match_published_names(data_set: str, classes: Collection[str]) -> dict[str, str]:
    """The published name of each class, if all match one to one without prefix and punctuation."""

    def strip_name(name: str) -> str:
        return re.sub(r"^n?\d+|[\W_]", "", name.lower())

    published = {strip_name(n): n for n in _load_toml("class_names.toml").get(data_set, "").split()}
    if len(classes) != len(published) or set(map(strip_name, classes)) != published.keys():
        return {}
    return {label: published[strip_name(label)] for label in classes}


def _make_class_key(label: str) -> str:
    """What copies of a data set agree on: the WordNet id, or the name in any case, unrotated."""
    wordnet = re.match(r"n\d{8}", label)
    return wordnet[0] if wordnet else re.sub(r"/rot\d{3}$", "", label).lower().replace(" ", "_")


def _make_sort_key(label: str) -> tuple[int, str]:
    """Class 2 comes before class 10, with or without leading zeros."""
    number = re.match(r"\d{1,9}", label)
    return int(number[0]) if number else -1, label
