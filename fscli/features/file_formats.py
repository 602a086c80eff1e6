"""Reading other tools' feature files into mappings of arrays, without running any of their code."""

import re
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fscli.errors import UsageError
from fscli.runtime.progress import log
from fscli.sources.unpickle import load_pickle
from fscli.store import hdf5
from fscli.store.artifacts import SPLITS

SPLIT_ALIASES = {"train": "base", "valid": "val", "validation": "val", "test": "novel"}
PICKLE_SUFFIXES = (".plk", ".pkl", ".pickle")
EASY_SUFFIXES = (".pt11", ".pt55")
TORCH_SUFFIXES = (".pt", ".pth", *EASY_SUFFIXES)
SUFFIXES = (".hdf5", ".h5", ".npy", ".npz", *PICKLE_SUFFIXES, *TORCH_SUFFIXES)
EASY_CLASS_COUNTS = {100: (64, 16, 20), 200: (100, 50, 50), 608: (351, 97, 160)}
"""Of miniImageNet and CIFAR-FS, CUB, and tieredImageNet. EASY's files do not store them."""


def find_split_name(path: Path) -> str | None:
    """The split that is a word of the file's name: `baseline_novel.hdf5` holds `novel`."""
    words = [re.sub("feat(ure)?s$", "", w) for w in re.findall("[a-z]+", path.stem.lower())]
    found = {w for w in words if w in SPLITS} or {
        SPLIT_ALIASES[w] for w in words if w in SPLIT_ALIASES
    }
    if len(found) > 1:
        raise UsageError(
            f"The name of {path} has several splits: {', '.join(sorted(found))}. Rename the file "
            "so that it has one."
        )
    return found.pop() if found else None


def list_feature_files(directory: Path) -> list[Path]:
    """The files that are named after a split, without the labels of `.npy` pairs."""
    files = (path for path in sorted(directory.glob("[!.]*")) if path.suffix.lower() in SUFFIXES)
    return [path for path in files if "labels" not in path.stem.lower() and find_split_name(path)]


def find_labels_file(path: Path) -> Path | None:
    """`novel_labels.npy` beside `novel_features.npy` or `novel.npy`."""
    stems = (re.sub("feat(ure)?s|embeddings", "labels", path.stem), f"{path.stem}_labels")
    candidates = (path.with_stem(stem) for stem in stems if path.suffix.lower() == ".npy")
    return next((file for file in candidates if file != path and file.is_file()), None)


def load_feature_file(path: Path, stack: ExitStack) -> Any:
    """The file's content, whose arrays stay readable until `stack` closes."""
    suffix = path.suffix.lower()
    if suffix in PICKLE_SUFFIXES:
        return load_pickle(path)
    if suffix in TORCH_SUFFIXES:
        return _split_easy_tensor(_load_torch(path), path)
    if suffix in (".npy", ".npz"):
        labels = find_labels_file(path)
        content = _load_numpy(path)
        return (content, _load_numpy(labels)) if labels else _split_easy_tensor(content, path)
    return _load_hdf5(path, stack)


def _load_torch(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # A damaged pickle can raise nearly anything.
        raise UsageError(
            f"Cannot read {path} without running code: it is damaged, or holds more than tensors, "
            "numbers, text, lists and dictionaries. Convert NumPy arrays to tensors, or use .npz."
        ) from None


def _load_numpy(path: Path) -> Any:
    try:
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise UsageError(
            f"Cannot read {path} without running code: it is damaged, or holds Python objects. "
            "Expected arrays of numbers or text, as from np.savez(FILE, features=..., labels=...)."
        ) from None


def _load_hdf5(path: Path, stack: ExitStack) -> Any:
    try:
        file = stack.enter_context(hdf5.open_for_reading(path))
    except OSError as error:
        raise UsageError(
            f"{path} is not a readable HDF5 file: {error}\n"
            f"Other feature files need one of the suffixes {', '.join(SUFFIXES[2:])}."
        ) from None
    if file.mode != "r":  # This process is writing it, and its hash must cover those writes.
        file.flush()
    if not {"all_feats", "all_labels", "count"} <= set(file):
        return file
    # CloserLook pads its arrays to whole batches with zeros of label 0.
    count = int(np.ravel(file["count"])[0])
    return {"features": file["all_feats"][:count], "labels": file["all_labels"][:count]}


def _split_easy_tensor(content: Any, path: Path) -> Any:
    """EASY stores the classes of all splits in one array [classes, images, D]."""
    if getattr(content, "ndim", 0) != 3 or find_split_name(path):
        return content
    counts, is_easy = EASY_CLASS_COUNTS.get(len(content)), path.suffix.lower() in EASY_SUFFIXES
    if not counts and not is_easy:
        return content
    if not counts or not is_easy:
        raise UsageError(
            f"{path} holds {len(content)} classes, and does not say which of them are novel. Save "
            "each split in a file named after it, such as novel.pt. EASY's files of 100, 200 or "
            "608 classes are split by their benchmark if they keep the suffix .pt11 or .pt55."
        )
    log.info(f"Reading {path.name} as EASY's base, val and novel classes: {counts}.")
    return dict(zip(SPLITS, content.split(counts), strict=True))
