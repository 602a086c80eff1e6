"""Executing one task, in the main process or in a worker, and the outcome of that."""

import importlib
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from fscli.config.plugins import Plugins, load_plugins
from fscli.errors import FscliError, UsageError
from fscli.stages.run.checks import check_settings
from fscli.stages.run.tasks import Task, list_with_ancestors
from fscli.store.artifacts import ID_DIGITS, Artifact, PathLike
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace, Writer


class ArtifactLockedError(Exception):
    """Another process is computing an artifact that the task needs. It holds the lock's key."""


class RunWorkspace(Workspace):
    """Under `force`, the processes of one run together recompute each artifact once."""

    def __init__(self, root: PathLike | None, force: bool) -> None:
        super().__init__(root)
        self.stale_paths: set[Path] = {a.path for a in self.artifacts()} if force else set()
        self.blocking = True
        """If false, `get_or_create` raises `ArtifactLockedError` instead of waiting."""
        self._held_locks: dict[str, BaseFileLock] = {}

    def make_lock(self, key: str) -> BaseFileLock:
        """A lock is reentrant only through the same instance."""
        return self._held_locks.get(key) or super().make_lock(key)

    def get_or_create(self, plan: Plan, write: Writer) -> Artifact:
        key, artifact = plan.id[:ID_DIGITS], self.find(plan)
        self.force = bool(artifact and artifact.path in self.stale_paths)
        if self.blocking or (artifact and not self.force):
            return super().get_or_create(plan, write)
        lock = self.make_lock(key)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise ArtifactLockedError(key) from None
        self._held_locks[key] = lock
        try:
            # Another worker may have finished it since the first lookup.
            self.force = bool((found := self.find(plan)) and found.path in self.stale_paths)
            return super().get_or_create(plan, write)
        finally:
            self._held_locks.pop(key).release()


@dataclass(frozen=True)
class RunConfig:
    """What all the tasks of a run share."""

    workspace: Workspace
    plugins: Plugins
    tensorboard: bool = False
    worker_initializer: Callable[[], None] | None = None


@dataclass(frozen=True)
class Outcome:
    """With neither artifacts, an error nor a lock, the task was skipped."""

    artifacts: list[Artifact] = field(default_factory=list)
    error: Exception | None = None
    lock_key: str = ""
    """Of the artifact that must be finished before the task is tried again."""


def execute_task(
    task: Task, artifacts: dict[str, Artifact], config: RunConfig, device: str
) -> Outcome:
    """`artifacts` are those of its `parents`."""
    arguments: dict[str, Any] = task.overrides | task.inputs | artifacts
    if task.stage != "prepare_data":
        arguments["device"] = device
    if task.stage == "pretrain":
        arguments["tensorboard"] = config.tensorboard
    stage = getattr(importlib.import_module(f"fscli.stages.{task.stage}"), task.stage)
    try:
        # Its inputs may need plug-ins that earlier tasks named, in another process.
        load_plugins(config.plugins)
        for ancestor in list_with_ancestors(task.parents.values()):
            check_settings(ancestor)
        output = stage(recipe=task.recipe, workdir=config.workspace, **arguments)
        return Outcome(output if isinstance(output, list) else [output])
    except ArtifactLockedError as error:
        return Outcome(lock_key=str(error))
    except Exception as error:
        return Outcome(error=error)


def format_error(error: Exception) -> str:
    """An unexpected error, such as one in a plug-in, keeps its traceback."""
    if isinstance(error, FscliError | OSError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip()


def make_picklable(error: Exception) -> FscliError:
    return (UsageError if isinstance(error, UsageError) else FscliError)(format_error(error))
