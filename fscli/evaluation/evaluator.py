"""Evaluating one set of features under many configurations, which share episodes and controls."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import torch

from fscli.classifiers._interface import Classifier, load_classifier
from fscli.errors import UsageError
from fscli.evaluation.generalized_episodes import partition_base_rows
from fscli.evaluation.pipeline import Pipeline, Weight
from fscli.evaluation.protocols import SampledEpisodes, SamplingConfig
from fscli.evaluation.results import Predictions
from fscli.evaluation.scoring import predict_ways
from fscli.evaluation.statistics import Accuracies
from fscli.evaluation.transforms import AUTO, Transform
from fscli.evaluation.tuning import TRANSFORM_CANDIDATES, WEIGHT_CANDIDATES, select_candidate
from fscli.features.format import Domain, FeatureSet, FeatureSplit, compute_label_means
from fscli.features.generated import GeneratedFeatures, make_noise_sampler
from fscli.features.overlap import is_held_out, load_overlap_counts
from fscli.models.extractor import FeatureExtractor
from fscli.models.loading import Model, open_model
from fscli.runtime.devices import Runtime
from fscli.runtime.progress import log
from fscli.settings import Options, Values


@dataclass(frozen=True)
class EvaluationConfig:
    """One way to classify one set of episodes."""

    sampling: SamplingConfig
    classifier: str
    options: Options
    transform: str
    count: int = 0
    """Generated features for each support image."""
    weight: Weight = "equal"
    source: Literal["generator", "noise"] = "generator"

    def remove_generated(self) -> "EvaluationConfig":
        return replace(self, count=0, weight="equal", source="generator")


class Evaluator:
    def __init__(
        self,
        features: FeatureSet,
        generated: GeneratedFeatures | None,
        runtime: Runtime,
        fit_on: Domain,
    ) -> None:
        self.features, self.generated, self.runtime = features, generated, runtime
        self.seen_classes, self.cross_split_copies = load_overlap_counts(features)
        self.base_name = features.get_fitting_split_name("base", fit_on)
        self.val_name = features.get_fitting_split_name("val", fit_on)
        # Two of each: one for the split that is scored, and one for the validation split.
        self.get_episodes = functools.lru_cache(2)(self._sample_episodes)
        self._predict_plain = functools.lru_cache(2)(self._compute_predictions)
        self._get_transform = functools.cache(self._fit_transform)

    def predict(self, config: EvaluationConfig) -> Predictions:
        if config.count and config.weight != 0:
            return self._compute_predictions(config)
        return self._predict_plain(config.remove_generated())

    def compute_accuracies(self, config: EvaluationConfig) -> Accuracies:
        return self.get_episodes(config.sampling).compute_accuracies(self.predict(config))

    def resolve_auto_values(
        self, config: EvaluationConfig, weight: Weight | Literal["auto"]
    ) -> EvaluationConfig:
        """Choose the transform, without generated features, and then their weight."""
        if config.transform == AUTO:
            config = replace(config, transform=self._choose_transform(config.remove_generated()))
        if not config.count:
            return config
        return replace(config, weight=self._choose_weight(config) if weight == "auto" else weight)

    def _choose_transform(self, config: EvaluationConfig) -> str:
        sampling = self.make_tuning_config(config.sampling)
        if sampling is None or self.base_name not in self.features.splits:
            log.info("Choosing a transform needs base and unseen validation classes; using l2.")
            return "l2"
        transform = select_candidate(
            TRANSFORM_CANDIDATES,
            lambda t: self.compute_accuracies(replace(config, sampling=sampling, transform=t)),
        )
        log.info(f"The validation classes select the transform {transform}.")
        return transform

    def _choose_weight(self, config: EvaluationConfig) -> Weight:
        sampling = self.make_tuning_config(config.sampling)
        if sampling is None:
            log.info("Choosing a weight needs unseen validation classes; using equal weights.")
            return "equal"
        return select_candidate(
            WEIGHT_CANDIDATES,
            lambda w: self.compute_accuracies(replace(config, sampling=sampling, weight=w)),
        )

    def make_tuning_config(self, sampling: SamplingConfig) -> SamplingConfig | None:
        """None unless there are enough validation images that the model has not seen."""
        split, data = (
            self.features.splits.get(self.val_name),
            self.features.artifact.provenance.data,
        )
        seen = self.seen_classes.get(self.val_name)
        if split is None or not is_held_out(seen, split.trained, data.split if data else None):
            return None
        return sampling.make_tuning_config(self.val_name, split)

    def get_transform(self, config: EvaluationConfig) -> Transform:
        sampling = config.sampling
        has_base_queries = sampling.protocol == "generalized" and self.base_name == "base"
        return self._get_transform(config.transform, sampling.split if has_base_queries else None)

    def make_classifier(self, config: EvaluationConfig) -> tuple[Classifier, Values]:
        """With the code versions of the model, if the classifier uses it."""
        classifier, code = load_classifier(config.classifier)(config.options), {}

        def load_extractor() -> FeatureExtractor:
            code.update(self._model.get_code_versions())
            return self._model.extractor

        classifier.bind(load_extractor)
        return classifier, code

    def get_base_support(self, scored_split: str) -> FeatureSplit:
        """The base split without the images that generalized episodes use as queries."""
        base = self.features.get_split("base", "--protocol generalized")
        rows, _ = partition_base_rows(base, self.features.splits[scored_split])
        return FeatureSplit({"features": base.features[rows]}, base.labels[rows], base.class_names)

    def _sample_episodes(self, sampling: SamplingConfig) -> SampledEpisodes:
        return sampling.sample(self.features.splits)

    def _fit_transform(self, name: str, generalized_split: str | None) -> Transform:
        def get_base() -> FeatureSplit:
            if generalized_split:
                return self.get_base_support(generalized_split)
            return self.features.get_split(self.base_name, f"The transform '{name}'")

        return Transform.fit(name, get_base, self.runtime.device)

    def _compute_predictions(self, config: EvaluationConfig) -> Predictions:
        task = f"{config.classifier} on {config.sampling.split}"
        return predict_ways(self._make_pipeline(config), self.get_episodes(config.sampling), task)

    @functools.cached_property
    def _model(self) -> Model:
        if "model" not in self.features.artifact.manifest["inputs"]:
            raise UsageError("These features come from no model of ours, so there is no 'head'.")
        return open_model(self.features.artifact.input("model"), self.runtime)

    def _make_pipeline(self, config: EvaluationConfig) -> Pipeline:
        name, device = config.sampling.split, self.runtime.device
        split, (classifier, _) = self.features.splits[name], self.make_classifier(config)
        if classifier.input_field not in split.fields:
            raise UsageError(
                f"The classifier {config.classifier} cannot score the {name} split, which has no "
                f"'{classifier.input_field}'."
            )
        sample, base_prototypes = None, None
        if self.generated and config.count:
            sample = self.generated.make_sampler(name, config.count, device)
            if config.source == "noise":
                sample = make_noise_sampler(sample, split.features.to(device), config.sampling.seed)
        rows, transform = split.fields[classifier.input_field], self.get_transform(config)
        if config.sampling.protocol == "generalized":
            rows = torch.cat([rows, self.features.splits["base"].features])
            base = self.get_base_support(name)
            labels = torch.from_numpy(base.labels).to(device)
            base_prototypes = compute_label_means(transform(base.features.to(device)), labels)
        return Pipeline(
            rows,
            device,
            transform,
            classifier,
            sample,
            config.count,
            config.weight,
            base_prototypes,
        )
