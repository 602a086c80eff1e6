"""Our own generator: it predicts, from one image, the prototype that best classifies its class.

MFGN's decoder minimizes the squared error to a classmate, most of which a cosine classifier
ignores. This network is trained by the cross-entropy of that classifier itself, on 1-shot episodes
of frozen base features. A backbone has memorized its base images, whose features therefore vary
less than an unseen class's, so each feature in the fit gets another image's deviation added.

Shapes: E episodes, W ways, D features.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.augmenters._fitting import ClassSampler, ResidualMlp, minimize_loss
from fscli.augmenters._interface import Augmenter, Source
from fscli.features.format import Fields, apply_signed_power, compute_label_means
from fscli.settings import Options

BATCH_SIZE = 256
"""Support rows in a step, and as many queries."""


def compute_episode_loss(prototypes: Tensor, queries: Tensor, inverse_temperature: float) -> Tensor:
    """The cross-entropy of every query against each episode's prototypes. Both are [E, W, D]."""
    cosines = F.normalize(queries, dim=-1).flatten(0, 1) @ F.normalize(prototypes, dim=-1).mT
    log_probabilities = (inverse_temperature * cosines).log_softmax(dim=-1)
    return -log_probabilities.unflatten(1, queries.shape[:2]).diagonal(dim1=2, dim2=3).mean()


def embed_features(features: Tensor) -> Tensor:
    """The transform `power+l2`."""
    return F.normalize(apply_signed_power(features), dim=-1)


class Rectifier(Augmenter):
    check_settings = {"steps": 100, "hidden": 32}

    class Settings(Options):
        noise: float = Field(1.2, ge=0)
        """The factor on the within-class deviation that is added to each row in the fit."""
        inverse_temperature: float = Field(8, gt=0)
        """The factor on the cosines in the loss."""
        steps: int = Field(400, ge=1)
        """Steps of the fit."""
        hidden: int = Field(256, ge=1, le=65_536)
        """Hidden units."""
        dropout: float = Field(0.3, ge=0, lt=1)
        """Their dropout during the fit."""
        lr: float = Field(2e-3, gt=0)
        """Adam's initial learning rate."""

    def __init__(self, settings: Settings, source: Source) -> None:
        super().__init__(settings, source)
        self.network = ResidualMlp(source.dimensions, settings.hidden, settings.dropout)
        self.network.reset_to_identity()

    def fit(self, source: Source) -> None:
        settings, network = self.settings, self.network
        features, labels = source.base_tensors()
        standard = network.fit_standardization(embed_features(features))
        base = ClassSampler(standard, labels)
        deviations = standard - compute_label_means(standard, labels)[labels]

        def compute_loss() -> Tensor:
            classes = base.sample_distinct_classes(BATCH_SIZE)
            classes = classes.expand(2, BATCH_SIZE // len(classes), -1)
            rows = torch.randint(len(deviations), classes.shape, device=classes.device)
            support, queries = base.sample_features(classes) + settings.noise * deviations[rows]
            return compute_episode_loss(network(support), queries, settings.inverse_temperature)

        minimize_loss("rectifier", network, settings.lr, settings.steps, compute_loss)

    def generate(self, images: Fields, count: int) -> Tensor:
        features, network = images["features"], self.network
        direction = F.normalize(network(network.standardize(embed_features(features))), dim=-1)
        # The loss fixes only the direction from the center. The point in that direction on the
        # unit sphere is the one that `power+l2+center` maps back to it.
        projection = (direction * network.center).sum(dim=-1, keepdim=True)
        discriminant = projection.square() + 1 - network.center.square().sum()
        unit = network.center + (discriminant.clamp(min=0).sqrt() - projection) * direction
        generated = apply_signed_power(unit, 2) * features.abs().sum(dim=-1, keepdim=True)
        return generated[:, None].repeat(1, count, 1)
