"""The payload of a features artifact: for each split, a row of fields for each image."""

from dataclasses import dataclass
from typing import Literal

import h5py
import torch
from torch import Tensor

from fscli.errors import UsageError
from fscli.images.sampling import Indices, Mask
from fscli.store import hdf5
from fscli.store.artifacts import SPLITS, Artifact

FEATURES = "features.h5"
SOURCE_SPLITS = {"base": "source_base", "val": "source_val"}
"""The groups in which cross-domain features hold the splits of the model's training data."""
ANNOTATIONS = ("duplicate_groups", "trained")
_INDEX = ("labels", "class_names", "image_ids", *ANNOTATIONS)

Fields = dict[str, Tensor]
"""`features` [n, D], and whatever else a model declares for each of n images."""
Domain = Literal["source", "target"]
"""The model's training data, or the data that is scored."""


@dataclass(frozen=True)
class FeatureSplit:
    fields: Fields
    labels: Indices
    class_names: list[str]
    duplicate_groups: Indices | None = None
    """[n]. Copies of one image share a number, across splits too; other rows have -1."""
    trained: Mask | None = None
    """[n], whether the model was trained on the image or on a copy of it. None if unknown."""

    @property
    def features(self) -> Tensor:
        return self.fields["features"]


class FeatureSet:
    """The splits of a features artifact, memory-mapped."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        with hdf5.open_for_reading(artifact.file(FEATURES)) as file:
            names = (name for name in (*SPLITS, *SOURCE_SPLITS.values()) if name in file)
            self.splits = {name: _read_split(file[name]) for name in names}

    def get_split(self, name: str, purpose: str) -> FeatureSplit:
        if name in self.splits:
            return self.splits[name]
        if name in SOURCE_SPLITS.values():
            raise UsageError(
                f"{purpose} needs features of the model's training data, which "
                f"{self.artifact.path} lacks. Run extract-features with that data in the "
                "workspace, or use the scored data's own classes with --set fit_on=target."
            )
        raise UsageError(
            f"{purpose} needs the {name} split, but {self.artifact.path} has only: "
            f"{', '.join(self.splits)}."
        )

    def get_fitting_split_name(self, name: str, fit_on: Domain) -> str:
        """The split that serves as `base` or `val` for statistics, generators and tuning."""
        uses_source = fit_on == "source" and self.artifact.provenance.is_cross_domain
        return SOURCE_SPLITS[name] if uses_source else name


def _read_split(group: h5py.Group) -> FeatureSplit:
    fields = {k: torch.from_numpy(hdf5.map_dataset(v)) for k, v in group.items() if k not in _INDEX}
    annotations = {key: group[key][:] for key in ANNOTATIONS if key in group}
    class_names = group["class_names"].asstr()[:].tolist()
    return FeatureSplit(fields, group["labels"][:], class_names, **annotations)


def write_rows(group: h5py.Group, total: int, start: int, fields: Fields) -> None:
    """Write `fields` at row `start` of datasets with `total` rows."""
    for name, values in fields.items():
        array = values.cpu().numpy()
        dataset = group.require_dataset(name, (total, *array.shape[1:]), array.dtype)
        dataset[start : start + len(array)] = array


def check_finite(fields: Fields, start: int, location: str) -> None:
    for name, values in fields.items():
        invalid_rows = (~values.reshape(len(values), -1).isfinite().all(dim=1)).nonzero()
        if len(invalid_rows):
            raise UsageError(
                f"Row {start + int(invalid_rows[0])} of '{name}' in {location} is NaN or infinite."
            )


def gather_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, several times faster on a CPU."""
    selected = values.index_select(0, rows.flatten().to(values.device))
    return selected.reshape(*rows.shape, *values.shape[1:])


def apply_signed_power(features: Tensor, power: float = 0.5) -> Tensor:
    """Tukey's transform, extended to negative values as an odd function."""
    return features.abs().pow_(power).copysign_(features)


def compute_label_means(features: Tensor, labels: Tensor) -> Tensor:
    sizes = labels.bincount()
    sums = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, labels, features)
    return sums / sizes.clamp(min=1)[:, None]
