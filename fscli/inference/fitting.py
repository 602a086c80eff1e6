"""From a support, unlabeled images and prompts on disk to a predictor."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.augmenters._interface import Source, load_augmenter
from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Layer, Request, Resolved
from fscli.errors import UsageError, format_truncated_list
from fscli.evaluation.transforms import Transform
from fscli.features.format import Fields
from fscli.inference.decision_rule import DecisionRule, RuleFitter
from fscli.inference.encoder import CachedModel, EncodedImages, Encoder
from fscli.inference.head import HeadFitter
from fscli.inference.lazy_model import LazyModel
from fscli.inference.near_copies import group_near_copies, warn_of_near_copies
from fscli.inference.neighbor_graph import MAX_NODE_COUNT
from fscli.inference.predictor import Examples, Predictor
from fscli.inference.settings import FitSettings, OutputSettings, resolve_settings
from fscli.inference.support_set import SupportSet
from fscli.inference.text_model import TextModel
from fscli.inference.training_files import TrainingFiles, check_unlabeled_count
from fscli.runtime.devices import Runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import PathLike


@dataclass(frozen=True)
class PredictorBuilder:
    """The models and the settings, before any image is read."""

    encoder: Encoder
    resolved: Resolved
    text_model: TextModel | None

    @classmethod
    def create(
        cls,
        request: Request,
        model: PathLike | None,
        runtime: Runtime,
        cache_directory: Path,
        names_only: bool = False,
    ) -> "PredictorBuilder":
        resolved = resolve_settings(request)
        settings, output = resolved.get(FitSettings), resolved.get(OutputSettings)
        location = runtime, output.precision, cache_directory
        text_model = TextModel(settings.text_model, *location) if settings.text_prior else None
        joint_model = text_model.image_model if text_model else None
        if names_only and joint_model:
            return cls(
                Encoder(joint_model, joint_model, output.skip_unreadable), resolved, text_model
            )
        lazy_model = LazyModel.from_name(model, settings.size, *location)
        resolved = resolve_settings(
            request, [Layer("method", lazy_model.description.default_settings)]
        )
        image_model = CachedModel(lazy_model, resolved.get(FitSettings), cache_directory)
        return cls(Encoder(image_model, joint_model, output.skip_unreadable), resolved, text_model)

    @torch.no_grad()
    def fit(self, files: TrainingFiles, query: Tensor | None = None) -> tuple[Predictor, list[str]]:
        """The predictor, and the digests of the unlabeled images that it used.

        `query` has the features of the images to label, for a transductive classifier.
        """
        settings, output = self.resolved.get(FitSettings), self.resolved.get(OutputSettings)
        names = list(files.descriptions)
        text = self.text_model.encode_classes(files.descriptions) if self.text_model else None
        if not files.classes:
            rule = DecisionRule(Transform([]), text_features=text)
            return Predictor(names, self.encoder, rule, None, output, text_weight=1), []
        images, support = self._encode_support(files.classes)
        unlabeled = self._encode_unlabeled(files.unlabeled)
        classifier = load_classifier(settings.classifier)
        fitter = RuleFitter.create(
            HeadFitter(
                classifier(self.resolved.component_options["classifier"]), settings.generated_weight
            ),
            settings.transform,
            images.fields["features"],
            unlabeled.fields.get("features"),
        )
        generated = self._generate_features(images.fields) if settings.generated_weight else None
        rule, held_out, text_weight = fitter.fit(
            replace(support, generated=generated), images.fields, text, query
        )
        if text is not None:
            log.info(f"The class names get the weight {text_weight:.2f}.")
        encoder = self.encoder if text_weight else replace(self.encoder, joint_model=None)
        examples = Examples(images.paths, images.digests, support, held_out)
        return Predictor(names, encoder, rule, examples, output, text_weight), unlabeled.digests

    def _encode_support(self, classes: dict[str, list[Path]]) -> tuple[EncodedImages, SupportSet]:
        indices = {str(p): index for index, paths in enumerate(classes.values()) for p in paths}
        images = self.encoder.encode([Path(path) for path in indices], "Reading the support")
        labels = torch.tensor([indices[path] for path in images.paths], dtype=torch.int64)
        counts = labels.bincount(minlength=len(classes))
        if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
            raise UsageError(
                f"These classes have no readable photo: {format_truncated_list(empty)}."
            )
        features, signatures = F.normalize(images.fields["features"]), images.fields["signature"]
        groups = group_near_copies(features, signatures, images.digests, labels)
        warn_of_near_copies(images.paths, images.digests, signatures, labels, groups)
        return images, SupportSet(features, labels, groups)

    def _encode_unlabeled(self, paths: Sequence[Path]) -> EncodedImages:
        if len(paths) > MAX_NODE_COUNT:
            log.info(f"Learning from {MAX_NODE_COUNT:,} of the {len(paths):,} unlabeled images.")
            paths = sorted(random.Random(0).sample(paths, MAX_NODE_COUNT))
        encoder = replace(self.encoder, joint_model=None)
        images = encoder.encode(paths, "Reading the unlabeled images")
        if paths:
            check_unlabeled_count(len(images.paths))
        return images

    def _generate_features(self, fields: Fields) -> Tensor:
        """[S, M, D], from the generator that was trained with the model."""
        lazy_model = self.encoder.image_model.model
        model, runtime = lazy_model.accelerated, lazy_model.runtime

        def refuse() -> NoReturn:
            raise UsageError(
                "generated_weight above 0 needs a model that was trained with its generator, as "
                f"by --method mfgn or vtl. {model.label} has none."
            )

        if model.record.method != model.record.augmenter and not model.record.has_generator:
            refuse()
        kind, dimensions = load_augmenter(model.record.augmenter), fields["features"].shape[1]
        source = Source(dimensions, runtime.device, refuse, model.extractor.get_generator)
        runtime.reseed("predict")
        on_device = {name: values.to(runtime.device) for name, values in fields.items()}
        augmenter = kind.create_fitted(kind.Settings(**kind.settings_without_base), source)
        return augmenter.generate(on_device, kind.per_image).cpu()
