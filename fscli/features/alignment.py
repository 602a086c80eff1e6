"""Matching imported features to prepared data by image id, so that they share its episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fscli.features.layouts import ImportedSplit
from fscli.images.sampling import Indices
from fscli.images.store import ImageStore, StoredSplit
from fscli.store.workspace import Workspace


@dataclass(frozen=True)
class Alignment:
    store: ImageStore
    orders: dict[str, Indices]
    """For each split, the imported row of each of the store's rows."""


def find_alignment(workspace: Workspace, splits: Sequence[ImportedSplit]) -> Alignment | None:
    """With the data that has the same images and classes in each of these splits.

    Of several, such as one source at two sizes, it prefers one that the workspace has features of.
    """
    if any(split.image_ids is None for split in splits):
        return None
    extracted = {
        features.manifest["inputs"].get("data", {}).get("digest")
        for features in workspace.artifacts("features")
        if features.provenance.model
    }
    for data in sorted(workspace.artifacts("data"), key=lambda data: data.digest not in extracted):
        store = ImageStore(data)
        found = {s.name: _align_split(s, store.splits.get(s.name)) for s in splits}
        orders = {name: order for name, order in found.items() if order is not None}
        if len(orders) == len(splits):
            return Alignment(store, orders)
    return None


def _align_split(imported: ImportedSplit, stored: StoredSplit | None) -> Indices | None:
    """Ids agree if their last path components do, as other tools store longer or shorter paths."""
    if stored is None or not imported.image_ids or len(imported.labels) != len(stored.labels):
        return None
    sides = [
        [i.replace("\\", "/").split("/") for i in s.image_ids or ()] for s in (imported, stored)
    ]
    depths = [max(map(len, side)) for side in sides]
    imported_ids, stored_ids = ([tuple(i[-min(depths) :]) for i in side] for side in sides)
    rows = {image_id: row for row, image_id in enumerate(imported_ids)}
    if len(rows) < len(stored_ids) or rows.keys() != set(stored_ids):
        return None
    order = np.array([rows[image_id] for image_id in stored_ids])
    label_pairs = np.unique(np.stack([imported.labels[order], stored.labels]), axis=1)
    has_same_classes = label_pairs.shape[1] == len(imported.class_names) == len(stored.class_names)
    return order if has_same_classes else None
