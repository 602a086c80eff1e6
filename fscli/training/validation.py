"""Scoring a model in training on episodes of the validation classes, by its own test procedure."""

import functools
from dataclasses import replace

import numpy as np

from fscli.classifiers import CLASSIFIERS
from fscli.classifiers._interface import load_classifier
from fscli.evaluation.episodes import EpisodeShape, sample_episodes
from fscli.evaluation.pipeline import Pipeline
from fscli.evaluation.scoring import predict_ways
from fscli.evaluation.statistics import compute_episode_accuracies
from fscli.evaluation.transforms import Transform
from fscli.features.format import FeatureSplit, Fields
from fscli.images.store import ImageStore
from fscli.methods._interface import Method
from fscli.models.extraction import extract_fields, get_batch_size, iterate_batches

BASE_SAMPLE = 4096


class Validation:
    """The same episodes every time, and only the images that they use."""

    def __init__(self, store: ImageStore, shape: EpisodeShape, episodes: int) -> None:
        self.store, split = store, store.splits["val"]
        drawn = sample_episodes(
            split.labels, shape, episodes, 0, store.duplicate_groups[split.rows]
        )
        used = np.union1d(drawn.support, drawn.query)
        self.rows = split.start + used
        support, query = (
            used.searchsorted(x).astype(x.dtype) for x in (drawn.support, drawn.query)
        )
        self.episodes = replace(drawn, support=support, query=query)

    def __call__(self, method: Method) -> float:
        predictions = predict_ways(self._make_pipeline(method), self.episodes, "Validating")
        return float(compute_episode_accuracies(predictions, self.episodes.truth).mean())

    def _extract(self, method: Method, rows: np.ndarray) -> Fields:
        batches = iterate_batches(rows, get_batch_size(method))
        return extract_fields(method, (self.store.pixels[batch] for batch in batches))

    def _make_pipeline(self, method: Method) -> Pipeline:
        @functools.cache
        def get_base() -> FeatureSplit:
            split = self.store.splits["base"]
            rows = np.arange(0, len(split.labels), -(-len(split.labels) // BASE_SAMPLE))
            return FeatureSplit(self._extract(method, rows), split.labels[rows], split.class_names)

        classifier = load_classifier(CLASSIFIERS.register(method.evaluation["classifier"]))()
        classifier.bind(lambda: method)
        rows = self._extract(method, self.rows)[classifier.input_field]
        transform = Transform.fit(method.evaluation["transform"], get_base, method.device)
        return Pipeline(rows, method.device, transform, classifier)
