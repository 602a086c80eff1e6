"""Short coordinates for a few long rows.

A linear model fitted by gradients never leaves the span of its rows, so N rows of D features can
be swapped for N rows of N with the same inner products: the Cholesky factor of their Gram matrix.

Shapes: E episodes, N rows, D features, R = min(N, D) coordinates, W ways.
"""

import torch
from torch import Tensor

from fscli.classifiers._math import TINY

JITTERS = (1e-6, 1e-5, 1e-4, 1e-3)
GRAM_BLOCK_SIZE = 48


class RowSpace:
    def __init__(self, rows: Tensor) -> None:
        self.original = rows  # [E, N, D]
        self.is_reduced = rows.shape[1] < rows.shape[2]
        self.rows = (
            compute_cholesky(_compute_lower_gram(rows)) if self.is_reduced else rows
        )  # [E, N, R]

    def to_features(self, vectors: Tensor) -> Tensor:
        """Turn [E, W, R] coordinates back into [E, W, D] features."""
        if not self.is_reduced:
            return vectors
        mixture = torch.linalg.solve_triangular(self.rows, vectors, upper=False, left=False)
        return mixture @ self.original

    def to_features_with_bias(self, model: Tensor) -> Tensor:
        """[E, W, D + 1] from a model [E, W, R + 1] whose last column is the intercept."""
        return torch.cat([self.to_features(model[..., :-1]), model[..., -1:]], dim=-1)


def _compute_lower_gram(rows: Tensor) -> Tensor:
    """[E, N, N], without the blocks above the diagonal, which the factorization does not read."""
    count = rows.shape[1]
    block_count = count // GRAM_BLOCK_SIZE
    if block_count < 2 or not rows.is_cpu:
        return rows @ rows.mT
    gram, size = rows.new_zeros(len(rows), count, count), -(-count // block_count)
    for start in range(0, count, size):
        stop = start + size
        gram[:, start:stop, :stop] = rows[:, start:stop] @ rows[:, :stop].mT
    return gram


def compute_cholesky(gram: Tensor, jitters: tuple[float, ...] = JITTERS) -> Tensor:
    """The lower factor of [E, N, N] matrices that rounding may have left short of definite.

    Repeated rows do that. Each matrix gets the first diagonal jitter that makes it definite.
    """
    jittered = gram.clone()
    jittered.diagonal(dim1=1, dim2=2).mul_(1 + jitters[0]).add_(TINY)
    factor, failure = torch.linalg.cholesky_ex(jittered)
    if len(jitters) > 1 and failure.any():
        factor[failure > 0] = compute_cholesky(gram[failure > 0], jitters[1:])
    return factor


def append_column(rows: Tensor, value: float | Tensor) -> Tensor:
    """[E, N, R + 1]: the rows and one more feature, such as the 1 that an intercept multiplies."""
    return torch.cat([rows, torch.ones_like(rows[..., :1]) * value], -1)
