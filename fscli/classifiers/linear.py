"""The Baseline head: a linear layer trained by SGD on the support rows.

Chen et al. 2019, "A Closer Look at Few-shot Classification". So that no result is random, the
layer starts at zero and the mini-batches follow from the rows' content. A weight scales its
row's loss. Scores are logits.
"""

from functools import partial

from torch import Tensor

from fscli.classifiers._interface import Classifier, Episodes, State, split_bias
from fscli.classifiers._row_space import RowSpace, append_column
from fscli.classifiers._sgd_training import (
    Sgd,
    SgdSettings,
    fit_on_sorted_rows,
    iterate_mini_batches,
)


class Linear(Classifier):
    Settings = SgdSettings

    def fit(self, episodes: Episodes) -> State:
        solve = partial(_fit_chunk, settings=self.settings)
        return split_bias(fit_on_sorted_rows(solve, episodes, episodes.support.shape[-1] + 1))


def _fit_chunk(episodes: Episodes, settings: SgdSettings) -> Tensor:
    row_space = RowSpace(episodes.support)
    rows = append_column(row_space.rows, 1)
    model = rows.new_zeros(len(rows), episodes.ways, rows.shape[-1])
    optimizer = Sgd(model, settings)
    for batch, compute_logit_gradient in iterate_mini_batches(rows, episodes, settings):
        optimizer.step(compute_logit_gradient(model @ batch.mT) @ batch)
    return row_space.to_features_with_bias(model)
