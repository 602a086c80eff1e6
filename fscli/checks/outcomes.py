"""The outcome of one check, and running a check so that its failure does not stop the others."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from fscli.errors import FscliError
from fscli.runtime.progress import log


@dataclass(frozen=True)
class CheckOutcome:
    name: str
    passed: bool
    detail: str
    """What was measured or, after a failure, its cause and its cure."""


def run_check(name: str, check: Callable[[], str], cure: str = "") -> CheckOutcome:
    """`check` returns what it measured, or raises."""
    try:
        with suppress_messages():
            return CheckOutcome(name, True, check())
    except FscliError as error:
        cause = str(error)
    except Exception as error:  # A user's code, or a driver, can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        frame = next(f for f in reversed(frames) if "/torch/" not in f.filename)
        cause = f"{type(error).__name__} at {frame.filename}:{frame.lineno}: {error}"
    return CheckOutcome(name, False, " ".join(f"{cause} {cure}".split()))


def require(condition: bool | Tensor, message: str) -> None:
    if not condition:
        raise FscliError(message)


def require_shape(name: str, values: Tensor, shape: tuple[int, ...]) -> None:
    require(values.shape == shape, f"{name} has the shape {list(values.shape)}, not {list(shape)}.")
    require(values.dtype == torch.float32, f"{name} has the type {values.dtype}, not float32.")
    require(values.isfinite().all(), f"{name} holds NaN or infinity.")


def require_close(actual: Tensor, expected: Tensor, message: str, tolerance: float = 1e-2) -> str:
    """`tolerance` is a share of the range of `expected`."""
    error = float((actual - expected).abs().max() / (expected.max() - expected.min() + 1e-12))
    require(error <= tolerance, f"{message}: the values differ by {error:.2g} of their range.")
    return f"within {error:.1g} of the range"


@contextmanager
def suppress_messages() -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
