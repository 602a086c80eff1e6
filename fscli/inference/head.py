"""A classifier fitted to one support set, with its scores scaled to logits.

Shapes: S support images, Q queries, D features, W classes.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.classifiers._interface import Classifier, State
from fscli.evaluation.pipeline import Pipeline
from fscli.evaluation.transforms import Transform
from fscli.inference.calibration import compute_prior_logits, compute_support_log_scale
from fscli.inference.neighbor_graph import refine_class_means
from fscli.inference.support_set import SupportSet

MIN_MARGIN = 1e-6
MIN_SIGNAL_FRACTION = 0.25
"""Of a class mean's squared length. It bounds the correction where the variance is misjudged."""


@dataclass(frozen=True)
class Head:
    classifier: Classifier
    state: State
    prototypes: Tensor  # [W, D], the class means at unit length
    score_scale: Tensor  # [], from the classifier's scores to the units of a cosine
    count_gains: Tensor  # [W]
    log_scale: Tensor  # [], the support's term of the log inverse temperature

    def compute_logits(self, query: Tensor) -> Tensor:
        """[Q, W] for queries of unit length."""
        cosines = query @ self.prototypes.T
        scores = self.score_scale * self.classifier.score(self.state, query[None])[0]
        scores = scores + self.count_gains * cosines
        return compute_prior_logits(scores, cosines, self.log_scale)


@dataclass(frozen=True)
class HeadFitter:
    classifier: Classifier
    generated_weight: float = 0
    unlabeled: Tensor | None = None  # [N, D], in the space of the support

    def fit(self, support: SupportSet, query: Tensor | None = None) -> Head:
        """Each class weighs the same. Only a transductive classifier gets `query`."""
        means, counts = support.compute_class_means(), support.counts.float()
        deviations = support.features - means[support.labels]
        degrees_of_freedom = max(1, int(counts.sum()) - support.ways)
        variance = support.weights @ deviations.square().sum(dim=1) / degrees_of_freedom
        rows, generated = support.features, support.generated
        if self.unlabeled is not None:
            refined, counts = refine_class_means(means, counts, self.unlabeled)
            shifts, means = (refined - means)[support.labels], refined
            rows = rows + shifts
            generated = None if generated is None else generated + shifts[:, None]
        pipeline = Pipeline(
            rows,
            rows.device,
            Transform([]),  # The rows are transformed once for all folds.
            self.classifier,
            None if generated is None else generated.__getitem__,
            0 if generated is None else generated.shape[1],
            self.generated_weight,
        )
        weights = support.weights * (support.counts.float().mean() / support.counts)[support.labels]
        indices, queries = torch.arange(len(rows))[None], None if query is None else query[None]
        state = pipeline.fit(indices, support.labels[None], weights[None], support.ways, queries)
        probes = F.normalize(rows, dim=1) if query is None else query
        prototypes = F.normalize(means, dim=1)
        score_margin = _measure_margin(pipeline.score(state, probes[None])[0])
        score_scale = _measure_margin(probes @ prototypes.T) / score_margin
        return Head(
            self.classifier,
            state,
            prototypes,
            score_scale,
            _compute_count_gains(means, counts, variance),
            compute_support_log_scale(support.counts, self.unlabeled is not None),
        )


def _measure_margin(scores: Tensor) -> Tensor:
    return (scores.amax(dim=1) - scores.mean(dim=1)).mean().clamp_min(MIN_MARGIN)


def _compute_count_gains(means: Tensor, counts: Tensor, variance: Tensor) -> Tensor:
    """By how much each class's cosines would grow if it had as many images as the largest class.

    Noise adds variance / count to a mean's squared length, and so lowers every cosine to it.
    Uncorrected, a class with many images takes the queries of classes with few.
    """
    noise = variance * (1 / counts - 1 / counts.max())
    signal_fractions = 1 - noise / means.square().sum(dim=1).clamp_min(MIN_MARGIN)
    return signal_fractions.clamp_min(MIN_SIGNAL_FRACTION).rsqrt() - 1
