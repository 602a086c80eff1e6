"""The layouts in which a file or a Python call gives features, as validated splits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from fscli.errors import UsageError, format_truncated_list
from fscli.features.format import ANNOTATIONS
from fscli.images.sampling import Indices
from fscli.store.artifacts import SPLITS

FIELDS = ("features", "mean", "logvar")
KEY_ALIASES = {"feats": "features", "embeddings": "features", "targets": "labels"}


@dataclass(frozen=True)
class ImportedSplit:
    name: str
    location: str
    """For error messages."""
    fields: dict[str, NDArray | h5py.Dataset]
    labels: Indices
    class_names: list[str]
    image_ids: list[str] | None = None
    annotations: dict[str, NDArray] = field(default_factory=dict)


def parse_splits(content: Any, location: str, default_name: str) -> list[ImportedSplit]:
    """`content` maps split names to splits, or is the one split `default_name`."""
    if not isinstance(content, Mapping):
        return [_parse_split(default_name, content, location)]
    groups: dict[str, Any] = {name: content[name] for name in SPLITS if name in content}
    for key in content:
        match = re.fullmatch(f"({'|'.join(SPLITS)})[/_](.+)", str(key))
        if match and match[1] not in content:
            groups.setdefault(match[1], {})[match[2]] = content[key]
    if groups:
        return [
            _parse_split(name, groups[name], f"{location}:{name}")
            for name in SPLITS
            if name in groups
        ]
    if not _has_named_arrays(content) and not _is_keyed_by_class(content):
        raise UsageError(
            f"{location} has no group named base, val or novel, only: "
            f"{format_truncated_list(list(content)) or 'nothing'}. Each needs the arrays "
            "'features' [n, D] and 'labels' [n]."
        )
    return [_parse_split(default_name, content, location)]


def _has_named_arrays(content: Mapping[Any, Any]) -> bool:
    return any(KEY_ALIASES.get(key, key) in ("features", "labels") for key in content)


def _is_keyed_by_class(content: Mapping[Any, Any]) -> bool:
    """As S2M2's files, which map each label to a list of vectors."""
    values = content.values()
    return bool(content) and all(isinstance(v, list) or getattr(v, "ndim", 0) > 1 for v in values)


def _parse_split(name: str, content: Any, location: str) -> ImportedSplit:
    arrays = _get_named_arrays(content, location)
    for key in ("features", "labels"):
        if key not in arrays or not arrays[key].shape:
            raise UsageError(f"{location} has no array named '{key}'.")
    row_counts = {key: a.shape[0] if a.shape else 0 for key, a in arrays.items()}
    row_counts.pop("class_names", None)
    if len(set(row_counts.values())) > 1:
        raise UsageError(f"The arrays in {location} differ in their number of rows: {row_counts}.")
    fields = {key: arrays[key] for key in FIELDS if key in arrays}
    for key, array in fields.items():
        if array.ndim < 2 or 0 in array.shape[1:] or array.dtype.kind not in "iuf":
            raise UsageError(f"'{key}' in {location} must be numbers of the shape [n, D].")
    class_names, image_ids = (
        _decode_strings(arrays[key]) if key in arrays else None
        for key in ("class_names", "image_ids")
    )
    labels, class_names = _encode_labels(arrays["labels"][:], class_names, location)
    annotations = {}
    for key, dtype in zip(ANNOTATIONS, (np.int64, np.bool_), strict=True):
        if key in arrays:
            if arrays[key].ndim != 1 or arrays[key].dtype.kind not in "biu":
                raise UsageError(f"'{key}' in {location} must be integers of the shape [n].")
            annotations[key] = arrays[key][:].astype(dtype)
    return ImportedSplit(name, location, fields, labels, class_names, image_ids, annotations)


def _get_named_arrays(content: Any, location: str) -> dict[str, Any]:
    if isinstance(content, tuple | list) and len(content) == 2:
        content = {"features": content[0], "labels": content[1]}
    elif getattr(content, "ndim", 0) == 3:
        array = np.asarray(_to_array(content, location))
        labels = np.arange(len(array)).repeat(array.shape[1])
        content = {"features": array.reshape(len(labels), -1), "labels": labels}
    elif not isinstance(content, Mapping):
        received = getattr(content, "shape", type(content).__name__)
        raise UsageError(
            f"{location} has no labels: got {received}, expected 'features' [n, D] with 'labels' "
            "[n], or an array [classes, images, D]. For NAME_features.npy, save NAME_labels.npy."
        )
    elif not _has_named_arrays(content) and _is_keyed_by_class(content):
        rows = [row for vectors in content.values() for row in vectors]
        labels = np.repeat(list(content), [len(vectors) for vectors in content.values()])
        content = {"features": rows, "labels": labels}
    known = (*FIELDS, *ANNOTATIONS, "labels", "class_names", "image_ids")
    keys = {KEY_ALIASES.get(key, key): key for key in content}
    return {name: _to_array(content[keys[name]], location) for name in known if name in keys}


def _to_array(values: Any, location: str) -> NDArray | h5py.Dataset:
    if isinstance(values, h5py.Dataset):
        return values
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(values, list | tuple) and values and isinstance(values[0], torch.Tensor):
        values = [_to_array(value, location) for value in values]
    try:
        return np.asarray(None if isinstance(values, Mapping) else values)
    except ValueError:
        raise UsageError(f"The rows of an array in {location} differ in length.") from None


def _decode_strings(array: NDArray | h5py.Dataset) -> list[str]:
    values = np.ravel(array[()]).tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values]


def _encode_labels(
    labels: NDArray, class_names: list[str] | None, location: str
) -> tuple[Indices, list[str]]:
    """Labels in [0, classes), and the name of each."""
    is_text = labels.dtype.kind in "SUO"
    is_integral = labels.dtype.kind in "iuf" and (labels % 1 == 0).all()
    if labels.size != len(labels) or not (is_text or is_integral):
        raise UsageError(f"The labels in {location} must be whole numbers or text, one a row.")
    values = np.array(_decode_strings(labels)) if is_text else labels.ravel().astype(np.int64)
    present, encoded = np.unique(values, return_inverse=True)
    if is_text or class_names is None or not len(present):
        return encoded, [str(value) for value in present]
    if present[0] < 0 or present[-1] >= len(class_names):
        raise UsageError(f"The labels in {location} run outside its 'class_names'.")
    return encoded, [class_names[label] for label in present]
