"""Side-by-side timing, shared by every benchmark."""

import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One line of `make bench`. Times are seconds for one `unit`."""

    name: str
    unit: str
    ours: float
    usual: float | None = None
    target: float | None = None


def side_by_side(*contenders, rounds=3):
    """Median seconds per unit of each contender, a function that returns the units it did.

    They take turns, after one round to warm up, so that all meet the same machine.
    """
    times = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for record, contender in zip(times, contenders, strict=True):
            start = time.perf_counter()
            units = contender()
            record.append((time.perf_counter() - start) / units)
    return [statistics.median(record[1:]) for record in times]
