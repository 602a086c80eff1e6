"""The mapping from a row of the store to its full-size source file.

File locations are no part of an artifact, which is immutable and is reused after the files have
moved. Each `prepare-data` therefore records them in the workspace's `sources/` directory.
"""

import functools
import json
import os
from pathlib import Path
from typing import Any

from PIL import Image

from fscli.errors import UsageError
from fscli.images.source_images import SourceImage, load_image, rotate_image
from fscli.store.artifacts import Artifact
from fscli.store.atomic_writes import write_atomically

SOURCES = "sources"


class Originals:
    def __init__(self, data: Artifact) -> None:
        self._data = data
        record_path = _get_record_path(data)
        self._rows = json.loads(record_path.read_bytes()) if record_path.is_file() else []

    @functools.cached_property
    def available(self) -> bool:
        """Whether every row came from a file that still exists."""
        files = (_get_workspace_root(self._data) / path for path, *_ in self._rows)
        return bool(self._rows) and all(file.is_file() for file in files)

    def open(self, row: int, min_side: int) -> Image.Image:
        """A row's image before resizing, with sides of at least `min_side` if the file has them."""
        if not self._rows:
            raise UsageError(f"{self._data} has no original image files in its workspace.")
        path, digest, box, quarter_turns = self._rows[row]
        image = SourceImage("", str(_get_workspace_root(self._data) / path), box=box, digest=digest)
        return rotate_image(load_image(image, min_side), quarter_turns)


def record_originals(data: Artifact, rows: list[SourceImage]) -> None:
    """Record the file of each row. Files in the workspace get paths relative to it."""
    if rows[0].content is not None:
        return
    prefix = f"{_get_workspace_root(data)}{os.sep}"
    records = [(r.path.removeprefix(prefix), r.digest, r.box, r.quarter_turns) for r in rows]
    _write_if_changed(_get_record_path(data), records)


def record_recipe_settings(data: Artifact, settings: dict[str, Any]) -> None:
    _write_if_changed(_get_record_path(data).with_suffix(".settings.json"), settings)


def get_recipe_settings(data: Artifact) -> dict[str, Any] | None:
    """The settings of the last call that gave `data`, with absolute paths. None if unrecorded."""
    path = _get_record_path(data).with_suffix(".settings.json")
    return json.loads(path.read_bytes()) if path.is_file() else None


def _write_if_changed(path: Path, value: object) -> None:
    content = json.dumps(value).encode()
    if not path.is_file() or path.read_bytes() != content:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content)


def _get_workspace_root(data: Artifact) -> Path:
    return data.path.parent.parent


def _get_record_path(data: Artifact) -> Path:
    return _get_workspace_root(data) / SOURCES / f"{data.manifest['id']}.json"
