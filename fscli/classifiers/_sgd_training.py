"""The episode training of Chen et al. 2019, "A Closer Look at Few-shot Classification".

Shapes: E episodes, S support rows, B rows of a mini-batch, R coordinates, W ways.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from pydantic import Field
from torch import Tensor

from fscli.classifiers._batching import map_in_chunks, select_episodes
from fscli.classifiers._interface import Episodes
from fscli.classifiers._math import compute_class_weights
from fscli.settings import Options


class SgdSettings(Options):
    passes: int = Field(100, ge=1)
    """Passes over the support rows."""
    head_batch_size: int = Field(4, ge=1)
    """Support rows a step."""
    head_lr: float = Field(0.01, gt=0)
    """The learning rate."""
    head_momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum."""
    head_dampening: float = Field(0.9, ge=0, lt=1)
    """The share of each gradient that is kept out of the momentum."""
    head_weight_decay: float = Field(1e-3, ge=0)
    """The L2 penalty, on every parameter."""


class Sgd:
    """The update of torch.optim.SGD, for one tensor that holds every episode's parameters."""

    def __init__(self, parameter: Tensor, settings: SgdSettings) -> None:
        self.parameter, self.settings = parameter, settings
        self.velocity: Tensor | None = None

    def step(self, gradient: Tensor) -> None:
        settings = self.settings
        gradient.add_(self.parameter, alpha=settings.head_weight_decay)
        if self.velocity is None:
            self.velocity = gradient
        else:
            self.velocity.mul_(settings.head_momentum)
            self.velocity.add_(gradient, alpha=1 - settings.head_dampening)
        self.parameter.sub_(self.velocity, alpha=settings.head_lr)


def argsort_by_content(support: Tensor, weights: Tensor) -> Tensor:
    """[E, S]: an order of the rows that ignores their labels and positions, with weight 0 last."""
    projection = torch.randn(support.shape[-1], generator=torch.Generator().manual_seed(0))
    keys = (support * projection.to(support)).sum(-1) + weights
    return keys.masked_fill(weights == 0, torch.inf).argsort(dim=1, stable=True)


def make_permutations(rows: int, passes: int) -> Tensor:
    """[passes, rows]: the order of each pass, the same for all episodes of a size."""
    generator = torch.Generator().manual_seed(0)
    return torch.stack([torch.randperm(rows, generator=generator) for _ in range(passes)])


def fit_on_sorted_rows(
    fit_head: Callable[[Episodes], Tensor], episodes: Episodes, width: int
) -> Tensor:
    """[E, W, width] from `fit_head`, which gets the rows of nonzero weight, sorted by content."""
    models = episodes.support.new_zeros(len(episodes.support), episodes.ways, width)
    counts = (episodes.weights > 0).sum(1)
    for count in counts[counts > 0].unique().tolist():
        has_count = counts == count
        group = episodes if has_count.all() else select_episodes(episodes, has_count)
        element_count = (count + 4 * episodes.ways) * min(count, episodes.support.shape[-1])
        models[has_count] = map_in_chunks(
            partial(_sort_and_fit, fit_head, count), group, element_count
        )
    return models


def _sort_and_fit(fit_head: Callable[[Episodes], Tensor], count: int, episodes: Episodes) -> Tensor:
    order = argsort_by_content(episodes.support, episodes.weights)[:, :count]
    kept = torch.arange(len(order), device=order.device)[:, None], order
    rows = episodes.support[kept], episodes.labels[kept], episodes.weights[kept]
    return fit_head(Episodes(*rows, episodes.query, episodes.ways))


def iterate_mini_batches(
    rows: Tensor, episodes: Episodes, settings: SgdSettings
) -> Iterator[tuple[Tensor, Callable[[Tensor], Tensor]]]:
    """Each step's rows [E, B, R], and the map from logits [E, W, B] to the loss's gradient."""
    rows = rows.transpose(0, 1).contiguous()
    targets = compute_class_weights(episodes).permute(2, 1, 0).contiguous()
    weights = episodes.weights.T[:, None].contiguous()
    for order in make_permutations(len(rows), settings.passes).to(rows.device):
        for batch in order.split(settings.head_batch_size):
            logit_gradient = partial(
                _compute_logit_gradient,
                targets.index_select(0, batch),
                weights.index_select(0, batch),
            )
            yield rows.index_select(0, batch).transpose(0, 1), logit_gradient


def _compute_logit_gradient(targets: Tensor, weights: Tensor, logits: Tensor) -> Tensor:
    # With episodes last, the softmax over a few classes is vectorized across them.
    logit_gradient = (
        logits.permute(2, 1, 0).softmax(1).mul_(weights).sub_(targets).div_(len(targets))
    )
    return logit_gradient.permute(2, 1, 0).contiguous()
