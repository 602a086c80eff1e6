"""What a training method is: a module that turns a batch into a loss.

Shapes: B batch, E episodes, W ways, K shots, Q queries in an episode, D features.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.errors import UsageError
from fscli.features.format import Fields
from fscli.images.batches import Batch, Episodic, Sampler, Shuffled
from fscli.methods import METHODS
from fscli.models.extractor import FeatureExtractor
from fscli.settings import Options, Values
from fscli.store.provenance import DEFAULT_AUGMENTER, DEFAULT_EVALUATION

Terms = dict[str, Tensor]
"""`loss`, and any other scalars to log."""


class Method(FeatureExtractor):
    """An extractor with its training heads. A subclass adds those, and `forward`."""

    defaults: Values = {}
    """The paper's training settings."""
    backbone_defaults: dict[str, Values] = {}
    """The paper's form of each backbone, and any other settings that depend on the backbone."""
    small_data_defaults: dict[str, Values] = {}
    """What replaces those, for each backbone, where the training images are few."""
    evaluation: Values = DEFAULT_EVALUATION
    """Its test-time procedure, as settings of `eval-episodes`."""
    averages_views = False
    """Whether a feature is by default the mean over views like those of training."""
    augmenter = DEFAULT_AUGMENTER
    """What `augment` uses unless told otherwise."""
    crops = "padded", "resized"
    """Its `crop` for images of up to 40 px, and for larger ones."""
    any_size = False
    """Whether it can train on smaller images than it is tested on, given a head that pools."""
    class_names: list[str] | None = None
    """Of the classes that its labels index, if its architecture records them."""
    seen_classes: Sequence[str] = ()
    """The classes that it, or a model that it started from, was trained on."""

    def __init__(self, backbone: Backbone, settings: Any, classes: int) -> None:
        super().__init__(backbone, settings)

    @classmethod
    def get_size_defaults(
        cls, backbone: str, image_size: int, image_count: int, request: Mapping[str, Any]
    ) -> Values:
        """Defaults that follow from the training images, for a run from random weights."""
        return {}

    @classmethod
    def compute_limits(cls, values: Values, classes: int, smallest_class: int) -> Values:
        """Lower values for those settings in `values` that exceed what the data allows."""
        return {}

    def sampler(self) -> Sampler:
        """Which images each step sees."""
        return Shuffled()

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        """What is trained, each with its multiple of the learning rate."""
        return [(self.parameters(), 1.0)]

    def make_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer | None:
        """Its own optimizer for these parameter groups, or None for the `optimizer` setting's.

        Before each step, the loop sets every group's `lr` from the schedule.
        """
        return None

    def load_training_inputs(self) -> None:
        """Read any files that its settings name. Called before training, and never on loading."""

    def start_from(self, parent: FeatureExtractor) -> None:
        """Take what it needs from the model that `--init` names."""
        self.backbone.layers.load_state_dict(parent.backbone.layers.state_dict())

    def forward(self, batch: Batch) -> Terms:
        """It must not read a tensor's value in Python, or CUDA graphs cannot replay it."""
        raise NotImplementedError


class EpisodeSettings(Options):
    ways: int = Field(5, ge=2)
    """Classes in a training episode."""
    shots: int = Field(5, ge=1)
    """Support images of each."""
    queries: int = Field(15, ge=1)
    """Query images of each."""


class EpisodicMethod(Method):
    """Trains `score` on episodes. The batch size counts episodes."""

    Settings: type[EpisodeSettings] = EpisodeSettings
    defaults: Values = {
        "epochs": 100,
        "batch_size": 1,
        "optimizer": "adam",
        "lr": 1e-3,
        "weight_decay": 0,
        "schedule": "cosine",
        "validations": 10,
        "val_episodes": 200,
    }
    evaluation: Values = {"classifier": "head", "transform": "none"}

    @classmethod
    def compute_limits(cls, values: Values, classes: int, smallest_class: int) -> Values:
        shots = min(values["shots"], max(1, smallest_class // 2))
        maxima = {"ways": classes, "shots": shots, "queries": smallest_class - shots}
        if maxima["queries"] < 1:
            raise UsageError(
                "Episodic training needs 2 or more images per base class; the smallest class has "
                f"{smallest_class}."
            )
        if values["shots"] + values["queries"] <= smallest_class:
            maxima = {"ways": classes}
        return {name: limit for name, limit in maxima.items() if values[name] > limit}

    def sampler(self) -> Sampler:
        return Episodic(self.settings.ways, self.settings.shots + self.settings.queries)

    def encode(self, images: Tensor) -> Tensor:
        """What `score` takes, for each image."""
        return self.extract_features(images)[self.head_input]

    def encode_episodes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The support [E, W, K, ...] and the queries [E, Q, ...], which are sorted by way."""
        encoded = self.encode(batch.images.flatten(0, 2)).unflatten(0, batch.labels.shape)
        support, query = encoded.split([self.settings.shots, self.settings.queries], dim=2)
        return support, query.flatten(1, 2)

    def forward(self, batch: Batch) -> Terms:
        return self.compute_terms(self.score(*self.encode_episodes(batch)))

    def compute_terms(self, scores: Tensor) -> Terms:
        """The loss and the accuracy of scores [E, Q, W] whose queries are sorted by way."""
        targets = make_way_labels(scores.unflatten(1, (scores.shape[2], -1))).flatten()
        scores = scores.flatten(0, 1)
        accuracy = (scores.argmax(dim=1) == targets).float().mean()
        return {"loss": self.criterion(scores, targets), "accuracy": accuracy}

    def criterion(self, scores: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(scores, targets)


class LocalMethod(EpisodicMethod):
    """Scores feature maps [..., C, h, w], which keep a descriptor for each position."""

    head_input = "maps"

    def extract_features(self, images: Tensor) -> Fields:
        maps = self.backbone.maps(images)
        return {"features": self.backbone.embed(maps), "maps": maps}


def to_descriptors(maps: Tensor) -> Tensor:
    """[..., C, h, w] to [..., h w, C]"""
    return maps.flatten(-2).mT


def make_way_labels(grouped: Tensor) -> Tensor:
    """[E, W, K, ...] to the way of each of its rows, [E, W K]."""
    episodes, ways, count = grouped.shape[:3]
    return (torch.arange(ways * count, device=grouped.device) // count).expand(episodes, -1)


def load_method(name: str) -> type[Method]:
    return METHODS.load(name)
