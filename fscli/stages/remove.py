"""`remove`: deleting artifacts together with those that were made from them."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import Timeout

from fscli.errors import FscliError, UsageError
from fscli.store.artifacts import UNFINISHED, PathLike
from fscli.store.inventory import InventoryEntry, is_locked, scan_workspace
from fscli.store.workspace import Workspace


def remove(
    paths: PathLike | Sequence[PathLike],
    *,
    dry_run: bool = False,
    workdir: PathLike | None = None,
    confirm: Callable[[list[InventoryEntry]], bool] = lambda entries: True,
) -> list[Path]:
    """Delete artifacts of the workspace and their dependents, and return the paths of them all.

    `confirm` gets them first, and nothing is deleted unless it returns true.
    """
    workspace = Workspace.open(workdir)
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    targets = [Path(path).expanduser().resolve() for path in given]
    entries = _select_entries(workspace, targets)
    if not confirm(entries):
        return []
    if not dry_run:
        # A prompt can wait for hours, while jobs start and finish.
        if [e.path for e in _select_entries(workspace, targets)] != [e.path for e in entries]:
            raise FscliError("The dependents have changed, so nothing was deleted. Try again.")
        for entry in reversed(entries):  # If it is interrupted, no artifact lacks its input.
            _delete_entry(workspace, entry)
    return [entry.path for entry in entries]


def _select_entries(workspace: Workspace, targets: list[Path]) -> list[InventoryEntry]:
    """The targets and their dependents, each after its inputs."""
    inventory = scan_workspace(workspace)
    by_path = {entry.path.resolve(): entry for entry in inventory}
    for target in (target for target in targets if target not in by_path):
        raise UsageError(
            f"{target} is not an artifact of the workspace {workspace.root}. Expected a path from "
            "`fscli list`, or the --workdir that holds it."
            if target.exists()
            else f"{target} does not exist."
        )
    selected = _add_dependents([by_path[target] for target in targets], inventory)
    selected += _select_unfinished(workspace, selected, inventory)
    for entry in selected:
        if (resolved := entry.path.resolve()) != entry.path:
            raise UsageError(
                f"{entry.path} leads through a symbolic link to {resolved}. `remove` deletes only "
                "the workspace's own directories, so nothing was deleted."
            )
    return selected


def _add_dependents(
    targets: list[InventoryEntry], inventory: list[InventoryEntry]
) -> list[InventoryEntry]:
    children = defaultdict(list)
    for entry in inventory:
        for record in entry.artifact.manifest["inputs"].values() if entry.artifact else ():
            children[record["kind"], Path(record["path"]).name].append((record["digest"], entry))
    visited: dict[Path, InventoryEntry] = {}

    def visit(parent: InventoryEntry) -> None:
        digest = parent.artifact and parent.artifact.digest
        for expected, child in reversed(children.pop((parent.kind, parent.path.name), [])):
            if digest in (None, expected):
                visit(child)
        visited.setdefault(parent.path, parent)

    for target in reversed(targets):
        visit(target)
    return list(reversed(visited.values()))


def _select_unfinished(
    workspace: Workspace, selected: list[InventoryEntry], inventory: list[InventoryEntry]
) -> list[InventoryEntry]:
    """The interrupted work on the selected artifacts. Work that is under way is an error."""
    digests = {entry.artifact.digest for entry in selected if entry.artifact}
    keys, paths = {entry.lock_key for entry in selected}, {entry.path for entry in selected}
    dependents = []
    for entry in (entry for entry in inventory if entry.kind == UNFINISHED):
        inputs = entry.read_pending_inputs()
        depends = bool(digests.intersection(inputs or ()))
        may_conflict = depends or entry.lock_key in keys or (inputs is None and bool(digests))
        if may_conflict and is_locked(workspace, entry.lock_key):
            raise UsageError(
                f"A running job is making {entry.path.name}, and needs what would be deleted. "
                "Nothing was deleted. Wait for that job, or stop it."
            )
        if depends and entry.path not in paths:
            dependents.append(entry)
    return dependents


def _delete_entry(workspace: Workspace, entry: InventoryEntry) -> None:
    """It is moved away first, so that no job finds half of an artifact."""
    trash = workspace.root / UNFINISHED / f"removed-{os.urandom(4).hex()}-{entry.lock_key}"
    trash.parent.mkdir(exist_ok=True)
    try:
        with workspace.make_lock(entry.lock_key).acquire(blocking=False):
            entry.path.rename(trash)
            shutil.rmtree(trash)
    except Timeout:
        raise FscliError(
            f"A job has started on {entry.path}. It and its inputs are kept."
        ) from None
