"""One result: what its identity holds, and how its payload and summary are computed."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Resolved
from fscli.evaluation.copies import has_copies
from fscli.evaluation.episodes import EpisodeIndices
from fscli.evaluation.evaluator import EvaluationConfig, Evaluator
from fscli.evaluation.results import write_episodes
from fscli.evaluation.statistics import estimate_mean
from fscli.evaluation.transforms import AUTO, needs_base
from fscli.evaluation.verdict import compare_with_controls
from fscli.features.format import FeatureSplit
from fscli.runtime.progress import log
from fscli.settings import Values
from fscli.store.plan import Plan
from fscli.store.workspace import PendingArtifact

MAX_TRUNCATED_FRACTION = 0.25
"""Of imbalanced episodes in which a class gave all its images, above which a warning is logged."""


@dataclass(frozen=True)
class ResultJob:
    config: EvaluationConfig
    resolved: Resolved
    evaluator: Evaluator

    @property
    def _split(self) -> FeatureSplit:
        return self.evaluator.features.splits[self.config.sampling.split]

    @property
    def _is_tuned(self) -> bool:
        is_auto_weight = self.config.count and self.resolved.values["generated_weight"] == "auto"
        return bool(is_auto_weight) or self.config.transform == AUTO

    @property
    def _depends_on_domain(self) -> bool:
        is_cross_domain = self.evaluator.features.artifact.provenance.is_cross_domain
        return is_cross_domain and (self._is_tuned or needs_base(self.config.transform))

    def make_plan(self) -> Plan:
        config, evaluator, sampling = self.config, self.evaluator, self.config.sampling
        # Without generated features, it is the same result whichever artifact was named.
        generated = evaluator.generated if config.count else None
        origin = (generated or evaluator.features).artifact
        shape = f"{sampling.shape.ways}w{sampling.shape.shots}s"
        episodes = {"standard": shape, "generalized": f"generalized-{shape}"}
        label = episodes.get(sampling.protocol, sampling.protocol)
        _, code = evaluator.make_classifier(config)
        return Plan(
            "result",
            f"{origin.label}-{label}-{config.classifier.rpartition(':')[2]}",
            self._get_settings(),
            {origin.kind: origin},
            resolved=self.resolved,
            code=code | ({"eval-episodes": 2} if self._differs_from_format_1() else {}),
            execution=evaluator.runtime.describe(),
        )

    def _get_settings(self) -> Values:
        """One cell of the grid, without the settings that cannot affect it."""
        config, evaluator = self.config, self.evaluator
        validation = evaluator.features.splits.get(evaluator.val_name) if self._is_tuned else None
        sampled_splits = (split for split in (self._split, validation) if split)
        has_effect = {
            "generated_weight": config.count,
            "verdict": config.count,
            "precision": not load_classifier(config.classifier).takes_features,
            "exclude_copies": any(has_copies(split.duplicate_groups) for split in sampled_splits),
            "fit_on": self._depends_on_domain,
        }
        shape = asdict(config.sampling.shape)
        if config.sampling.protocol == "meta-dataset":
            shape |= dict.fromkeys(("ways", "shots", "queries"))
        cell = {"classifier": config.classifier, "transform": config.transform}
        values = self.resolved.values | shape | cell | {"per_image": config.count}
        return {name: value for name, value in values.items() if has_effect.get(name, True)}

    def _differs_from_format_1(self) -> bool:
        """Whether 0.3.0 would have stored other predictions or marks for the same settings."""
        evaluator, sampling = self.evaluator, self.config.sampling
        recorded = evaluator.features.artifact.provenance.count_seen_classes(sampling.split)
        return (
            self._is_tuned
            or self._depends_on_domain
            or not sampling.is_legacy(self._split)
            or has_copies(self._split.duplicate_groups)
            or bool(evaluator.cross_split_copies.get(sampling.split))
            or evaluator.seen_classes[sampling.split] != recorded
        )

    def write(self, pending: PendingArtifact) -> Values:
        settings, evaluator, sampling = self._get_settings(), self.evaluator, self.config.sampling
        config = evaluator.resolve_auto_values(
            self.config, self.resolved.values["generated_weight"]
        )
        configs: dict[str | None, EvaluationConfig] = {}
        if settings.get("verdict"):
            configs = {"none": config.remove_generated(), "noise": replace(config, source="noise")}
        episodes, outcomes = evaluator.get_episodes(sampling), {}
        for control, variant in (configs | {None: config}).items():
            predictions = evaluator.predict(variant)
            outcomes[control] = predictions, episodes.compute_accuracies(predictions)
        class_names = {"class_names": self._split.class_names}
        if sampling.protocol == "generalized":
            class_names["base_class_names"] = evaluator.features.splits["base"].class_names
        write_episodes(pending, vars(episodes), class_names, outcomes)
        if sampling.shape.imbalance and isinstance(episodes, EpisodeIndices):
            self._warn_if_truncated(episodes)

        predictions, accuracies = outcomes[None]
        controls = {name: outcome[1] for name, outcome in outcomes.items() if name}
        verdict = controls and compare_with_controls(accuracies, controls, config.weight == 0)
        accuracy, ci95 = estimate_mean(accuracies)
        images_id = self._get_images_id()
        shown = ("ways", "shots", "episodes", "protocol", "classifier", "per_image")
        return {
            "accuracy": accuracy,
            "ci95": ci95,
            **episodes.summarize(predictions),
            **{name: settings[name] for name in shown},
            "transductive": evaluator.make_classifier(config)[0].transductive,
            "transform": config.transform,
            "weight": config.weight if config.count else None,
            "verdict": verdict or None,
            **self._summarize_data(),
            "images_id": images_id,
            "episodes_id": sampling.compute_id(images_id, self._split, episodes),
        }

    def _summarize_data(self) -> Values:
        """The fields of `EvaluationRecord`."""
        evaluator, sampling, split = self.evaluator, self.config.sampling, self._split
        generated = evaluator.generated if self.config.count else None
        uses_target = (
            (self._depends_on_domain and self.resolved.values["fit_on"] == "target")
            or sampling.protocol == "generalized"
            or (generated is not None and generated.artifact.summary.get("tuned_on_target", True))
        )
        return {
            "classes": len(split.class_names),
            "images": len(split.labels),
            "seen_classes": evaluator.seen_classes,
            "cross_split_copies": evaluator.cross_split_copies.get(sampling.split, 0),
            "copies_allowed": not sampling.exclude_copies and has_copies(split.duplicate_groups),
            "tuned_on_target": evaluator.features.artifact.provenance.is_cross_domain
            and uses_target,
        }

    def _get_images_id(self) -> str:
        """Features that name neither their data nor their images pair with no others."""
        features, split = self.evaluator.features.artifact, self.config.sampling.split
        if split == "base" and features.settings.get("max_base_per_class"):
            return features.digest
        data = features.manifest["inputs"].get("data", {})
        return data.get("digest") or features.summary.get("images_ids", {}).get(
            split, features.digest
        )

    def _warn_if_truncated(self, episodes: EpisodeIndices) -> None:
        shape, labels = self.config.sampling.shape, self._split.labels
        sizes, sample = np.bincount(labels), episodes.query[:1000]
        is_exhausted = [
            (np.bincount(labels[query.ravel()], minlength=len(sizes)) + shape.shots >= sizes).any()
            for query in sample
        ]
        if (fraction := np.mean(is_exhausted)) > MAX_TRUNCATED_FRACTION:
            log.warning(
                f"In {fraction:.0%} of the episodes a class has no more images to give, so they "
                f"are more balanced than --imbalance {shape.imbalance:g} means. Lower --queries."
            )
