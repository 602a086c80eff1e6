"""Messages and progress on stderr: bars on a terminal, plain lines in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fscli.runtime import progress
from fscli.runtime.launcher import get_launch
from fscli.runtime.text_output import escape_control_characters

if TYPE_CHECKING:
    from rich.progress import Progress


def is_main_process() -> bool:
    """Under torchrun, only the first rank prints."""
    return get_launch().rank == 0


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        lines = (escape_control_characters(line) for line in record.getMessage().split("\n"))
        # Looked up each time, since Rich replaces it while a bar is shown.
        print(prefix + "\n".join(lines), file=sys.stderr, flush=True)


class _ProgressBars:
    """One live display, shared by tasks that run inside one another."""

    def __init__(self) -> None:
        self.live: Progress | None = None

    @contextmanager
    def __call__(self, task: str, total: int, done: int) -> Iterator[progress.Advance]:
        from rich import progress as rich
        from rich.console import Console

        live = self.live = self.live or rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.TaskProgressColumn(),
            rich.TimeRemainingColumn(),
            console=Console(stderr=True, soft_wrap=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        task_id = live.add_task(task, total=total, completed=done)
        live.start()
        try:
            yield lambda amount: live.advance(task_id, amount)
        finally:
            live.remove_task(task_id)
            if not live.tasks:
                live.stop()


@contextmanager
def install_display() -> Iterator[None]:
    handler, display = _StderrHandler(), progress.display
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    if is_main_process() and sys.stderr.isatty():
        progress.display = _ProgressBars()
    try:
        yield
    finally:
        progress.log.removeHandler(handler)
        progress.display = display
