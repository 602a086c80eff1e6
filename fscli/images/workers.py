"""A process pool for decoding, which threads cannot speed up when the images are small.

It is joblib's loky executor. A `multiprocessing` fork would copy torch's threads and the
workspace's lock, and a spawn would import the caller's script again.
"""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Self, TypeVar

from PIL import Image

from fscli.errors import FscliError

Task = TypeVar("Task")
Result = TypeVar("Result")

PARENT_POLL_SECONDS = 0.2


class WorkerPool:
    """`worker_count` processes, started on first use. A count of 1 uses the calling process."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._executor: Executor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Results in order. Unlike `Executor.map`, it bounds the pending tasks, and so memory."""
        if self._worker_count == 1:
            yield from map(function, tasks)
            return
        executor = self._executor = self._executor or _create_executor(self._worker_count)
        pending: deque[Future[Result]] = deque()
        try:
            for task in tasks:
                pending.append(executor.submit(function, task))
                if len(pending) > 2 * self._worker_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenExecutor:
            raise FscliError(
                "A process that decodes images was terminated, perhaps for lack of memory. Repeat "
                "the command to resume; OMP_NUM_THREADS=1 decodes one image at a time."
            ) from None


def _create_executor(worker_count: int) -> Executor:
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        worker_count,
        initializer=_initialize_worker,
        initargs=(os.getpid(), Image.MAX_IMAGE_PIXELS),
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def _initialize_worker(parent_pid: int, max_image_pixels: int | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    warnings.simplefilter("ignore")
    Image.MAX_IMAGE_PIXELS = max_image_pixels
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    """loky's workers would otherwise outlive a parent that received SIGKILL."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
