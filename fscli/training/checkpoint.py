"""Checkpoints, which count only once complete, and the signals that ask for one."""

import io
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fscli.errors import UsageError
from fscli.methods._interface import Method
from fscli.runtime import ranks
from fscli.store.atomic_writes import read_with_checksum, write_with_checksum
from fscli.training.stepper import Stepper

DEFAULT_INTERVAL_SECONDS = 60
MAX_OVERHEAD = 0.02


@dataclass
class Progress:
    """Where a run stands, apart from its weights and its optimizer."""

    step: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    """The terms of each finished epoch, and its validation if it had one."""
    kept_epoch: int = 0
    """0 for the starting backbone."""
    kept_accuracy: float | None = None
    kept_weights: dict[str, Tensor] = field(default_factory=dict)
    seconds: float = 0


class Checkpoints:
    def __init__(self, directory: Path, method: Method, stepper: Stepper) -> None:
        self.path, self.method, self.stepper = directory / "checkpoint.pt", method, stepper
        self.interval = _get_interval()
        self._saved_at, self._cost = time.monotonic(), 0.0

    def should_save(self, epoch_ended: bool) -> bool:
        """By the clock, and after an epoch too unless saving would be a notable part of the run."""
        since = time.monotonic() - self._saved_at
        return since >= self.interval or (epoch_ended and self._cost <= MAX_OVERHEAD * since)

    def save(self, progress: Progress) -> None:
        """Every rank must call it, since each has buffers and totals of its own."""
        start = time.monotonic()
        weights = self.method.state_dict()
        buffers = {name: b.cpu() for name, b in self.method.named_buffers() if name in weights}
        by_rank = ranks.all_gather({"buffers": buffers, "totals": self.stepper.totals.cpu()})
        if ranks.get_rank() == 0:
            state = {
                "progress": vars(progress),
                "weights": weights,
                "optimizer": self.stepper.optimizer.state_dict()["state"],
                "names": self.stepper.names,
                "by_rank": by_rank,
            }
            torch.save(state, content := io.BytesIO())
            write_with_checksum(self.path, content.getvalue())
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start

    def restore(self) -> Progress:
        content = read_with_checksum(self.path)
        if content is None:
            return Progress()
        state: dict[str, Any] = torch.load(io.BytesIO(content), "cpu", weights_only=True)
        own = state["by_rank"][ranks.get_rank() % len(state["by_rank"])]
        self.method.load_state_dict(state["weights"] | own["buffers"])
        optimizer = self.stepper.optimizer
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state["optimizer"]})
        self.stepper.names = state["names"]
        self.stepper.totals = own["totals"].to(self.stepper.totals.device)
        return Progress(**state["progress"])


def _get_interval() -> float:
    text = os.environ.get("FSCLI_CHECKPOINT_SECONDS") or str(DEFAULT_INTERVAL_SECONDS)
    try:
        return float(text)
    except ValueError:
        raise UsageError(f"FSCLI_CHECKPOINT_SECONDS must be a number, not '{text}'.") from None


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list, and deliver the first when the block ends."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    handlers = [signal.signal(number, lambda n, _: received.append(n)) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
