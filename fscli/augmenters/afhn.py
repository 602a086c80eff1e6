"""AFHN (Li et al. 2020, Adversarial Feature Hallucination Networks): a conditional WGAN-GP.

Two regularizers join the adversarial loss: real queries must be classified by their cosines to the
fakes, and two fakes must differ as much as their noises do. No official code was found.

Departures: the features are frozen; the condition is one support image, not the mean of a class's,
so that what is generated can be stored for each image; the network is narrower; there are 20 fakes
an image; and the last ReLU is left out where the features can be negative.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.augmenters._fitting import ScheduledAdam, load_scaled_base, make_mlp, run_steps
from fscli.augmenters._interface import Augmenter, Source
from fscli.features.format import Fields
from fscli.settings import Options

NOISE_SIZE = 64
BATCH_SIZE = 64
CRITIC_STEPS = 3
PENALTY_WEIGHT = 10


def compute_collapse_loss(fakes: Tensor, noises: Tensor) -> Tensor:
    """The anti-collapse term, from two of each: [2, B, ...]."""
    distances = [1 - F.cosine_similarity(first, second) for first, second in (fakes, noises)]
    return 1 / (distances[0] / distances[1]).mean().clamp(min=1e-6)


class Afhn(Augmenter):
    per_image = 20
    check_settings = {"steps": 300, "hidden": 128, "lr": 5e-3}

    class Settings(Options):
        hidden: int = Field(512, ge=1, le=65_536)
        """Hidden units in the generator and the critic."""
        steps: int = Field(1000, ge=1)
        """Steps of the generator. The critic takes three for each."""
        lr: float = Field(1e-3, gt=0)
        """Adam's initial learning rate."""

    scale: Tensor
    lower_bound: Tensor

    def __init__(self, settings: Settings, source: Source) -> None:
        super().__init__(settings, source)
        width = source.dimensions
        self.generator = make_mlp(width + NOISE_SIZE, settings.hidden, width)
        self.critic = make_mlp(2 * width, settings.hidden, 1)

    def fit(self, source: Source) -> None:
        settings = self.settings
        self.base, scale = load_scaled_base(source)
        self.register_buffer("scale", scale)
        self.register_buffer(
            "lower_bound", torch.where(self.base.features.min() >= 0, 0, -torch.inf)
        )
        generator_optimizer = ScheduledAdam(self.generator, settings.lr, settings.steps, beta=0.5)
        critic_optimizer = ScheduledAdam(
            self.critic, settings.lr, CRITIC_STEPS * settings.steps, beta=0.5
        )

        def step() -> None:
            for _ in range(CRITIC_STEPS):
                critic_optimizer.step(self._compute_critic_loss())
            generator_optimizer.step(self._compute_generator_loss())

        run_steps("afhn", self.generator, settings.steps, step)

    def _generate_fakes(self, condition: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """[count, B, D], and their noises."""
        noises = torch.randn(count, len(condition), NOISE_SIZE, device=condition.device)
        fakes = self.generator(torch.cat([condition.expand(count, -1, -1), noises], dim=-1))
        return fakes.clamp(min=self.lower_bound), noises

    def _score_features(self, features: Tensor, condition: Tensor) -> Tensor:
        return self.critic(torch.cat([features, condition.expand_as(features)], dim=-1))

    def _compute_critic_loss(self) -> Tensor:
        condition, real = self.base.sample_pairs(BATCH_SIZE)
        with torch.no_grad():
            fake = self._generate_fakes(condition, 1)[0][0]
        interpolated = real.lerp(fake, torch.rand_like(real[:, :1])).requires_grad_()
        total_score = self._score_features(interpolated, condition).sum()
        (gradient,) = torch.autograd.grad(total_score, interpolated, create_graph=True)
        gap = self._score_features(fake, condition) - self._score_features(real, condition)
        return gap.mean() + PENALTY_WEIGHT * (gradient.norm(dim=1) - 1).square().mean()

    def _compute_generator_loss(self) -> Tensor:
        classes = self.base.sample_distinct_classes(BATCH_SIZE)
        condition, queries = self.base.sample_features(classes), self.base.sample_features(classes)
        fakes, noises = self._generate_fakes(condition, 2)
        cosines = F.normalize(queries, dim=-1) @ F.normalize(fakes, dim=-1).mT
        classification = -cosines.log_softmax(dim=-1).diagonal(dim1=1, dim2=2).mean()
        return (
            -self._score_features(fakes, condition).mean()
            + classification
            + compute_collapse_loss(fakes, noises)
        )

    def generate(self, images: Fields, count: int) -> Tensor:
        return self.scale * self._generate_fakes(images["features"] / self.scale, count)[
            0
        ].transpose(0, 1)
