"""What a classifier is: `fit` gives a state for a batch of episodes, and the state scores queries.

Shapes: E episodes, S support rows, Q queries, D features, W ways.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fscli.classifiers import CLASSIFIERS
from fscli.config.component import Component

if TYPE_CHECKING:
    from fscli.models.extractor import FeatureExtractor

TINY = 1e-12

State = dict[str, Tensor]
"""What `fit` learned. The first dimension of each tensor is the episode."""


@dataclass(frozen=True)
class Episodes:
    """Support rows are flat and weighted, so generated rows and uneven classes need no case."""

    support: Tensor  # [E, S, D] float32
    labels: Tensor  # [E, S] int64 in [0, ways)
    weights: Tensor  # [E, S] float32; a row of weight 0 counts as absent
    query: Tensor  # [E, Q, D] float32; Q is 0 in the `fit` of an inductive classifier
    ways: int


class Classifier(Component):
    """A linear classifier defines only `fit`, whose state has `weight` and may have `bias`."""

    transductive = False
    """Whether `fit` sees the queries, so that one query's label depends on the others."""
    takes_features = True
    """Whether its rows are features, which transforms and generated rows apply to."""
    input_field = "features"
    """The stored field of each image that its rows are."""
    memory_factor = 1
    """Its working memory, as a multiple of its input."""
    has_dense_labels = True
    """Whether it builds [W, S] matrices, which limits the size of an episode."""
    default_transform = "l2"
    """The transform before it, unless a call or the model's method names another."""

    def __init__(self, settings: Any = None) -> None:
        self.settings: Any = self.Settings() if settings is None else settings

    def bind(self, load_extractor: "Callable[[], FeatureExtractor]") -> None:
        """Called before `fit`, for a classifier that needs the model behind the features."""

    def fit(self, episodes: Episodes) -> State:
        raise NotImplementedError

    def score(self, state: State, query: Tensor) -> Tensor:
        """[E, Q, W], finite, and higher for the likelier class."""
        scores = (state["weight"] @ query.mT).mT  # Faster on a CPU than the transposed product.
        return scores + state["bias"][:, None] if "bias" in state else scores

    def fit_visible(self, episodes: Episodes) -> State:
        """`fit`, with the queries hidden from an inductive classifier."""
        visible = episodes.query if self.transductive else episodes.query[:, :0]
        return self.fit(replace(episodes, query=visible))

    def __call__(self, episodes: Episodes) -> Tensor:
        return self.score(self.fit_visible(episodes), episodes.query)


class CosineClassifier(Classifier):
    """A linear classifier on queries of unit length."""

    def score(self, state: State, query: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(query, dim=-1, keepdim=True).clamp_min(TINY)
        return query @ state["weight"].mT / norms


def split_bias(model: Tensor) -> State:
    """The state of a linear model [E, W, D + 1] whose last column is the bias."""
    return {"weight": model[..., :-1], "bias": model[..., -1]}


def load_classifier(name: str) -> type[Classifier]:
    return CLASSIFIERS.load(name)
