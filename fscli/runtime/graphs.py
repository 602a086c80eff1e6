"""Replaying a training step as a CUDA graph, where that is safe.

Small networks leave a GPU idle between kernel launches. A graph launches a whole step at once.
"""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from fscli.runtime.progress import log

WARMUP_STEPS = 3
"""Real steps, in which the libraries and the optimizer allocate what they need."""


def are_graphs_enabled() -> bool:
    return os.environ.get("FSCLI_CUDA_GRAPHS") != "0"


class GraphedStep:
    """Calls `step(indices)`, by replay once it is captured. Both ways draw the same numbers."""

    def __init__(self, step: Callable[[Tensor], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(device)
        self._call_count, self._eager = 0, False

    def __call__(self, indices: Tensor) -> None:
        self._call_count += 1
        if self._call_count <= WARMUP_STEPS:
            self._warm_up(indices)
            return
        if self.graph is None and not self._eager:
            self._capture(indices)
        if self.graph is None:
            self.step(indices)
        else:
            self._indices.copy_(indices)
            self.graph.replay()

    def _warm_up(self, indices: Tensor) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            (self._inspect_step if self._call_count == WARMUP_STEPS else self.step)(indices)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _inspect_step(self, indices: Tensor) -> None:
        """Take a step, and look for what a capture would fail on, or silently freeze."""
        host_state, mode = torch.get_rng_state(), torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self.step(indices)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        if syncs := [w for w in caught if "called a synchronizing" in str(w.message)]:
            self._fall_back(f"it waits for the device at {syncs[0].filename}:{syncs[0].lineno}")
        elif not torch.equal(host_state, torch.get_rng_state()):
            self._fall_back("it draws random numbers on the CPU")

    def _capture(self, indices: Tensor) -> None:
        """A capture runs no kernel, so a failed one leaves the weights as they were."""
        generator = torch.cuda.default_generators[self.device.index]
        random_state = generator.clone_state()
        self._indices, graph = indices.clone(), torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        try:
            # `torch.cuda.graph` would leave its stream current after a failure.
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool)
                try:
                    self.step(self._indices)
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            # The generator and the allocator are both left in their capture modes.
            generator.graphsafe_set_state(random_state)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self.device.index, pool)
            self._fall_back(str(error.__context__ or error).partition("\n")[0])
        else:
            self.graph = graph

    def _fall_back(self, cause: str) -> None:
        self._eager = True
        log.info(f"Training without a CUDA graph, since the step cannot be captured: {cause}")
