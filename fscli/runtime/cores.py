"""How many CPU cores this process may use, and whether it gets them."""

import os
import time

from fscli.runtime.progress import log

WATCHED_SECONDS = 15
MIN_CPU_SHARE = 0.7
"""Two jobs that each expect all the cores get half."""


def count_usable_cores() -> int:
    """The least of the affinity mask, the container's quota and the scheduler's grant."""
    import joblib  # It imports NumPy, which `--help` does without.

    grants = (os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"))
    return max(1, min([joblib.cpu_count(), *(int(grant) for grant in grants if grant.isdecimal())]))


class CoreWatch:
    """Warns once if busy threads get too little CPU time.

    They wait for each other by spinning, so sharing their cores costs far more than its share.
    """

    def __init__(self, threads: int) -> None:
        self.threads, self.watching = threads, threads > 1
        self._restart()

    def _restart(self) -> None:
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def check(self) -> None:
        seconds = time.monotonic() - self._wall
        if not self.watching or seconds < WATCHED_SECONDS:
            return
        cores = (time.process_time() - self._cpu) / seconds
        if cores < MIN_CPU_SHARE * self.threads:
            self.watching = False
            log.warning(
                f"The {self.threads} threads of this job get only {cores:.1f} cores' worth of CPU "
                "time. Jobs on the same cores can slow each other many times over: start each "
                f"with OMP_NUM_THREADS={max(1, round(cores))}, or another share of the cores."
            )
        self._restart()
