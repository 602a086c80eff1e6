"""Samples from a posterior of intra-class variance, added to each feature (VTL's eq. 13).

`variance=posterior` is the paper's form: N(μ, σ²) as a `vtl` model gives it for each image. That
posterior is trained to reconstruct the image's own feature map, which gives μ no reason to point
toward the class, and its samples do no better than noise.

Departure, and the default: `variance=classmates` fits the posterior to frozen base features, by
the likelihood of z_V = z' - z_I, where z' is the feature of a random classmate. It works on the
features of any extractor. Its mean is shrunk, since unseen classes lie elsewhere than the base
classes that it points to, and its samples come in antithetic pairs, whose noise cancels.
"""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.augmenters._fitting import ClassSampler, compute_rms, make_mlp, minimize_loss
from fscli.augmenters._interface import Augmenter, Source
from fscli.errors import UsageError
from fscli.features.format import Fields
from fscli.settings import Added, Options, Proportion

BATCH_SIZE = 256
MAX_ABS_LOGVAR = 12
"""Keeps the likelihood finite in a dimension that is constant within each class."""


class ClassmatePosterior(nn.Module):
    """Features [B, D] to μ and log σ² of the offset to a classmate, each [B, D]."""

    center: Tensor
    scale: Tensor

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.mlp = make_mlp(width, hidden, 2 * width, dropout=0.2)
        for parameter in self.mlp[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, z_i: Tensor) -> tuple[Tensor, Tensor]:
        mean, logvar = self.mlp((z_i - self.center) / self.scale).chunk(2, dim=-1)
        logvar = logvar.clamp(-MAX_ABS_LOGVAR, MAX_ABS_LOGVAR)
        return self.scale * mean, logvar + 2 * self.scale.log()


def compute_gaussian_nll(z_v: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
    """The mean negative log-likelihood of a dimension, without its constant."""
    return 0.5 * (logvar + (z_v - mean).square() * (-logvar).exp()).mean()


def sample_antithetic(like: Tensor, count: int) -> Tensor:
    """[n, count, D] for `like` [n, D]: ε, -ε, ε', -ε', ..., and 0 last if `count` is odd."""
    noise = like.new_zeros(len(like), count, like.shape[1])
    pair_count = count // 2
    noise[:, 0 : 2 * pair_count : 2].normal_()
    noise[:, 1::2] = -noise[:, 0 : 2 * pair_count : 2]
    return noise


class Vtl(Augmenter):
    check_settings = {"steps": 100, "hidden": 32}
    settings_without_base = {"variance": "posterior"}

    class Settings(Options):
        variance: Literal["classmates", "posterior", "prior"] = "classmates"
        """Fitted to base features; a `vtl` model's own, as in the paper; or N(0, I)."""
        mean_scale: Annotated[Proportion, Added(0.75)] = 0.75
        """The factor on μ, with `variance=classmates`."""
        temperature: Annotated[float, Field(ge=0), Added(1.0)] = 1.0
        """The factor on σ."""
        steps: Annotated[int, Field(ge=1), Added(600)] = 600
        """Steps of the fit."""
        hidden: Annotated[int, Field(ge=1, le=65_536), Added(256)] = 256
        """Hidden units of the fitted posterior."""
        lr: Annotated[float, Field(gt=0), Added(1e-3)] = 1e-3
        """Adam's initial learning rate."""

    def __init__(self, settings: Settings, source: Source) -> None:
        super().__init__(settings, source)
        is_fitted = settings.variance == "classmates"
        self.posterior = (
            ClassmatePosterior(source.dimensions, settings.hidden) if is_fitted else None
        )

    def fit(self, source: Source) -> None:
        if (posterior := self.posterior) is None:
            return
        features, labels = source.base_tensors()
        posterior.center = features.mean(dim=0)
        posterior.scale = compute_rms(features - posterior.center)
        base = ClassSampler(features, labels)

        def compute_loss() -> Tensor:
            z_i, classmate = base.sample_pairs(BATCH_SIZE)
            return compute_gaussian_nll(classmate - z_i, *posterior(z_i))

        minimize_loss("vtl", posterior, self.settings.lr, self.settings.steps, compute_loss)

    def generate(self, images: Fields, count: int) -> Tensor:
        z_i = images["features"]
        if self.posterior is None:
            mean, logvar = self._get_model_distribution(images)
            epsilon = torch.randn_like(z_i[:, None].expand(-1, count, -1))
        else:
            mean, logvar = self.posterior(z_i)
            mean, epsilon = self.settings.mean_scale * mean, sample_antithetic(z_i, count)
        sigma = self.settings.temperature * (logvar / 2).exp()
        return z_i[:, None] + (mean[:, None] + sigma[:, None] * epsilon)  # eq. 13

    def _get_model_distribution(self, images: Fields) -> tuple[Tensor, Tensor]:
        if self.settings.variance == "prior":
            zeros = torch.zeros_like(images["features"])
            return zeros, zeros
        if not {"mean", "logvar"} <= images.keys():
            raise UsageError(
                "variance=posterior needs the fields 'mean' and 'logvar', which a model from "
                f"`pretrain --method vtl` extracts; these features have: {', '.join(images)}. "
                "Use variance=classmates."
            )
        return images["mean"], images["logvar"]
