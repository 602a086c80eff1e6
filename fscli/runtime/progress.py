"""Messages and progress. Both go to the `fscli` logger unless the caller installs a display."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Display = Callable[[str, int, int], AbstractContextManager[Advance]]

SECONDS_BETWEEN_LINES = 30

log = logging.getLogger("fscli")


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


@contextmanager
def plain_lines(task: str, total: int, done: int) -> Iterator[Advance]:
    """An occasional line with the time remaining, for logs."""
    start = shown = time.monotonic()
    position = done

    def advance(amount: int) -> None:
        nonlocal position, shown
        position += amount
        now = time.monotonic()
        if now - shown >= SECONDS_BETWEEN_LINES and done < position < total:
            shown = now
            left = (now - start) * (total - position) / (position - done)
            log.info(f"{task}: {position / total:.0%}, {format_duration(left)} left")

    yield advance


display: Display = plain_lines


def track_progress(task: str, total: int, done: int = 0) -> AbstractContextManager[Advance]:
    """Show progress through `total` units. The context gives a function to report each advance."""
    return display(task, total, done)
