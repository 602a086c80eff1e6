"""Ways to run a batch of episodes so that no episode's result depends on the others."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fscli.classifiers._interface import Episodes

SolverState = Sequence[Tensor]
"""Tensors whose first dimension is the episode."""

CACHE_ELEMENT_COUNT = 2**21
"""The float32 elements that fit one thread's share of the last-level cache."""


def select_episodes(episodes: Episodes, which: slice | Tensor) -> Episodes:
    tensors = episodes.support, episodes.labels, episodes.weights, episodes.query
    support, labels, weights, query = (tensor[which] for tensor in tensors)
    return Episodes(support, labels, weights, query, episodes.ways)


def map_in_chunks(
    function: Callable[[Episodes], Tensor], episodes: Episodes, element_count: int
) -> Tensor:
    """Apply `function`, which rereads `element_count` numbers an episode, in cache-sized chunks."""
    if not episodes.support.is_cpu:
        return function(episodes)
    size = max(1, CACHE_ELEMENT_COUNT // element_count) * torch.get_num_threads()
    parts = (slice(start, start + size) for start in range(0, len(episodes.support), size))
    return torch.cat([function(part) for part in map(partial(select_episodes, episodes), parts)])


def iterate_to_convergence(
    run_step: Callable[..., tuple[SolverState, Tensor]], state: SolverState, limit: int
) -> Tensor:
    """Repeat `state, done = run_step(*state)`, and return the last value of `state[0]`.

    A converged episode is dropped from the batch, so its result does not depend on the others.
    """
    result = torch.empty_like(state[0])
    active = torch.arange(len(result), device=result.device)
    for _ in range(limit):
        state, done = run_step(*state)
        if done.all():
            break
        if done.any():
            result[active[done]] = state[0][done]
            keep = (~done).nonzero()[:, 0]
            active, *state = (tensor.index_select(0, keep) for tensor in (active, *state))
    result[active] = state[0]
    return result
