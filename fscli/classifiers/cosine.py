"""The Baseline++ head: a weight-normalized cosine layer trained by SGD on the support rows.

Chen et al. 2019, "A Closer Look at Few-shot Classification". A class's logit is scale · length ·
cosine(direction, row). A random start is nearly orthogonal to every row; ours is exactly so, and
the same for all classes. Mini-batches and weights are as in `linear`.
"""

from functools import partial

from pydantic import Field
from torch import Tensor

from fscli.classifiers._interface import CosineClassifier, Episodes, State
from fscli.classifiers._math import compute_norms
from fscli.classifiers._row_space import RowSpace, append_column
from fscli.classifiers._sgd_training import (
    Sgd,
    SgdSettings,
    fit_on_sorted_rows,
    iterate_mini_batches,
)

INITIAL_NORM = 3**-0.5
"""The length of a row of torch.nn.Linear's initial weights, whatever its size."""


class Cosine(CosineClassifier):
    class Settings(SgdSettings):
        scale: float = Field(2.0, gt=0)
        """The factor on the logits."""

    def fit(self, episodes: Episodes) -> State:
        solve = partial(_fit_chunk, settings=self.settings)
        return {"weight": fit_on_sorted_rows(solve, episodes, episodes.support.shape[-1])}


def _fit_chunk(episodes: Episodes, settings: Cosine.Settings) -> Tensor:
    row_space = RowSpace(episodes.support / compute_norms(episodes.support))
    # The directions start along one more coordinate, in which every row is zero.
    rows = append_column(row_space.rows * settings.scale, 0)
    direction = rows.new_zeros(len(rows), episodes.ways, rows.shape[-1])
    direction[..., -1] = INITIAL_NORM
    length = compute_norms(direction)
    direction_optimizer, length_optimizer = Sgd(direction, settings), Sgd(length, settings)
    for batch, compute_logit_gradient in iterate_mini_batches(rows, episodes, settings):
        norm = compute_norms(direction)
        cosines = (direction @ batch.mT).div_(norm)
        logit_gradient = compute_logit_gradient(cosines * length)
        length_gradient = (logit_gradient * cosines).sum(-1, keepdim=True)
        gain = length / norm
        gradient = logit_gradient.mul_(gain) @ batch
        direction_optimizer.step(
            gradient.addcmul_(direction, length_gradient * gain / norm, value=-1)
        )
        length_optimizer.step(length_gradient)
    model = direction[..., :-1] * (settings.scale * length / compute_norms(direction))
    return row_space.to_features(model)
