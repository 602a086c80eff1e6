"""The processes that `torchrun` starts, acting as one. Alone, each function here is trivial."""

import atexit
import datetime
import functools
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.futures import Future

from fscli.errors import FscliError
from fscli.runtime.devices import Runtime
from fscli.runtime.launcher import get_launch
from fscli.store.artifacts import Artifact
from fscli.store.plan import Plan
from fscli.store.workspace import PendingArtifact, Workspace, Writer

T = TypeVar("T")

COLLECTIVE_TIMEOUT = datetime.timedelta(days=1)
"""The other ranks wait while the first validates, or waits for another job's whole training."""
HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS = 1, 40, 15
PEER_FAILURE = "Rank {} lost its connection to another rank. Repeat the command to resume."


def init_process_group(runtime: Runtime) -> None:
    """Join the process group, if a launcher made one."""
    if get_launch().world_size > 1 and not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if runtime.cuda else "gloo"
        dist.init_process_group(backend, timeout=COLLECTIVE_TIMEOUT)
        atexit.register(_destroy_process_group)


def _destroy_process_group() -> None:
    """NCCL waits here for failed ranks, so an alarm ends the process after a timeout."""
    if hasattr(signal, "SIGALRM"):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(EXIT_TIMEOUT_SECONDS)
    dist.destroy_process_group()


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def all_gather(value: T) -> list[T]:
    """Every rank's value, on every rank. It returns once all have called it."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def replicate(module: nn.Module) -> nn.Module:
    """The module under DDP, which averages its gradients over the ranks."""
    # A static graph allows parameters that the loss never uses.
    replica = nn.parallel.DistributedDataParallel(module, static_graph=True)
    # Each rank keeps its own buffers, such as a bank of the features that it has seen. The
    # argument for this was renamed in torch 2.13, and the attribute was not.
    replica.broadcast_buffers = False
    if replica.device.type == "cpu" and get_world_size() > 2:
        replica.register_comm_hook(None, _average_exactly)
    return replica


def _average_exactly(state: None, bucket: dist.GradBucket) -> Future[Tensor]:
    """DDP regroups gradients after its first steps, so a resumed run adds them in another order.

    In float64 the order makes no difference to the float32 result.
    """
    summed = dist.all_reduce(bucket.buffer().double(), async_op=True).get_future()
    return summed.then(lambda future: bucket.buffer().copy_(future.value()[0] / get_world_size()))


def build_distributed(workspace: Workspace, plan: Plan, write: Writer) -> Artifact:
    """`Workspace.get_or_create`, with all ranks inside `write`. Rank 0 holds the lock."""
    if get_world_size() == 1:
        return workspace.get_or_create(plan, write)

    def run_on_rank_zero(pending: PendingArtifact) -> dict[str, Any]:
        all_gather(pending)
        return write(pending)

    try:
        with _watch_peers():
            if get_rank() == 0:
                return all_gather(workspace.get_or_create(plan, run_on_rank_zero))[0]
            while isinstance(message := all_gather(None)[0], PendingArtifact):
                write(message)
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if not isinstance(error, dist.DistError) and "gloo/transport" not in str(error):
            raise
        raise FscliError(PEER_FAILURE.format(get_rank())) from None
    assert isinstance(message, Artifact)
    return message


@functools.cache
def _get_heartbeat_group() -> Any:
    timeout = datetime.timedelta(seconds=HEARTBEAT_TIMEOUT_SECONDS)
    return dist.new_group(backend="gloo", timeout=timeout)


@contextmanager
def _watch_peers() -> Iterator[None]:
    """End this process if it is still in the block well after another rank has left it or died.

    A rank that waits in an NCCL collective notices neither, and cannot be interrupted.
    """
    all_gather(None)  # The heartbeat's short timeout must not cover an uneven start.
    group, finished = _get_heartbeat_group(), threading.Event()

    def exchange_heartbeats() -> None:
        any_finished = torch.zeros(1)
        with suppress(RuntimeError):
            while not any_finished:
                any_finished.fill_(finished.wait(HEARTBEAT_SECONDS))
                dist.all_reduce(any_finished, group=group)
        if not finished.wait(EXIT_TIMEOUT_SECONDS):
            print(f"Error: {PEER_FAILURE.format(get_rank())}", file=sys.stderr, flush=True)
            os._exit(1)

    thread = threading.Thread(target=exchange_heartbeats, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
