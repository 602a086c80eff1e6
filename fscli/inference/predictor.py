"""A fitted classifier of images: from files, PIL images or arrays to answers."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.errors import UsageError
from fscli.inference.calibration import find_set_threshold
from fscli.inference.decision_rule import DecisionRule, HeldOut
from fscli.inference.encoder import EncodedImages, Encoder
from fscli.inference.image_sources import ImageLike, list_sources
from fscli.inference.predictions import (
    UNKNOWN,
    Answer,
    Guess,
    HeldOutAnswer,
    SelfCheck,
    count_confusions,
)
from fscli.inference.rejection import fit_similarity_thresholds
from fscli.inference.settings import OutputSettings, make_untestable_error
from fscli.inference.support_set import SupportSet
from fscli.runtime.devices import open_runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import Artifact


@dataclass(frozen=True)
class Examples:
    """The support, as evidence for answers."""

    paths: list[str]
    digests: list[str]
    support: SupportSet
    held_out: HeldOut


@dataclass(frozen=True)
class Predictor:
    """What `fscli.fit` returns. It stands for its artifact wherever a path is expected."""

    class_names: list[str]
    encoder: Encoder
    rule: DecisionRule
    examples: Examples | None
    """None if it labels from the class names alone."""
    settings: OutputSettings
    text_weight: float = 0
    artifact: Artifact | None = None

    def __post_init__(self) -> None:
        if self.settings.unknown or self.settings.coverage:
            is_testable = bool(self.examples and len(self.examples.held_out.rows))
            self.settings.check_support(self.class_names, is_testable)
            _ = self.set_threshold  # It refuses a coverage that the support is too small for.

    def __fspath__(self) -> str:
        assert self.artifact is not None
        return os.fspath(self.artifact)

    def __repr__(self) -> str:
        return f"Predictor({len(self.class_names)} classes, {self.artifact})"

    def predict(self, images: ImageLike | Iterable[ImageLike], **settings: Any) -> list[Answer]:
        """Label files, directories, PIL images or arrays of [H, W], [H, W, C] or [n, H, W, C].

        `settings` can be `top_k`, `unknown`, `false_rejection_rate` and `coverage`.
        """
        predictor = replace(self, settings=self.settings.override(settings)) if settings else self
        runtime = self.encoder.image_model.model.runtime
        with open_runtime(str(runtime.device)):
            chunks = self.encoder.iterate_chunks(list_sources(images), "Labeling")
            return [answer for chunk in chunks for answer in predictor.compute_answers(chunk)]

    @functools.cached_property
    def similarity_thresholds(self) -> Tensor | None:
        """[S], with `unknown`."""
        if not self.settings.unknown or self.examples is None:
            return None
        return fit_similarity_thresholds(self.examples.support, self.settings.false_rejection_rate)

    @functools.cached_property
    def set_threshold(self) -> float | None:
        """With `coverage`."""
        if self.settings.coverage is None or self.examples is None:
            return None
        support, (rows, probabilities) = self.examples.support, self.examples.held_out
        of_true_class = probabilities.gather(1, support.labels[rows, None])[:, 0]
        is_first = support.is_first_of_group[rows]
        return find_set_threshold(of_true_class[is_first], self.settings.coverage)

    @torch.no_grad()
    def compute_answers(self, images: EncodedImages, min_guess_count: int = 1) -> list[Answer]:
        probabilities, indices = self.rule.compute_probabilities(images.fields).sort(
            dim=1, descending=True, stable=True
        )
        transductive = self.rule.head is not None and self.rule.head.classifier.transductive
        answers, count = [], max(self.settings.top_k, min_guess_count)
        for row, (nearest, similarity, is_known) in enumerate(self._compare_to_support(images)):
            pairs = zip(indices[row, :count].tolist(), probabilities[row, :count], strict=True)
            top = [Guess(self.class_names[index], round(float(p), 4)) for index, p in pairs]
            members = None
            if self.set_threshold is not None:
                size = max(1, int((probabilities[row] >= self.set_threshold).sum()))
                members = [self.class_names[index] for index in indices[row, :size].tolist()]
            label, path = top[0].label if is_known else UNKNOWN, images.paths[row]
            answers.append(
                Answer(
                    path, label, top[0].confidence, nearest, similarity, top, transductive, members
                )
            )
        return answers

    def _compare_to_support(self, images: EncodedImages) -> Iterator[tuple[Any, Any, bool]]:
        """For each image: the nearest support image, the cosine to it, and whether it is known."""
        if self.examples is None:
            yield from [(None, None, True)] * len(images.paths)
            return
        thresholds = self.similarity_thresholds
        for block in F.normalize(images.fields["features"], dim=1).split(256):
            for cosines in block @ self.examples.support.features.T:
                nearest = int(cosines.argmax())
                is_known = thresholds is None or bool((cosines >= thresholds).any())
                yield self.examples.paths[nearest], round(float(cosines[nearest]), 4), is_known

    def cross_validate(self) -> SelfCheck:
        """Label each support image from the others, without its near-copies."""
        if len(self.class_names) < 2:
            raise UsageError("Leave-one-out testing needs two or more classes; there is one.")
        if self.examples is None or not len(self.examples.held_out.rows):
            raise make_untestable_error("Leave-one-out testing")
        (rows, probabilities), labels = self.examples.held_out, self.examples.support.labels
        confidences, indices = probabilities.max(dim=1)
        names, paths = self.class_names, self.examples.paths
        answers = [
            HeldOutAnswer(paths[row], names[index], round(confidence, 4), names[labels[row]])
            for row, index, confidence in zip(
                rows.tolist(), indices.tolist(), confidences.tolist(), strict=True
            )
        ]
        if untested := int((self.examples.support.counts == 1).sum()):
            log.info(f"Classes with one photo cannot be tested, and there are {untested}.")
        weights = self.examples.support.weights[rows].double()
        accuracy = 100 * float(weights[indices == labels[rows]].sum()) / float(weights.sum())
        return SelfCheck(accuracy, count_confusions((a.folder, a.label) for a in answers), answers)
