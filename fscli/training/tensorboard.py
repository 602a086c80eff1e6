"""Training curves for TensorBoard, which is an optional extra."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fscli.errors import UsageError
from fscli.runtime import ranks
from fscli.runtime.progress import log

EpochLogger = Callable[[dict[str, float]], None]
"""Takes a line of the history."""


def check_tensorboard() -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise UsageError("--tensorboard needs the tensorboard package: pip install tensorboard")


@contextmanager
def open_epoch_logger(directory: Path | None, first_epoch: int) -> Iterator[EpochLogger]:
    """A resumed run starts at `first_epoch`, and replaces any later points."""
    if directory is None or ranks.get_rank() > 0:
        yield lambda line: None
        return
    from torch.utils.tensorboard import SummaryWriter

    log.info(f"To watch the curves: tensorboard --logdir {directory.parent}")
    with SummaryWriter(str(directory), purge_step=first_epoch) as writer:

        def write_epoch(line: dict[str, float]) -> None:
            for name in line.keys() - {"epoch"}:
                writer.add_scalar(name, line[name], line["epoch"])
            writer.flush()

        yield write_epoch
