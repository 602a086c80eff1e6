"""Executing tasks in dependency order. A failure skips only the tasks that depend on it."""

from collections.abc import Callable, Iterable
from multiprocessing.connection import wait
from typing import Self

from fscli.errors import FscliError, UsageError
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.launcher import get_launch
from fscli.runtime.progress import log
from fscli.stages.run.checks import check_episodes, find_data_task
from fscli.stages.run.execution import Outcome, RunConfig, execute_task, format_error
from fscli.stages.run.tasks import Task, list_with_ancestors
from fscli.stages.run.workers import Worker
from fscli.store.artifacts import Artifact
from fscli.store.inventory import is_locked

LOCK_POLL_SECONDS = 0.2


class Scheduler:
    """With one device, tasks run in this process. With more, each has a worker."""

    def __init__(
        self, config: RunConfig, devices: list[str], on_artifact: Callable[[Artifact], None]
    ) -> None:
        self.config, self.devices, self.on_artifact = config, devices, on_artifact
        self.outcomes: dict[Task, Outcome] = {}
        self.last_tasks: list[Task] = []
        self._workers: list[Worker] = []
        self._reported: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.stop()
        for worker in self._workers:
            worker.process.join()

    def prepare(self, last_tasks: list[Task]) -> None:
        """Prepare all data, here and with every core, and fail the episodes it cannot supply."""
        self.last_tasks += [task for task in last_tasks if task not in self.last_tasks]
        for task in self._list_pending(last_tasks):
            if task.stage == "prepare_data":
                self._execute_here(task)
        for task in self._list_pending(last_tasks):
            data = find_data_task(task) if task.stage == "eval_episodes" else None
            if data and self.outcomes[data].artifacts:
                try:
                    check_episodes(task, self.outcomes[data].artifacts[0])
                except UsageError as error:
                    self._record(task, Outcome(error=error))

    def execute(self, last_tasks: list[Task]) -> None:
        """Execute these tasks and those that they depend on."""
        self.prepare(last_tasks)
        pending = self._list_pending(last_tasks)
        if pending and len(self.devices) > 1 and (self._workers or len(last_tasks) > 1):
            self._execute_in_workers(pending, min(len(self.devices), len(last_tasks)))
            return
        for task in pending:
            if not self._skip_if_blocked(task):
                self._execute_here(task)

    def list_artifacts(self) -> list[Artifact]:
        """In the order of the variants, whichever finished first."""
        outcomes = (self.outcomes.get(t, Outcome()) for t in list_with_ancestors(self.last_tasks))
        return list({a.path: a for outcome in outcomes for a in outcome.artifacts}.values())

    def raise_failures(self) -> None:
        errors = {task: outcome.error for task, outcome in self.outcomes.items() if outcome.error}
        if not errors:
            return
        failed = [t for t in self.last_tasks if not self.outcomes.get(t, Outcome()).artifacts]
        if len(errors) == 1 and len(failed) == len(self.last_tasks):
            raise next(iter(errors.values()))
        lines = (f"\n  {t.name}: {format_error(e).splitlines()[-1]}" for t, e in errors.items())
        all_usage = all(isinstance(error, UsageError) for error in errors.values())
        raise (UsageError if all_usage else FscliError)(
            f"{len(failed)} of {len(self.last_tasks)} variants failed. Finished artifacts are "
            f"kept, and repeating the command reuses them.{''.join(lines)}"
        )

    def _list_pending(self, last_tasks: Iterable[Task]) -> list[Task]:
        needed = list_with_ancestors(task for task in last_tasks if task not in self.outcomes)
        return [task for task in needed if task not in self.outcomes]

    def _get_inputs(self, task: Task) -> dict[str, Artifact]:
        return {name: self.outcomes[parent].artifacts[0] for name, parent in task.parents.items()}

    def _skip_if_blocked(self, task: Task) -> bool:
        finished = (self.outcomes[p] for p in task.parents.values() if p in self.outcomes)
        if blocked := any(not outcome.artifacts for outcome in finished):
            self.outcomes[task] = Outcome()
        return blocked

    def _execute_here(self, task: Task) -> None:
        if task.label:
            log.info(f"[{task.name}]")
        outcome = execute_task(task, self._get_inputs(task), self.config, self.devices[0])
        if outcome.error and get_launch().world_size > 1:
            raise outcome.error  # The other ranks may still be inside the task.
        self._record(task, outcome)

    def _record(self, task: Task, outcome: Outcome) -> None:
        self.outcomes[task] = outcome
        if outcome.error and len(self.last_tasks) > len(set(task.labels)):
            log.warning(f"{task.name} failed: {format_error(outcome.error)}")
        for artifact in outcome.artifacts:
            if str(artifact) not in self._reported:
                self._reported.add(str(artifact))
                self.on_artifact(artifact)

    def _execute_in_workers(self, pending: list[Task], job_count: int) -> None:
        thread_count = max(1, count_usable_cores() // job_count)
        for device in self.devices[len(self._workers) : job_count]:
            self._workers.append(Worker(self.config, device, thread_count))
        lock_keys: dict[Task, str] = {}
        while pending or any(worker.task for worker in self._workers):
            pending = self._submit_ready(pending, lock_keys)
            busy = {worker.connection: worker for worker in self._workers if worker.task}
            for connection in wait(busy, LOCK_POLL_SECONDS if lock_keys or not busy else None):
                worker = busy[connection]  # type: ignore[index]
                if worker.task and (outcome := worker.receive()):
                    task, worker.task = worker.task, None
                    if outcome.lock_key:
                        lock_keys[task] = outcome.lock_key
                        pending.insert(0, task)
                    else:
                        self._record(task, outcome)

    def _submit_ready(self, pending: list[Task], lock_keys: dict[Task, str]) -> list[Task]:
        """Give each idle worker the first task that can start, and return the other tasks."""
        idle = [index for index, worker in enumerate(self._workers) if not worker.task]
        remaining: list[Task] = []
        for position, task in enumerate(pending):
            if not idle:
                return remaining + pending[position:]
            if self._skip_if_blocked(task):
                continue
            waits = any(parent not in self.outcomes for parent in task.parents.values())
            if waits or (task in lock_keys and is_locked(self.config.workspace, lock_keys[task])):
                remaining.append(task)
                continue
            lock_keys.pop(task, None)
            worker = self._workers[index := idle.pop(0)]
            if not worker.process.is_alive():
                worker.connection.close()
                self._workers[index] = Worker(self.config, worker.device, worker.thread_count)
            self._workers[index].submit(task, self._get_inputs(task))
        return remaining
