"""All that lies between features and class probabilities. It computes on the CPU.

Shapes: S support images, n other images, D features, W classes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.evaluation.transforms import Transform
from fscli.features.format import FeatureSplit, Fields
from fscli.inference.calibration import fit_logit_weights
from fscli.inference.encoder import JOINT_FEATURES
from fscli.inference.head import Head, HeadFitter
from fscli.inference.neighbor_graph import NeighborGraph
from fscli.inference.support_set import SupportSet


class HeldOut(NamedTuple):
    """Support rows, scored while their groups were out of the support."""

    rows: Tensor
    probabilities: Tensor


@dataclass(frozen=True)
class DecisionRule:
    transform: Transform
    graph: NeighborGraph | None = None
    head: Head | None = None
    """None without a support."""
    image_weight: float = 1
    text_features: Tensor | None = None
    """[W, joint dimensions], scaled by the text's weight. None if that is 0."""

    def embed(self, features: Tensor) -> Tensor:
        rows = F.normalize(self.transform(features), dim=1)
        return rows if self.graph is None else self.graph.embed(rows)

    def compute_probabilities(self, fields: Fields) -> Tensor:
        """[n, W]"""
        terms = []
        if self.head is not None:
            terms.append(
                self.image_weight * self.head.compute_logits(self.embed(fields["features"]))
            )
        if self.text_features is not None:
            terms.append(_compute_text_logits(fields, self.text_features))
        return sum(terms[1:], terms[0]).softmax(dim=1)


@dataclass(frozen=True)
class RuleFitter:
    """Holds the part that depends on no label, which several supports can share."""

    rule: DecisionRule
    head_fitter: HeadFitter

    @classmethod
    def create(
        cls, head_fitter: HeadFitter, transform_name: str, labeled: Tensor, unlabeled: Tensor | None
    ) -> "RuleFitter":
        """A transform's statistics ignore the labels, which would leak into held-out scores."""
        features = labeled if unlabeled is None else torch.cat([labeled, unlabeled])
        split = FeatureSplit({"features": features}, np.zeros(len(features), np.int64), [""])
        rule = DecisionRule(Transform.fit(transform_name, lambda: split, features.device))
        if unlabeled is None:
            return cls(rule, head_fitter)
        rows = rule.embed(unlabeled)
        graph = NeighborGraph.fit(rows)
        head_fitter = replace(head_fitter, unlabeled=graph.embed_in_blocks(rows))
        return cls(replace(rule, graph=graph), head_fitter)

    def fit(
        self,
        support: SupportSet,
        fields: Fields,
        text_features: Tensor | None = None,
        query: Tensor | None = None,
    ) -> tuple[DecisionRule, HeldOut, float]:
        """The rule, its held-out probabilities, and the weight of the text.

        `fields` are the support's. A transductive classifier needs the `query` features, and meets
        each fold together with them, since it would profit from getting one image of each class.
        """
        support = replace(support, features=self._embed(fields["features"]))
        if support.generated is not None:
            support = replace(support, generated=self._embed(support.generated))
        query = None if query is None else self._embed(query)
        # The row of a class's only image stays 0, so it tests the text alone.
        logits = torch.zeros(len(support.labels), support.ways)
        for rows, rest in support.iterate_folds():
            held_out = support.features[rows]
            batch = held_out if query is None else torch.cat([held_out, query])
            head = self.head_fitter.fit(rest, None if query is None else batch)
            logits[rows] = head.compute_logits(batch)[: len(rows)]
        text_logits = None if text_features is None else _compute_text_logits(fields, text_features)
        first = support.is_first_of_group
        image_weight, text_weight = fit_logit_weights(
            logits[first],
            None if text_logits is None else text_logits[first],
            support.labels[first],
        )
        rule = replace(
            self.rule, head=self.head_fitter.fit(support, query), image_weight=image_weight
        )
        logits *= image_weight
        if text_weight and text_features is not None and text_logits is not None:
            rule = replace(rule, text_features=text_weight * text_features)
            logits += text_weight * text_logits
        rows = torch.nonzero(support.is_testable)[:, 0]
        return rule, HeldOut(rows, logits[rows].softmax(dim=1)), text_weight

    def _embed(self, features: Tensor) -> Tensor:
        blocks = features.flatten(0, -2).split(1024)
        return torch.cat([self.rule.embed(block) for block in blocks]).view(features.shape)


def _compute_text_logits(fields: Fields, text_features: Tensor) -> Tensor:
    return F.normalize(fields[JOINT_FEATURES], dim=1) @ text_features.T
