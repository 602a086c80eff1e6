"""Whether `torchrun` started this process, read without importing torch."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    rank: int = 0
    local_rank: int = 0
    world_size: int = 1


def get_launch() -> Launch:
    """Schedulers also set RANK, for jobs that are independent, so MASTER_ADDR must be set too."""
    if not {"MASTER_ADDR", "RANK"} <= os.environ.keys():
        return Launch()
    variables = (("RANK", 0), ("LOCAL_RANK", 0), ("WORLD_SIZE", 1))
    return Launch(*(int(os.environ.get(name, default)) for name, default in variables))
