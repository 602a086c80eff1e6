"""Layers and functions that several methods share.

Shapes: E episodes, W ways, K shots, S = W K support rows, Q queries, N nodes, D features.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.classifiers._interface import Episodes
from fscli.errors import UsageError
from fscli.methods._interface import make_way_labels

CPU_CHUNK_ELEMENTS, ACCELERATOR_CHUNK_ELEMENTS = 2**20, 2**27


class CosineLinear(nn.Linear):
    """Logits that are `scale` times the cosine to each class's weights."""

    def __init__(self, inputs: int, classes: int, scale: float) -> None:
        super().__init__(inputs, classes, bias=False)
        self.scale = scale

    def forward(self, input: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(input, dim=-1), F.normalize(self.weight, dim=-1))


class SetAttention(nn.Module):
    """LayerNorm(x + linear(attention(x))) over a set of nodes [..., N, D], with one head."""

    def __init__(self, width: int, dropout: float = 0, attention_dropout: float = 0) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.dropout, self.attention_dropout = nn.Dropout(dropout), nn.Dropout(attention_dropout)
        for parameter in self.output.parameters():  # Random messages would hide a trained feature.
            nn.init.zeros_(parameter)

    def forward(self, nodes: Tensor) -> Tensor:
        logits = self.query(nodes) @ self.key(nodes).mT * nodes.shape[-1] ** -0.5
        attention = self.attention_dropout(logits.softmax(dim=-1))
        return self._update(nodes, attention @ self.value(nodes))

    def attend_separately(self, nodes: Tensor, context: Tensor) -> Tensor:
        """Each node attends to itself and to `context` [..., M, D], but to no other node."""
        query = self.query(nodes) * nodes.shape[-1] ** -0.5
        own_logit = (query * self.key(nodes)).sum(dim=-1, keepdim=True)
        logits = torch.cat([own_logit, query @ self.key(context).mT], dim=-1)
        attention = self.attention_dropout(logits.softmax(dim=-1))
        messages = attention[..., :1] * self.value(nodes) + attention[..., 1:] @ self.value(context)
        return self._update(nodes, messages)

    def _update(self, nodes: Tensor, messages: Tensor) -> Tensor:
        return self.norm(nodes + self.dropout(self.output(messages)))


def map_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, row_elements: int) -> Tensor:
    """Apply `function` to slices of dimension 1 of `rows` [E, N, ...], and join the results there.

    `row_elements` is the size of the largest temporary for one row of one episode. A chunk's
    temporaries fit a CPU's cache, or a small part of an accelerator's memory.
    """
    budget = CPU_CHUNK_ELEMENTS if rows.is_cpu else ACCELERATOR_CHUNK_ELEMENTS
    chunks = rows.split(max(1, budget // (len(rows) * row_elements)), dim=1)
    return torch.cat([function(chunk) for chunk in chunks], dim=1)


def make_one_hot(support: Tensor) -> Tensor:
    """[E, W, K, ...] to the one-hot label of each row, [E, S, W]."""
    ways = torch.arange(support.shape[1], device=support.device)
    return (make_way_labels(support)[..., None] == ways).float()


def compute_relation_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """The mean squared error between the sigmoids of scores [N, W] and one-hot targets."""
    return F.mse_loss(scores.sigmoid(), torch.zeros_like(scores).scatter_(1, targets[:, None], 1))


def make_episodes(support: Tensor, query: Tensor) -> Episodes:
    """Features [E, W, K, D] and [E, Q, D], in the form that the classifiers take."""
    labels = make_way_labels(support)
    weights = torch.ones(labels.shape, device=labels.device)
    return Episodes(support.flatten(1, 2), labels, weights, query, ways=support.shape[1])


def make_meta_head(inputs: int, ways: int) -> nn.Linear:
    """It starts at zero. The order of an episode's ways is random, so any other start is noise."""
    head = nn.Linear(inputs, ways)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return head


def check_ways(head: nn.Linear, ways: int) -> None:
    if ways > head.out_features:
        raise UsageError(
            f"This model's head was trained for {head.out_features} ways, and cannot score {ways}. "
            f"Train it with --set ways={ways}, or choose another --classifier."
        )


def slice_head(head: nn.Linear, ways: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of a meta-learned head, for an episode of `ways` classes."""
    check_ways(head, ways)
    return head.weight[:ways], head.bias[:ways]


def score_with_adapted_head(
    weight: Tensor,
    bias: Tensor,
    support: Tensor,
    query: Tensor,
    steps: int,
    lr: float,
    first_order: bool,
) -> Tensor:
    """Logits [E, Q, W] of a linear head after gradient descent on the support's cross-entropy.

    Each step adds multiples of the support rows to the head, so only those are computed.
    """
    one_hot, support = make_one_hot(support), support.flatten(1, 2)
    if first_order:
        support = support.detach()
    with torch.set_grad_enabled(torch.is_grad_enabled() and not first_order):
        initial_logits, kernel = support @ weight.T + bias, support @ support.mT + 1
        coefficients = torch.zeros_like(one_hot)
        for _ in range(steps):
            errors = torch.baddbmm(initial_logits, kernel, coefficients).softmax(dim=-1) - one_hot
            coefficients = coefficients.sub(errors, alpha=lr / support.shape[1])
    return query @ weight.T + bias + (query @ support.mT + 1) @ coefficients
