"""Every artifact directory of a workspace, with the unfinished and the unreadable ones."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from fscli.errors import UsageError
from fscli.store.artifacts import DIRECTORY_GLOB, ID_DIGITS, KIND_DIRECTORIES, UNFINISHED, Artifact
from fscli.store.workspace import PENDING_INPUTS, Workspace


@dataclass(frozen=True)
class InventoryEntry:
    path: Path
    """Inside the workspace, with symbolic links unresolved."""
    kind: str
    """An artifact's kind, or `unfinished`."""
    artifact: Artifact | None = None
    """None if it is unfinished, or if its manifest is unreadable."""

    @property
    def lock_key(self) -> str:
        return self.path.name[-ID_DIGITS:]

    def count_bytes(self) -> int:
        files = (Path(root, name) for root, _, names in os.walk(self.path) for name in names)
        return sum(map(_get_file_size, files))

    def read_pending_inputs(self) -> list[str] | None:
        """The digests of an unfinished artifact's inputs. None if they are not recorded."""
        try:
            return json.loads((self.path / PENDING_INPUTS).read_bytes())
        except (FileNotFoundError, ValueError):
            return None


def scan_workspace(workspace: Workspace, *kinds: str) -> list[InventoryEntry]:
    """The entries of `kinds`, or all, in the order of the stages."""
    entries = []
    for kind in kinds or (*KIND_DIRECTORIES, UNFINISHED):
        if kind == UNFINISHED:
            entries += [InventoryEntry(path, kind) for path in workspace.unfinished()]
            continue
        for path in sorted(workspace.root.glob(f"{KIND_DIRECTORIES[kind]}/*/")):
            try:
                entries.append(InventoryEntry(path, kind, Artifact.open(path)))
            except UsageError:
                if path.match(DIRECTORY_GLOB):  # Else it is the user's own.
                    entries.append(InventoryEntry(path, kind))
    return entries


def is_locked(workspace: Workspace, key: str) -> bool:
    """Whether a job is computing the artifact with this lock key."""
    try:
        with workspace.make_lock(key).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _get_file_size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:  # A running job has replaced it.
        return 0
