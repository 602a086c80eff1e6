"""The contracts of methods and backbones, checked by training them through the stages."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from fscli.backbones._interface import Backbone
from fscli.checks.generated_data import CLASS_COUNT, IMAGE_SIZE
from fscli.checks.outcomes import require, require_close, require_shape
from fscli.errors import FscliError
from fscli.methods._interface import EpisodicMethod, Method
from fscli.models.extractor import FeatureExtractor
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from fscli.stages.pretrain import pretrain
from fscli.store.artifacts import HISTORY, Artifact

MIN_ACCURACY = 45
"""In percent, 5-way 1-shot. An untrained Conv4 scores about 25."""
LEARNING_ATTEMPTS = ({"epochs": 3, "lr": 1e-2}, {"epochs": 12, "lr": 3e-3}, {"epochs": 30})
"""Tried in turn until one is enough. The last has the method's own optimizer and rate."""


class _Interruption(BaseException):
    pass


class TrainingContracts:
    def __init__(
        self, method: type[Method], backbone: type[Backbone] | None, data: Artifact, directory: Path
    ) -> None:
        """Without `backbone`, the method trains a narrow Conv4."""
        self.method, self.data, self.directory = method, data, directory
        self.settings: dict[str, Any] = {"method": method, "backbone": backbone or "conv4"}
        self.settings |= {} if backbone else {"backbone.widths": (16, 16, 16, 16)}
        stage = {"crop": "none", "flip": False, "jitter": 0, "precision": "fp32", "keep": "last"}
        stage |= {"batch_size": 1 if issubclass(method, EpisodicMethod) else 16}
        self.settings |= {f"stage.{name}": value for name, value in stage.items()}
        if issubclass(method, EpisodicMethod):
            self.settings |= {"method.ways": CLASS_COUNT, "method.shots": 1, "method.queries": 3}
        for scope, component in {"method": method, "backbone": backbone or Backbone}.items():
            self.settings |= {f"{scope}.{k}": v for k, v in component.check_settings.items()}

    def list_checks(self) -> dict[str, Callable[[], str]]:
        return {
            "shapes": self.check_shapes,
            "independence": self.check_independence,
            "resume": self.check_resume,
            "learning": self.check_learning,
        }

    def check_shapes(self) -> str:
        images = _make_images(3)
        fields = self._extractor.extract_features(images)
        require("features" in fields, "extract_features returns no 'features'.")
        dimensions = self._extractor.backbone.dimensions
        require_shape("'features'", fields["features"], (len(images), dimensions))
        for name, values in fields.items():
            require(len(values) == len(images), f"'{name}' does not have a row for each image.")
        if self._has_head():
            require_shape(
                "score's output", self._score(*self._make_episodes()), (2, 3, CLASS_COUNT)
            )
        return f"{dimensions} features"

    def check_independence(self) -> str:
        images = _make_images(4)
        together, alone = (self._extractor.extract_features(x) for x in (images, images[2:3]))
        message = "An image's features depend on the others in its batch"
        require_close(alone["features"], together["features"][2:3], message)
        if not self._has_head():
            return "of the other images"
        support, query = self._make_episodes()
        scores = self._score(support, query)
        message = "An episode's scores depend on the other episodes"
        require_close(self._score(support[1:], query[1:]), scores[1:], message)
        if self._extractor.transductive:
            return "of the other images and episodes; transductive"
        single = torch.cat([self._score(support, one) for one in query.split(1, dim=1)], dim=1)
        require_close(
            single, scores, "A query's scores depend on the others, but transductive is False"
        )
        return "of the other images, episodes and queries"

    def check_resume(self) -> str:
        def interrupt(module: nn.Module, arguments: Any) -> None:
            if type(module) is self.method and arguments[0].progress > 0.5:
                raise _Interruption

        expected = self._short_model.manifest["files"]
        try:
            with register_module_forward_pre_hook(interrupt):
                self._train_briefly("resumed")
        except _Interruption:
            require(
                self._train_briefly("resumed").manifest["files"] == expected,
                "A resumed run gives other weights. Keep all state in parameters and buffers, read "
                "the step from batch.step, and draw random numbers only with torch.",
            )
        return "to the same bytes"

    def check_learning(self) -> str:
        accuracies = []
        for attempt in LEARNING_ATTEMPTS:
            optimizer = {"optimizer": "adam", "weight_decay": 0} if "lr" in attempt else {}
            settings = {"schedule": "cosine", "validations": 1, "val_episodes": 12}
            model = self._train("learning", **attempt | optimizer | settings)
            losses = [
                json.loads(line)["loss"] for line in model.file(HISTORY).read_text().splitlines()
            ]
            accuracies.append(model.summary["val_accuracy"])
            if accuracies[-1] >= MIN_ACCURACY and losses[-1] < losses[0]:
                return f"{accuracies[-1]:.0f}% after {attempt['epochs']} epochs"
        raise FscliError(
            f"On five easy textures the loss went from {losses[0]:.3g} to {losses[-1]:.3g}, and "
            f"the best accuracy was {max(accuracies):.0f}%. Expected a falling loss and "
            f"{MIN_ACCURACY}%."
        )

    def _train(self, workspace: str, **settings: Any) -> Artifact:
        values = self.settings | {f"stage.{name}": value for name, value in settings.items()}
        return pretrain(self.data, workdir=self.directory / workspace, device="cpu", **values)

    def _train_briefly(self, workspace: str) -> Artifact:
        """A checkpoint precedes each validation, so the second epoch resumes from one."""
        batch_size = 5 * self.settings["stage.batch_size"]
        return self._train(
            workspace, epochs=2, validations=2, val_episodes=2, batch_size=batch_size
        )

    @functools.cached_property
    def _short_model(self) -> Artifact:
        return self._train_briefly("uninterrupted")

    @functools.cached_property
    def _extractor(self) -> FeatureExtractor:
        return open_model(self._short_model, Runtime.choose("cpu", "fp32")).extractor

    def _has_head(self) -> bool:
        return type(self._extractor).score is not FeatureExtractor.score

    def _make_episodes(self) -> tuple[Tensor, Tensor]:
        """Two episodes of two shots and three queries."""
        images = _make_images(2 * (2 * CLASS_COUNT + 3))
        rows = self._extractor.extract_features(images)[self._extractor.head_input]
        support, query = rows.unflatten(0, (2, -1)).split([2 * CLASS_COUNT, 3], dim=1)
        return support.unflatten(1, (CLASS_COUNT, 2)), query

    @torch.no_grad()
    def _score(self, support: Tensor, query: Tensor) -> Tensor:
        return self._extractor.score(support, query)


def _make_images(count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    brightness = torch.rand(count, 3, 1, 1, generator=generator)
    return brightness * torch.rand(count, 3, IMAGE_SIZE, IMAGE_SIZE, generator=generator)
