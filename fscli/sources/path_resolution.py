"""Resolving the image paths that a label table or a JSON list names."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.sources.archives import ArchiveExtractor, find_archives
from fscli.sources.directory_scan import is_image, list_directory, normalize_name
from fscli.sources.listing import parse_split_name

ListedImage = tuple[str, str, str | None]
"""The path as written, the label and the split."""

_LABEL_STUDIO_PREFIX = re.compile(r"^/data/(upload/|local-files/\?d=)")


class PathResolver:
    """Finds files relative to `root`, by default the directory of the `index_file` listing them."""

    def __init__(self, index_file: Path, root: Path | None = None) -> None:
        self._index_file, root, stem = index_file, root or index_file.parent, index_file.stem
        # Kaggle keeps the images of labels.csv in train/, and those of test.csv in test_images/.
        stems = [stem] if parse_split_name(stem) else [stem, "train"]
        names = ["", "images", *(f"{s}{tail}" for s in stems for tail in ("", "_images", f"/{s}"))]
        names.append(parse_split_name(stem) or "base")
        self._directories = [str(root / name) for name in names if (root / name).is_dir()]
        self._name_indexes: dict[str, dict[str, list[str]]] = {}

    def resolve(self, written_path: str, label: str = "") -> str | None:
        path = written_path.replace("\\", "/")
        candidates = list(self._list_candidates(path, label))
        # `fscli predict` writes paths relative to the working directory.
        match = (
            next(filter(os.path.isfile, candidates), None)
            or next(filter(None, map(self._match_loosely, candidates)), None)
            or next(filter(os.path.isfile, [path]), None)
        )
        return match and os.path.abspath(match)  # noqa: PTH100 (it must not resolve links)

    def _list_candidates(self, path: str, label: str) -> Iterator[str]:
        if path.startswith("/") or (":" in path and PureWindowsPath(path).drive):
            yield path
            # A list from another machine: its last directories may be here, beside the list.
            parts = path.split("/")
            tails = ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
            if prefix := _LABEL_STUDIO_PREFIX.match(path):
                tail = unquote(path[prefix.end() :])
                tails += [tail, tail.partition("/")[2] or tail]
        else:
            tails = [path, f"{label}/{path}"]
        for tail in tails:
            for directory in self._directories:
                yield f"{directory}/{tail}"

    def _match_loosely(self, path: str) -> str | None:
        """The file whose path differs only in Unicode form, letter case or a missing extension."""
        directory, _, name = path.rpartition("/")
        if directory not in self._name_indexes:
            self._name_indexes[directory] = self._index_names(directory)
        matches = self._name_indexes[directory].get(_fold_name(name), [])
        if len(matches) > 1:
            raise UsageError(
                f"'{name}' in {self._index_file} matches several files: "
                f"{format_truncated_list(matches)}. Write its exact name, with the extension."
            )
        return matches[0] if matches else None

    def _index_names(self, directory: str) -> dict[str, list[str]]:
        exists = os.path.isdir(directory)  # noqa: PTH112 (it is False for an invalid name too)
        actual = directory if exists else directory and self._match_loosely(directory)
        index: dict[str, list[str]] = {}
        if actual and os.access(actual, os.R_OK) and Path(actual).is_dir():
            for entry in (entry for entries in list_directory(Path(actual)) for entry in entries):
                for name in [entry.name, entry.stem] if is_image(entry) else [entry.name]:
                    index.setdefault(_fold_name(name), []).append(str(entry))
        return index


def resolve_listed_images(
    index_file: Path, rows: Sequence[ListedImage], extractor: ArchiveExtractor | None
) -> list[SourceImage]:
    """The image of each row. One that is not found keeps its path, and is unreadable later."""
    if not rows:
        raise UsageError(f"{index_file} lists no images.")
    resolver = PathResolver(index_file)
    files = [resolver.resolve(path, label) for path, label, _ in rows]
    archives = [] if any(files) else find_archives(list_directory(index_file.parent)[1])
    if archives and extractor:
        resolver = PathResolver(index_file, extractor.extract(archives))
        files = [resolver.resolve(path, label) for path, label, _ in rows]
    if not any(files):
        raise UsageError(
            f"None of the images that {index_file} lists exist; the first is '{rows[0][0]}'.\n"
            "Paths must be absolute, or relative to that file's directory or to images/ in it."
        )
    return [
        SourceImage(
            normalize_name(label), file or os.path.normpath(index_file.parent / path), split
        )
        for file, (path, label, split) in zip(files, rows, strict=True)
    ]


def _fold_name(name: str) -> str:
    return normalize_name(name).casefold()
