"""What scored images have in common with one another and with a model's training data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fscli.features.format import FeatureSet
from fscli.images.near_duplicates import group_duplicates
from fscli.images.sampling import Indices, Mask, select_training_rows
from fscli.images.store import ImageStore
from fscli.models.architecture import Architecture
from fscli.store.artifacts import Artifact
from fscli.store.provenance import ModelRecord

MIN_SHARED_FRACTION = 0.2
"""Of a class's images. One copy is no evidence, since CIFAR-100 has some across its classes."""
GENERIC_WORDS = frozenset(
    {"category", "character", "class", "cls", "cluster", "group", "label", "rot", "subject", "type"}
)
_WORDNET_ID = re.compile(r"\bn\d{8}(?!\d)")

ImageSubset = tuple[ImageStore, Indices]


@dataclass(frozen=True)
class Overlap:
    seen_classes: dict[str, int | None]
    """For each split, its classes that the model was trained on. None if that is unknown."""
    cross_split_copies: dict[str, int]
    """For each split, its images with a copy in another split or in other training data."""
    duplicate_groups: Indices
    trained: Mask | None
    """Both are for the rows of the store, and are described in `FeatureSplit`."""

    def get_annotations(self, rows: Indices | slice) -> dict[str, np.ndarray]:
        arrays = {"duplicate_groups": self.duplicate_groups, "trained": self.trained}
        return {name: values[rows] for name, values in arrays.items() if values is not None}


def find_overlap(store: ImageStore, record: ModelRecord | None, model: Artifact | None) -> Overlap:
    """`record` is None for features from another tool, whose training data is unknown."""
    subsets, is_complete = _list_training_images(store, record, model)
    names = Architecture.read(model).seen_classes if model else []
    seen, own_rows, copied_rows = _match_images(store, subsets)
    seen |= match_class_names(_list_class_names(store), names)
    groups = store.duplicate_groups
    counts, copies = {}, {}
    for name, split in store.splits.items():
        counts[name] = len(seen.intersection(split.class_names)) or (0 if is_complete else None)
        elsewhere = np.delete(groups, split.rows)
        has_copy = np.isin(groups[split.rows], elsewhere[elsewhere >= 0])
        copies[name] = int((has_copy | copied_rows[split.rows]).sum())
    trained = own_rows | copied_rows | ((groups >= 0) & np.isin(groups, groups[own_rows]))
    return Overlap(counts, copies, groups, trained if is_complete else None)


def has_shared_classes(store: ImageStore, split: str, other: ImageStore, other_split: str) -> bool:
    """By image content or by name."""
    names = store.splits[split].class_names
    shared, _, _ = _match_images(store, [(other, select_training_rows(other, other_split, 0))])
    shared |= match_class_names(names, other.splits[other_split].class_names)
    return not shared.isdisjoint(names)


def is_held_out(seen_classes: int | None, trained: Mask | None, data_split: str | None) -> bool:
    """Under `by-image` every class is seen, so a split is held out if its images are."""
    if data_split == "by-image" and trained is not None:
        return bool(trained.mean() < MIN_SHARED_FRACTION)
    return not seen_classes


def match_class_names(names: Iterable[str], others: Iterable[str]) -> set[str]:
    """Those of the `names` that mean one of the `others`. A mere number means no class."""
    keys = set().union(*map(_get_name_keys, others))
    return {name for name in names if keys & _get_name_keys(name)}


def _get_name_keys(name: str) -> set[str]:
    """`n02085620-Chihuahua` has the keys `n02085620` and `chihuahua`."""
    text = name.casefold()
    keys = set(_WORDNET_ID.findall(text))
    tokens = re.findall(r"[^\W\d_]+|\d+", _WORDNET_ID.sub("", text))
    words = (token for token in tokens if token.isalpha() and token not in GENERIC_WORDS)
    # A script without letter case, such as Chinese, has whole words of one or two characters.
    if any(len(word) > 2 or word == word.upper() for word in words):
        keys.add("".join(tokens[1:] if tokens[0].isdecimal() else tokens))
    return keys


def _list_class_names(store: ImageStore) -> list[str]:
    return [name for split in store.splits.values() for name in split.class_names]


def _list_training_images(
    store: ImageStore, record: ModelRecord | None, model: Artifact | None
) -> tuple[list[ImageSubset], bool]:
    """Those of the model's whole lineage, and whether all of them are available."""
    subsets, is_complete = [], record is not None
    for ancestor in record.list_lineage() if record else ():
        data, model = (model and model.find_input(role) for role in ("data", "init"))
        if ancestor.data is None:
            is_complete &= ancestor.outside_weights
            continue
        is_own = ancestor.data.content == store.artifact.manifest["content"]
        if source := store if is_own else data and ImageStore(data):
            train_on, holdout = ancestor.settings["train_on"], ancestor.settings.get("holdout", 0)
            subsets.append((source, select_training_rows(source, train_on, holdout)))
        else:
            is_complete = False
    return subsets, is_complete


def _match_images(store: ImageStore, subsets: Sequence[ImageSubset]) -> tuple[set[str], Mask, Mask]:
    """The store's classes that the subsets hold, its rows in them, and its rows copied in them."""
    names, labels = _get_row_classes(store)
    own_rows, copied_rows = np.zeros((2, len(labels)), bool)
    shared: set[str] = set()
    for source, rows in subsets:
        if source is store:
            own_rows[rows] = True
            shared.update(names[np.unique(labels[rows])].tolist())
            continue
        hashes = np.concatenate([store.perceptual_hashes, source.perceptual_hashes[rows]])
        groups, source_groups = np.split(group_duplicates(hashes), [len(labels)])
        is_copy = (groups >= 0) & np.isin(groups, source_groups)
        copied_rows |= is_copy
        # A class may hold a small training class whole, and many other images too.
        smallest = np.unique_counts(_get_row_classes(source)[1][rows]).counts.min()
        sizes, copies = np.bincount(labels), np.bincount(labels, is_copy)
        is_shared = (copies >= MIN_SHARED_FRACTION * sizes) | (copies >= max(smallest, 5))
        shared.update(names[is_shared].tolist())
    return shared, own_rows, copied_rows


def _get_row_classes(store: ImageStore) -> tuple[np.ndarray, Indices]:
    """The distinct class names of all splits, and each row's index into them."""
    splits = store.splits.values()
    names = np.unique(_list_class_names(store))
    labels = [names.searchsorted(split.class_names)[split.labels] for split in splits]
    return names, np.concatenate(labels)


def load_overlap_counts(features: FeatureSet) -> tuple[dict[str, int | None], dict[str, int]]:
    """The seen classes and the cross-split copies of each split.

    Features of format 1 store neither these nor annotations, which their data then supplies.
    """
    artifact, provenance = features.artifact, features.artifact.provenance
    data = None if "cross_split_copies" in artifact.summary else artifact.find_input("data")
    if data is None:
        seen = {name: provenance.count_seen_classes(name) for name in features.splits}
        return seen, artifact.summary.get("cross_split_copies", {})
    store = ImageStore(data)
    overlap = find_overlap(store, provenance.model, artifact.find_input("model"))
    for name, split in store.splits.items():
        annotations = overlap.get_annotations(split.rows)
        features.splits[name] = replace(features.splits[name], **annotations)  # type: ignore[arg-type]
    return overlap.seen_classes, overlap.cross_split_copies
