"""The contents of prepared data, as figures for the manifest and as messages for the user."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fscli.errors import UsageError, format_truncated_list
from fscli.images.source_images import SourceImage
from fscli.runtime.progress import log
from fscli.store.artifacts import SPLITS, Artifact

NOTES = "notes.json"
DEFAULT_QUERIES = 15


def list_duplicates(rows: list[SourceImage], groups: Sequence[int]) -> list[list[SourceImage]]:
    """The rows of each duplicate group. Rotations would repeat a group, so they are left out."""
    members: dict[int, list[SourceImage]] = {}
    for row, group in zip(rows, groups, strict=True):
        if group >= 0 and row.quarter_turns == 0:
            members.setdefault(group, []).append(row)
    return [images for images in members.values() if len(images) > 1]


def count_rows(rows: list[SourceImage], duplicates: list[list[SourceImage]]) -> dict[str, Any]:
    class_sizes: dict[str, list[int]] = {split: [] for split in SPLITS}
    for (split, _), size in Counter((row.split or "", row.label) for row in rows).items():
        class_sizes[split].append(size)
    class_sizes = {split: sizes for split, sizes in class_sizes.items() if sizes}
    return {
        "images": len(rows),
        "classes": {split: len(sizes) for split, sizes in class_sizes.items()},
        "images_per_class": {s: [min(sizes), max(sizes)] for s, sizes in class_sizes.items()},
        "duplicates": sum(len(group) - 1 for group in duplicates),
        "duplicates_across_splits": sum(len({r.split for r in group}) > 1 for group in duplicates),
    }


def make_unreadable_error(images: list[SourceImage], causes: dict[str, str]) -> UsageError:
    message = f"Cannot read these images {_format_causes(images, causes)}"
    if len(causes) < len(images):
        message += "\nRepair or remove them, or add --skip-unreadable to continue without them."
    return UsageError(message)


def log_summary(data: Artifact, images: list[SourceImage], notes: dict[str, Any]) -> None:
    summary = data.summary
    log.info(
        f"{summary['name']}: {summary['images']:,} images at {summary['size']} px "
        f"(layout: {summary['layout']}; split: {summary['split']})"
    )
    for split, class_count in summary["classes"].items():
        min_size, max_size = summary["images_per_class"][split]
        sizes = f"{min_size}" if min_size == max_size else f"{min_size} to {max_size}"
        episodes = _format_largest_episode(class_count, min_size)
        log.info(f"  {split}: {class_count} classes of {sizes} images; {episodes}")
    if unused := notes["unused_classes"]:
        log.warning(
            f"Classes that the split leaves out ({len(unused)}): {format_truncated_list(unused)}"
        )
    if notes["skipped"]:
        log.warning(f"Skipped these unreadable images {_format_causes(images, notes['skipped'])}")
    if notes["duplicates"]:
        groups = "".join(f"\n  {format_truncated_list(group)}" for group in notes["duplicates"][:5])
        log.warning(
            "Duplicate images (exact, re-encoded or resized), all kept: "
            f"{summary['duplicates']:,}, with {summary['duplicates_across_splits']:,} across "
            f"splits. {data.path / NOTES} lists every group, starting with:{groups}"
        )


def _format_largest_episode(class_count: int, min_size: int) -> str:
    if class_count < 2 or min_size < 2:
        return "too few for an episode over all of them"
    queries = DEFAULT_QUERIES if min_size > DEFAULT_QUERIES else 1
    unit = "queries" if queries > 1 else "query"
    return f"up to {class_count}-way {min_size - queries}-shot with {queries} {unit}"


def _format_causes(images: list[SourceImage], causes: dict[str, str]) -> str:
    files = {image.path: causes[image.id] for image in images if image.id in causes}
    return f"({len(files):,}):" + "".join(f"\n  {path}: {cause}" for path, cause in files.items())
