"""Mathematics shared by classifiers and by the methods that train through them.

All of it is differentiable and never waits for the device.
Shapes: E episodes, S support rows, Q queries, D features, W ways.
"""

import torch
from torch import Tensor

from fscli.classifiers._interface import TINY, Episodes

MAX_DENSE_LABELS = 2**22
CHUNK_ROWS = 2**14


def encode_one_hot(episodes: Episodes) -> Tensor:
    """[E, W, S]: 1 where the row is of that class."""
    ways = torch.arange(episodes.ways, device=episodes.labels.device)
    return (episodes.labels[:, None, :] == ways[:, None]).to(episodes.support.dtype)


def compute_class_weights(episodes: Episodes) -> Tensor:
    """[E, W, S]: the weight that each row has in each class."""
    return encode_one_hot(episodes) * episodes.weights[:, None, :]


def normalize_class_weights(episodes: Episodes) -> Tensor:
    """[E, W, S]: each row's share of its class. A class with no weight has no shares."""
    members = compute_class_weights(episodes)
    return members / members.sum(-1, keepdim=True).clamp_min(TINY)


def compute_class_means(episodes: Episodes) -> Tensor:
    """[E, W, D]: the weighted mean of each class."""
    support, labels, weights = episodes.support, episodes.labels, episodes.weights
    if episodes.ways * support.shape[1] <= MAX_DENSE_LABELS:
        return normalize_class_weights(episodes) @ support
    # Only for very large episodes, since the order of these sums varies on a GPU.
    totals = weights.new_zeros(len(weights), episodes.ways).scatter_add_(1, labels, weights)
    shares = weights / totals.gather(1, labels).clamp_min(TINY)
    means = support.new_zeros(len(support), episodes.ways, support.shape[2])
    for start in range(0, support.shape[1], CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        weighted = support[:, rows] * shares[:, rows, None]
        means.scatter_add_(1, labels[:, rows, None].expand_as(weighted), weighted)
    return means


def compute_norms(rows: Tensor) -> Tensor:
    """[..., N, 1]: the L2 norm of each row, safe to divide by."""
    return torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(TINY)


def compute_inner_products(a: Tensor, b: Tensor) -> Tensor:
    """[E, 1, 1]: the inner product of each episode's two matrices."""
    return (a * b).sum((1, 2), keepdim=True)


def normalize_weights(weights: Tensor) -> Tensor:
    """[E, 1, S]: each row's share of its episode's weight."""
    return (weights / weights.sum(-1, keepdim=True).clamp_min(TINY))[:, None]


def compute_mean_and_variance(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The rows' weighted mean [E, 1, D], and their mean squared distance from it [E, 1, 1]."""
    shares = normalize_weights(weights)
    center = shares @ rows
    return center, (
        shares @ compute_norms(rows).square() - compute_inner_products(center, center)
    ).clamp_min(0)


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """[..., N, M]: between the rows of `a` [..., N, D] and those of `b` [..., M, D]."""
    squares = compute_norms(a).square() + compute_norms(b).square().mT
    return torch.add(squares, a @ b.mT, alpha=-2).clamp_min(0)


def fit_ridge(episodes: Episodes, penalty: float | Tensor) -> Tensor:
    """[E, W, D]: weighted ridge regression onto one-hot labels, with no intercept."""
    root = episodes.weights.sqrt()[..., None]
    return solve_ridge(episodes.support * root, encode_one_hot(episodes).mT * root, penalty)


def solve_ridge(rows: Tensor, targets: Tensor, penalty: float | Tensor) -> Tensor:
    """[E, W, D] from rows [E, S, D] and targets [E, S, W], by the smaller of the two systems."""
    if rows.shape[1] <= rows.shape[2]:
        return solve_penalized(rows @ rows.mT, penalty, targets).mT @ rows
    return solve_penalized(rows.mT @ rows, penalty, rows.mT @ targets).mT


def solve_penalized(gram: Tensor, penalty: float | Tensor, right: Tensor) -> Tensor:
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    # Unlike `solve`, this does not wait for the device to report on errors.
    return torch.linalg.solve_ex(gram + penalty * identity, right).result
