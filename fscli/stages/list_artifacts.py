"""`list`: the artifacts of a workspace, with their sizes and the settings that tell them apart."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fscli.errors import make_unknown_name_error
from fscli.settings import Values
from fscli.store.artifacts import (
    KIND_DIRECTORIES,
    PRODUCING_COMMANDS,
    UNFINISHED,
    Artifact,
    PathLike,
    compute_fingerprint,
)
from fscli.store.inventory import InventoryEntry, is_locked, scan_workspace
from fscli.store.provenance import StageRecord
from fscli.store.workspace import Workspace

HASH_DIGITS = 6
Status = Literal["finished", "superseded", "unreadable", "running", "interrupted"]


@dataclass(frozen=True)
class ListedArtifact:
    path: Path
    kind: str
    status: Status
    size: int
    """In bytes."""
    distinguishing_settings: Values
    """Those of its lineage that vary among the artifacts of its kind and label."""
    artifact: Artifact | None
    """None if it is unfinished or unreadable."""


def list_artifacts(*kinds: str, workdir: PathLike | None = None) -> list[ListedArtifact]:
    """Of the `kinds`, among which may be `unfinished`, or of all."""
    for kind in set(kinds) - {*KIND_DIRECTORIES, UNFINISHED}:
        raise make_unknown_name_error("kind", kind, [*KIND_DIRECTORIES, UNFINISHED])
    workspace = Workspace.open(workdir)
    entries = scan_workspace(workspace, *kinds)
    artifacts = [entry.artifact for entry in entries if entry.artifact]
    differences = _find_differences(artifacts)
    attempts = {a.manifest["id"]: a.attempt for a in sorted(artifacts, key=lambda a: a.attempt)}

    def get_status(entry: InventoryEntry) -> Status:
        if entry.kind == UNFINISHED:
            return "running" if is_locked(workspace, entry.lock_key) else "interrupted"
        if entry.artifact is None:
            return "unreadable"
        is_latest = entry.artifact.attempt == attempts[entry.artifact.manifest["id"]]
        return "finished" if is_latest else "superseded"

    return [
        ListedArtifact(
            entry.path,
            entry.kind,
            get_status(entry),
            entry.count_bytes(),
            differences[entry.artifact.path] if entry.artifact else {},
            entry.artifact,
        )
        for entry in entries
    ]


def _find_differences(artifacts: list[Artifact]) -> dict[Path, Values]:
    groups = defaultdict(list)
    for artifact in artifacts:
        groups[artifact.kind, artifact.label].append(artifact)
    differences: dict[Path, Values] = {artifact.path: {} for artifact in artifacts}
    for group in (group for group in groups.values() if len(group) > 1):
        rows = [_flatten_lineage(artifact) for artifact in group]
        names = dict.fromkeys(name for row in rows for name in row)
        varied = [name for name in names if any(row.get(name) != rows[0].get(name) for row in rows)]
        for artifact, row in zip(group, rows, strict=True):
            differences[artifact.path] = {name: row[name] for name in varied if name in row}
    return differences


def _flatten_lineage(artifact: Artifact) -> Values:
    """The artifact's own settings have bare names, and earlier stages' have a prefix."""
    values: Values = {}
    own_prefix = f"{PRODUCING_COMMANDS[artifact.kind]}."
    for stage, record in _iterate_records(artifact):
        settings = {k: v for k, v in record.settings.items() if k not in record.neutral_settings}
        if record.code:
            settings["code"] = compute_fingerprint(record.code)[:HASH_DIGITS]
        if stage in ("prepare-data", "frozen"):
            settings["content"] = record.content[:HASH_DIGITS]
        values |= {f"{stage}.{k}".removeprefix(own_prefix): v for k, v in settings.items()}
    return values


def _iterate_records(artifact: Artifact) -> Iterator[tuple[str, StageRecord]]:
    provenance = artifact.provenance
    models = provenance.model.list_lineage() if provenance.model else []
    data = provenance.data or (models[0].data if models else None)
    named: dict[str, StageRecord | None] = {"prepare-data": data}
    for depth, model in enumerate(models):
        named["frozen" if model.method == "frozen" else "init." * depth + "pretrain"] = model
    named |= {"extract-features": provenance.extraction, "augment": provenance.augmentation}
    named["fit" if artifact.kind == "predictor" else "eval-episodes"] = provenance.evaluation
    return ((stage, record) for stage, record in named.items() if record)
