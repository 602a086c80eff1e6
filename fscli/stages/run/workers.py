"""The worker processes of `run --jobs`. Each has one device and a share of the cores.

They are started by loky: a fork would copy torch's threads and CUDA's state, and the standard
library's spawn would import the caller's script again. A pool would not do, since the death of one
of its processes fails the tasks of all.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe

import torch
from joblib.externals.loky.backend import get_context

from fscli.errors import FscliError, UsageError
from fscli.runtime.devices import Runtime
from fscli.runtime.launcher import get_launch
from fscli.runtime.progress import log
from fscli.settings import parse_list
from fscli.stages.run.execution import (
    Outcome,
    RunConfig,
    RunWorkspace,
    execute_task,
    make_picklable,
)
from fscli.stages.run.tasks import Task
from fscli.store.artifacts import Artifact

MAX_JOBS = 256
PARENT_POLL_SECONDS = 1


def assign_devices(device: str | list[str] | None, jobs: int | None) -> list[str]:
    """The device of each job. Jobs take the devices in turn; `auto` and `cuda` are all GPUs."""
    names = parse_list(device or "auto") or ["auto"]
    chosen = [Runtime.choose(name, "fp32") for name in names]
    jobs = len(names) if jobs is None else jobs
    if not len(names) <= jobs <= MAX_JOBS:
        raise UsageError(
            f"--jobs {jobs} with {len(names)} device(s): expected {len(names)} to {MAX_JOBS}."
        )
    if jobs > 1 and get_launch().world_size > 1:
        raise UsageError(f"--jobs {jobs} cannot be used under torchrun. Use one or the other.")
    if jobs > 1 and names in (["auto"], ["cuda"]) and chosen[0].cuda:
        names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [names[index % len(names)] for index in range(jobs)]


class Worker:
    def __init__(self, config: RunConfig, device: str, thread_count: int) -> None:
        self.device, self.thread_count = device, thread_count
        self.task: Task | None = None
        self.connection, remote = Pipe()
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(thread_count))
        self.process = get_context("loky").Process(
            target=_serve_tasks, args=(remote, config, device, os.getpid()), env=threads
        )
        self.process.start()
        remote.close()

    def submit(self, task: Task, artifacts: dict[str, Artifact]) -> None:
        self.task = task
        with suppress(ConnectionError):  # `receive` reports its death.
            self.connection.send((task, artifacts))

    def receive(self) -> Outcome | None:
        """Read one message: the outcome of its task, or a log record, which is passed on."""
        assert self.task is not None
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Outcome(
                error=FscliError(
                    f"Its process died with exit code {self.process.exitcode}. If memory ran out, "
                    "lower --jobs."
                )
            )
        if isinstance(message, Outcome):
            return message
        log.log(message[0], f"[{self.task.name}] {message[1]}")
        return None

    def stop(self) -> None:
        """A training step that is under way ends with a checkpoint. Join `process` afterwards."""
        self.process.terminate()
        self.connection.close()


class _PipeHandler(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(ConnectionError):
            self.connection.send((record.levelno, record.getMessage()))


def _serve_tasks(connection: Connection, config: RunConfig, device: str, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and sends SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    os.dup2(2, 1)  # What a plug-in prints must not mix with the paths on stdout.
    log.addHandler(_PipeHandler(connection))
    log.setLevel(logging.INFO)
    if config.worker_initializer:
        config.worker_initializer()
    assert isinstance(config.workspace, RunWorkspace)
    config.workspace.blocking = False
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            task, artifacts = connection.recv()
            outcome = execute_task(task, artifacts, config, device)
            if torch.cuda.is_initialized():
                torch.cuda.empty_cache()  # For the other jobs on this GPU.
            connection.send(replace(outcome, error=outcome.error and make_picklable(outcome.error)))


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(PARENT_POLL_SECONDS)
    os.kill(os.getpid(), signal.SIGTERM)
