"""Writing the files of a data artifact."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from fscli.images.near_duplicates import group_duplicates
from fscli.images.pack import Packer, publish_pixels
from fscli.images.source_images import SourceImage
from fscli.images.store import HASHES, INDEX, PIXELS, write_index
from fscli.sources.row_selection import compute_source_id
from fscli.sources.summary import NOTES, count_rows, list_duplicates, make_unreadable_error
from fscli.store import hdf5
from fscli.store.artifacts import Artifact
from fscli.store.workspace import PendingArtifact


def write_payload(
    pending: PendingArtifact,
    packer: Packer,
    images: list[SourceImage],
    summary: dict[str, Any],
    unused_classes: list[str],
    skip_unreadable: bool,
) -> dict[str, Any]:
    """Decode `images`, which are in store order. Return `summary` with the counts added."""
    skipped = packer.write_pixels(images, summary["size"], pending.scratch)
    rows = select_readable(images, skipped, skip_unreadable)
    hashes = packer.hash_stored_rows(pending.scratch / PIXELS, len(rows))
    with (pending.payload / HASHES).open("wb") as file:
        # `np.save` reports a full disk without its errno.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(hashes))
        file.write(hashes.view(np.uint8).data)
    duplicates = list_duplicates(rows, group_duplicates(hashes).tolist())
    _write_split_indexes(pending.payload / INDEX, rows)
    notes = {
        "duplicates": [[row.id for row in group] for group in duplicates],
        "skipped": skipped,
        "unused_classes": unused_classes,
    }
    text = json.dumps(notes, indent=1, ensure_ascii=False)
    (pending.payload / NOTES).write_text(text + "\n", encoding="utf-8")
    publish_pixels(pending.scratch, pending.payload)
    return {
        **summary,
        "benchmark": None if skipped else summary["benchmark"],
        "source_id": compute_source_id(rows),
        **count_rows(rows, duplicates),
        "skipped": len(skipped),
        "unused_classes": len(unused_classes),
    }


def read_notes(data: Artifact) -> dict[str, Any]:
    return json.loads(data.file(NOTES).read_bytes())


def select_readable(
    images: list[SourceImage], causes: dict[str, str], skip_unreadable: bool
) -> list[SourceImage]:
    """The images whose ids are not in `causes`. Any other is an error, unless it may be skipped."""
    rows = [image for image in images if image.id not in causes]
    if causes and not (skip_unreadable and rows):
        raise make_unreadable_error(images, causes)
    return rows


def _write_split_indexes(path: Path, rows: list[SourceImage]) -> None:
    with hdf5.open_for_writing(path) as file:
        for split, members in itertools.groupby(rows, lambda row: row.split):
            names, image_ids = zip(*((row.label, row.id) for row in members), strict=True)
            class_indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
            labels = np.array([class_indices[name] for name in names], np.int64)
            write_index(file.create_group(split), labels, list(class_indices), image_ids)
