"""Features from other tools or from memory, copied into the workspace as a features artifact."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from fscli.errors import UsageError
from fscli.features.alignment import Alignment, find_alignment
from fscli.features.file_formats import (
    find_labels_file,
    find_split_name,
    list_feature_files,
    load_feature_file,
)
from fscli.features.format import FEATURES, check_finite, write_rows
from fscli.features.layouts import ImportedSplit, parse_splits
from fscli.features.overlap import find_overlap
from fscli.images.sampling import Indices
from fscli.images.store import write_index
from fscli.runtime.progress import log
from fscli.store import hdf5
from fscli.store.artifacts import MANIFEST, Artifact, PathLike, compute_fingerprint, hash_file
from fscli.store.plan import Plan
from fscli.store.workspace import PendingArtifact, Workspace

CHUNK_ROWS = 8192

Array = ArrayLike | torch.Tensor
InMemoryFeatures = Mapping[str, tuple[Array, Array] | Mapping[str, Array]]
"""For each split, `(features, labels)`, or arrays named as in a features file."""
FeaturesLike = PathLike | InMemoryFeatures


def resolve_features(workspace: Workspace, source: FeaturesLike | None, *kinds: str) -> Artifact:
    """`Workspace.resolve_input`, which also imports feature files and in-memory arrays."""
    if isinstance(source, Mapping):
        splits = parse_splits(source, "The mapping of features", "novel")
        return _import_splits(workspace, splits, "in-memory", _hash_splits(splits))
    files = _list_files(Path(source).expanduser()) if source is not None else []
    if not files:
        return workspace.resolve_input(source, *kinds)
    with ExitStack() as stack:
        splits, hashes = [], []
        for path in files:
            content = load_feature_file(path, stack)
            is_grouped = isinstance(content, Mapping) and "novel" in content
            split_name = "novel" if is_grouped else find_split_name(path) or "novel"
            splits += parse_splits(content, str(path), split_name)
            hashes += [(split_name, hash_file(f)) for f in (path, find_labels_file(path)) if f]
        name = Path(source or "").resolve().stem
        return _import_splits(workspace, splits, name, compute_fingerprint(hashes))


def _list_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    return [] if (path / MANIFEST).exists() else list_feature_files(path)


def _hash_splits(splits: Sequence[ImportedSplit]) -> str:
    digest, index = hashlib.sha256(), []
    for split in splits:
        for key, array in (split.fields | split.annotations | {"labels": split.labels}).items():
            index.append((split.name, key, array.shape))
            for _, rows in _iterate_chunks(array, None):
                digest.update(rows.tobytes())
    names = [(split.class_names, split.image_ids) for split in splits]
    return compute_fingerprint(index, names, digest.hexdigest())


def _import_splits(
    workspace: Workspace, splits: Sequence[ImportedSplit], name: str, content: str
) -> Artifact:
    location, splits = splits[0].location, [split for split in splits if len(split.labels)]
    for index, split in enumerate(splits):
        if split.name in (earlier.name for earlier in splits[:index]):
            raise UsageError(f"{split.location} is a second {split.name} split. Keep one.")
    sizes = {split.name: int(np.prod(split.fields["features"].shape[1:])) for split in splits}
    if len(set(sizes.values())) != 1:
        raise UsageError(f"{location} must hold features of one length, but has: {sizes}.")
    alignment = find_alignment(workspace, splits)
    if alignment:
        log.info(f"The image ids are those of {alignment.store.artifact.path.name}.")
    inputs = {"data": alignment.store.artifact} if alignment else {}
    has_index = any(split.image_ids or split.annotations for split in splits)
    plan = Plan("features", name, {}, inputs, content, code={"import": 2} if has_index else {})
    summary = {"name": name, "dimensions": max(sizes.values())}
    return workspace.get_or_create(plan, lambda p: summary | _write(splits, alignment, p))


def _write(
    splits: Sequence[ImportedSplit], alignment: Alignment | None, pending: PendingArtifact
) -> dict[str, Any]:
    """With an alignment, the rows are in the data's order, and have its labels and copies."""
    overlap = find_overlap(alignment.store, None, None) if alignment else None
    with hdf5.open_for_writing(pending.payload / FEATURES) as file:
        for split in splits:
            group, order, annotations = file.create_group(split.name), None, split.annotations
            if alignment and overlap:
                stored, order = alignment.store.splits[split.name], alignment.orders[split.name]
                write_index(group, stored.labels, stored.class_names, stored.image_ids)
                annotations = {key: values[order] for key, values in annotations.items()}
                annotations |= overlap.get_annotations(stored.rows)
            else:
                image_ids = split.image_ids or [str(row) for row in range(len(split.labels))]
                write_index(group, split.labels, split.class_names, image_ids)
            group.update(annotations)
            _write_fields(group, split, order)
    return {
        "images": {split.name: len(split.labels) for split in splits},
        "classes": {split.name: len(split.class_names) for split in splits},
        "cross_split_copies": overlap.cross_split_copies if overlap else {},
        "images_ids": {
            split.name: compute_fingerprint(split.image_ids, split.labels.tolist())
            for split in splits
            if split.image_ids and not all(map(str.isdecimal, split.image_ids))
        },
    }


def _write_fields(group: h5py.Group, split: ImportedSplit, order: Indices | None) -> None:
    for key, array in split.fields.items():
        for start, rows in _iterate_chunks(array, order):
            fields = {key: torch.from_numpy(rows).flatten(1)}
            check_finite(fields, start, split.location)
            write_rows(group, len(array), start, fields)


def _iterate_chunks(
    array: NDArray | h5py.Dataset, order: Indices | None
) -> Iterator[tuple[int, NDArray[np.float32]]]:
    values = array if order is None else array[:]  # h5py cannot read rows out of order.
    for start in range(0, len(array), CHUNK_ROWS):
        chunk = slice(start, start + CHUNK_ROWS)
        yield start, np.array(values[chunk if order is None else order[chunk]], np.float32)
