"""The contracts of classifiers and augmenters, checked on generated features."""

import functools
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fscli.augmenters._interface import Augmenter, Source
from fscli.checks.generated_data import make_clusters
from fscli.checks.outcomes import require, require_close, require_shape
from fscli.classifiers._interface import Classifier, Episodes
from fscli.features.format import FeatureSplit
from fscli.settings import build_options

EPISODE_COUNT, WAYS, SHOTS, QUERIES = 3, 4, 3, 5
MIN_ACCURACY = 75


class ClassifierContracts:
    def __init__(self, classifier: type[Classifier]) -> None:
        self.classifier = classifier(build_options(classifier.Settings, classifier.check_settings))
        rows = make_clusters(EPISODE_COUNT * WAYS, SHOTS + QUERIES, seed=0)
        support, query = (
            x.reshape(EPISODE_COUNT, -1, x.shape[-1]) for x in rows.split([SHOTS, QUERIES], 1)
        )
        labels = torch.arange(WAYS).repeat_interleave(SHOTS).repeat(EPISODE_COUNT, 1)
        self.episodes = Episodes(support, labels, torch.ones(labels.shape), query, WAYS)

    def list_checks(self) -> dict[str, Callable[[], str]]:
        return {
            "shapes": self.check_shapes,
            "independence": self.check_independence,
            "weights": self.check_weights,
            "learning": self.check_learning,
        }

    @functools.cached_property
    def scores(self) -> Tensor:
        return self.classifier(self.episodes)

    def check_shapes(self) -> str:
        require_shape("score's output", self.scores, (EPISODE_COUNT, WAYS * QUERIES, WAYS))
        state = self.classifier.fit_visible(self.episodes)
        batched = all(isinstance(v, Tensor) and len(v) == EPISODE_COUNT for v in state.values())
        require(batched, "fit must return a dict of tensors, each with a row for each episode.")
        return f"a state of {', '.join(state)}"

    def check_independence(self) -> str:
        episodes, classifier = self.episodes, self.classifier
        tensors = {k: v[1:2] for k, v in vars(episodes).items() if isinstance(v, Tensor)}
        alone = classifier(replace(episodes, ways=WAYS, **tensors))
        require_close(alone, self.scores[1:2], "An episode's scores depend on the other episodes")
        if classifier.transductive:
            return "of the other episodes; transductive"
        state = classifier.fit_visible(episodes)
        single = torch.cat([classifier.score(state, q) for q in episodes.query.split(1, 1)], dim=1)
        message = "A query's scores depend on the other queries, but transductive is False"
        require_close(single, self.scores, message)
        return "of the other episodes and queries"

    def check_weights(self) -> str:
        episodes = self.episodes
        padded = replace(
            episodes,
            support=torch.cat([episodes.support, episodes.query[:, -WAYS:]], dim=1),
            labels=torch.cat([episodes.labels, episodes.labels[:, :WAYS]], dim=1),
            weights=torch.cat([episodes.weights, torch.zeros(EPISODE_COUNT, WAYS)], dim=1),
        )
        require_close(self.classifier(padded), self.scores, "Rows of weight 0 change the scores")
        return "rows of weight 0 change nothing"

    def check_learning(self) -> str:
        return _require_accuracy(self.scores.argmax(dim=-1), QUERIES, "of the queries")


class AugmenterContracts:
    def __init__(self, augmenter: type[Augmenter]) -> None:
        self.cls, self.settings = (
            augmenter,
            build_options(augmenter.Settings, augmenter.check_settings),
        )
        base, self.novel = make_clusters(32, 16, seed=0), make_clusters(WAYS, QUERIES, seed=1)
        labels = torch.arange(len(base)).repeat_interleave(base.shape[1]).numpy()
        split = FeatureSplit({"features": base.flatten(0, 1)}, labels, list(map(str, range(32))))
        self.source = Source(base.shape[-1], torch.device("cpu"), lambda: split, lambda: None)

    def list_checks(self) -> dict[str, Callable[[], str]]:
        return {
            "shapes": self.check_shapes,
            "independence": self.check_independence,
            "resume": self.check_state,
            "learning": self.check_learning,
        }

    @functools.cached_property
    def fitted(self) -> Augmenter:
        torch.default_generator.manual_seed(0)
        return self.cls.create_fitted(self.settings, self.source)

    def generate(self, augmenter: Augmenter, features: Tensor | None = None) -> Tensor:
        """As `augment` stores them and an episode draws them, with the same random numbers."""
        features = self.novel.flatten(0, 1) if features is None else features
        torch.default_generator.manual_seed(1)
        stored = augmenter.per_image_arrays({"features": features}, 8) | augmenter.shared_arrays()
        return augmenter.sample(stored, torch.arange(len(features)), 8)

    def check_shapes(self) -> str:
        shape = (WAYS * QUERIES, 8, self.source.dimensions)
        require_shape("generate's output", self.generate(self.fitted), shape)
        return str(list(shape))

    def check_independence(self) -> str:
        features = make_clusters(WAYS, QUERIES, seed=2).flatten(0, 1)
        features[0] = self.novel[0, 0]
        first, second = (self.generate(self.fitted, x)[0] for x in (None, features))
        require_close(second, first, "What it generates for an image depends on the other images")
        return "of the other images"

    def check_state(self) -> str:
        state = self.fitted.state_dict()
        restored = self.generate(self.cls.restore(self.settings, self.source, state))
        message = "state_dict lacks some of what fit learned; use register_buffer"
        require_close(restored, self.generate(self.fitted), message)
        return f"from a state of {len(state)} tensors"

    def check_learning(self) -> str:
        centers = self.generate(self.fitted).mean(dim=1)
        means = self.novel.mean(dim=1)
        # Both sides are centered, since a generator may shift or scale all its rows alike.
        nearest = ((centers - centers.mean(dim=0)) @ (means - means.mean(dim=0)).T).argmax(dim=1)
        return _require_accuracy(nearest, QUERIES, "of the images keep their class")


def _require_accuracy(predictions: Tensor, count: int, subject: str) -> str:
    truth = torch.arange(WAYS).repeat_interleave(count)
    accuracy = 100 * float((predictions == truth).float().mean())
    measured = f"{accuracy:.0f}% {subject}"
    require(
        accuracy >= MIN_ACCURACY, f"{measured} on well-separated classes; expected {MIN_ACCURACY}%."
    )
    return measured
