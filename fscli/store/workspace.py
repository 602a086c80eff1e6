"""The workspace: where artifacts are made once, found again, and shared between jobs."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from fscli.errors import UsageError
from fscli.runtime.progress import log
from fscli.store.artifacts import (
    DIRECTORY_GLOB,
    ID_DIGITS,
    KIND_DIRECTORIES,
    MANIFEST,
    PRODUCING_COMMANDS,
    UNFINISHED,
    Artifact,
    PathLike,
    compute_fingerprint,
)
from fscli.store.atomic_writes import flush_to_disk
from fscli.store.locks import make_lock
from fscli.store.plan import Plan

PENDING_INPUTS = "inputs.json"
"""The digests of a pending artifact's inputs, which `remove` must leave alone."""


@dataclass(frozen=True)
class PendingArtifact:
    """An unfinished artifact. `payload` starts empty; `scratch` outlives a kill, for resuming."""

    payload: Path
    scratch: Path


Writer = Callable[[PendingArtifact], dict[str, Any]]
"""Fills the payload of a pending artifact, and returns the artifact's summary."""


class Workspace:
    dry_run = False
    """Whether stages must leave the disk as it is."""

    def __init__(self, root: PathLike | None = None, force: bool = False) -> None:
        """With `force`, each artifact is computed once more, beside any that exists."""
        self.root = Path(root or os.environ.get("FSCLI_WORKDIR") or "runs").expanduser().resolve()
        if self.root.is_file():
            raise UsageError(f"The workspace {self.root} is a file. Give --workdir a directory.")
        self.force = force
        self._written_ids: set[str] = set()

    @classmethod
    def open(cls, workdir: PathLike | None, force: bool = False) -> "Workspace":
        """`workdir` may be a workspace, which the stages of one `run` share."""
        return workdir if isinstance(workdir, Workspace) else cls(workdir, force)

    def __fspath__(self) -> str:
        return str(self.root)

    def artifacts(self, *kinds: str, superseded: bool = False) -> list[Artifact]:
        """The finished artifacts of `kinds`, or of all. `superseded` adds earlier attempts."""
        patterns = (f"{KIND_DIRECTORIES[k]}/*/{MANIFEST}" for k in kinds or KIND_DIRECTORIES)
        found = [Artifact.open(m.parent) for p in patterns for m in sorted(self.root.glob(p))]
        latest = {a.manifest["id"]: a for a in sorted(found, key=lambda a: a.attempt)}
        return [a for a in found if superseded or latest[a.manifest["id"]] is a]

    def resolve_input(self, source: PathLike | None, *kinds: str) -> Artifact:
        """The artifact at `source` or, without one, the workspace's only candidate."""
        if source is not None:
            return Artifact.open(source, *kinds)
        found = self.artifacts(*kinds)
        # An artifact stands in for the one that it came from.
        sources = {record["digest"] for a in found for record in a.manifest["inputs"].values()}
        found = [artifact for artifact in found if artifact.digest not in sources]
        if not found:
            raise UsageError(
                f"The workspace {self.root} has no {kinds[0]} artifact. Run "
                f"`fscli {PRODUCING_COMMANDS[kinds[0]]}` first, or give a path."
            )
        if len(found) > 1:
            listing = "".join(f"\n  {artifact.path}" for artifact in found)
            raise UsageError(f"The workspace has several candidates. Name one:{listing}")
        log.info(f"Using {found[0].path}")
        return found[0]

    def find(self, plan: Plan) -> Artifact | None:
        """The latest finished artifact of `plan`, unverified."""
        paths = (self.root / KIND_DIRECTORIES[plan.kind]).glob(f"*-{plan.id[:ID_DIGITS]}")
        found = (a for a in map(Artifact.open, paths) if a.manifest["id"] == plan.id)
        return max(found, key=lambda artifact: artifact.attempt, default=None)

    def get_or_create(self, plan: Plan, write: Writer) -> Artifact:
        """The plan's artifact: reused if finished, else written while other jobs wait for it."""
        artifact = self.find(plan)
        forced = self.force and plan.id not in self._written_ids
        attempt = artifact.attempt + 1 if artifact and forced else 1
        if artifact is None or forced:
            with self._hold_lock(plan.id[:ID_DIGITS]):
                artifact = self.find(plan)
                if artifact is None or artifact.attempt < attempt:
                    artifact = self._write(plan, write, attempt)
                    self._written_ids.add(plan.id)
                    return artifact
        artifact.verify()
        log.info(f"Reusing {artifact.path.name}")
        # A job may have been killed between finishing the artifact and deleting this.
        shutil.rmtree(self.root / UNFINISHED / artifact.path.name, ignore_errors=True)
        return artifact

    def unfinished(self) -> list[Path]:
        return sorted(self.root.glob(f"{UNFINISHED}/{DIRECTORY_GLOB}"))

    def clear_unfinished(self) -> Iterator[Path]:
        """Delete the pending artifacts that no running job holds, and give each one's path."""
        for directory in self.unfinished():
            try:
                lock = self.make_lock(directory.name[-ID_DIGITS:])
                # A job that has just finished may be deleting its own directory.
                with lock.acquire(blocking=False), suppress(FileNotFoundError):
                    shutil.rmtree(directory)
                    yield directory
            except Timeout:
                log.info(f"Keeping {directory}: a job is working on it.")

    def make_lock(self, key: str) -> BaseFileLock:
        return make_lock(self.root / "locks", key)

    @contextmanager
    def _hold_lock(self, key: str) -> Iterator[None]:
        lock = self.make_lock(key)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            log.info("Waiting for another job that is making the same artifact.")
            lock.acquire(poll_interval=0.2)
        try:
            yield
        finally:
            lock.release()

    def _write(self, plan: Plan, write: Writer, attempt: int) -> Artifact:
        name = plan.get_directory_name(attempt)
        directory = self.root / UNFINISHED / name
        destination = self.root / KIND_DIRECTORIES[plan.kind] / name
        pending = PendingArtifact(directory / "payload", directory / "scratch")
        shutil.rmtree(pending.payload, ignore_errors=True)
        pending.payload.mkdir(parents=True)
        pending.scratch.mkdir(exist_ok=True)
        start = time.monotonic()
        try:
            digests = [artifact.digest for artifact in plan.inputs.values()]
            (directory / PENDING_INPUTS).write_text(json.dumps(digests))
            summary = write(pending)
            seconds = round(time.monotonic() - start, 2)
            manifest = plan.build_manifest(
                pending.payload, destination, summary, seconds=seconds, attempt=attempt
            )
            _write_manifest(manifest, pending.payload)
            destination.parent.mkdir(exist_ok=True)
            pending.payload.rename(destination)
        except BaseException:
            resumable = any(pending.scratch.glob("*"))
            shutil.rmtree(pending.payload if resumable else directory, ignore_errors=True)
            raise
        shutil.rmtree(directory, ignore_errors=True)
        return Artifact(destination, manifest, set(manifest["files"]))


def _write_manifest(manifest: dict[str, Any], payload: Path) -> None:
    """Add the manifest to a payload, and flush all of it to the disk."""
    text = json.dumps(manifest | {"checksum": compute_fingerprint(manifest)}, indent=1)
    (payload / MANIFEST).write_text(text + "\n", encoding="utf-8")
    for path in payload.iterdir():
        flush_to_disk(path)
