"""Variational Transfer Learning (Xu, Huang, Athar and Samaras 2020).

A feature is z = z_I + z_V (eq. 1): a class-specific part, and an intra-class variance whose
posterior N(μ, σ²) a variational autoencoder learns on the feature map X.

Where the paper is silent we follow its released code: the layers of the encoder and decoder, and
the detached target. We follow the paper in letting the reconstruction train z_V, unless
`detach_variance` is set.

Departures that we share with the released code: the classifier is a cosine classifier, where eq. 2
has a dot product (`scale=0`); the encoder and decoder learn at a tenth of the paper's one rate; and
the reconstruction error is a mean times `reconstruction`, where eq. 7 has a sum. Against a summed
KL, that mean makes the prior the optimal posterior. The sum keeps the backbone from learning to
classify, unless `detach_backbone` is set. Our own departure: the random crop is a padded shift.
"""

import math
from collections.abc import Iterable
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone, channels_last
from fscli.features.format import Fields
from fscli.images.batches import Batch
from fscli.methods._interface import Method, Terms
from fscli.methods._layers import CosineLinear
from fscli.settings import Added, Options

ACTIVE_VARIANCE = 0.01


def _make_conv_blocks(channels: int) -> nn.Sequential:
    blocks = nn.Sequential()
    for _ in range(3):
        convolution = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        blocks.extend([convolution, nn.BatchNorm2d(channels), nn.PReLU(channels)])
    return blocks


def compute_kl_terms(z_v: Tensor, mean: Tensor, logvar: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 8: index-code mutual information, total correlation and dimension-wise KL.

    q(z) is estimated as the mixture of the batch's posteriors. The constant of the Gaussian's
    density cancels in each difference, so it is left out. The three add up to KL(q(z|X) ‖ p(z)),
    which has a closed form, so the last is taken as the remainder, without a sample's noise.
    """
    # table[i, j, d] = log q(z_i,d | X_j)
    table = -0.5 * (logvar + (z_v[:, None] - mean).square() * (-logvar).exp())
    log_batch = math.log(len(z_v))
    log_q_given_x = table.diagonal().sum(dim=0)
    log_q = table.sum(dim=2).logsumexp(dim=1) - log_batch
    log_q_marginals = (table.logsumexp(dim=1) - log_batch).sum(dim=1)
    mi, tc = (log_q_given_x - log_q).mean(), (log_q - log_q_marginals).mean()
    kl = 0.5 * (mean.square() + logvar.exp() - 1 - logvar).sum(dim=1).mean()
    return mi, tc, kl - mi - tc


def count_active_dimensions(mean: Tensor) -> Tensor:
    """The dimensions in which μ [B, D] depends on the image: its variance exceeds the threshold."""
    return (mean.var(dim=0, correction=0) > ACTIVE_VARIANCE).float().sum()


class Vtl(Method):
    defaults = {
        "epochs": 100,
        "batch_size": 16,
        "optimizer": "adam",
        "lr": 1e-3,
        "weight_decay": 0,
        "milestones": (0.4, 0.8),
    }
    backbone_defaults = {"conv4": {"pools": 4, "head": "dense"}}
    evaluation = {"classifier": "cosine", "transform": "none"}
    augmenter = "vtl"
    crops = "padded", "padded"
    steps: Tensor

    class Settings(Options):
        alpha: float = Field(4, ge=0)
        """The weight of the total correlation."""
        beta: float = Field(1, ge=0)
        """The weight of L_aug."""
        reconstruction: float = Field(1, ge=0)
        """The weight of the mean squared error. The map's size gives the sum of eq. 7."""
        kl_weight: float = Field(1, ge=0)
        """The weight of the three KL terms together."""
        kl_warmup: int = Field(0, ge=0)
        """Steps over which that weight rises from zero."""
        scale: float = Field(10, ge=0)
        """The scale of the cosine classifier. 0 gives the plain dot product of eq. 2."""
        detach_variance: bool = False
        """Keep the reconstruction's gradient from z_V, as the released code does."""
        detach_backbone: Annotated[bool, Added(False)] = False
        """Detach X and z_I in the variational branch, so that L_intra cannot train the backbone."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        width, shape = backbone.dimensions, backbone.map_shape
        self.classifier = (
            CosineLinear(width, classes, settings.scale)
            if settings.scale
            else nn.Linear(width, classes, bias=False)
        )
        heads = nn.Linear(math.prod(shape), 2 * width)
        # The posterior starts as the prior. Otherwise the first KL gradients are so large that
        # Adam nearly freezes the backbone for thousands of steps.
        for parameter in heads.parameters():
            nn.init.zeros_(parameter)
        self.encoder = nn.Sequential(_make_conv_blocks(shape[0]), nn.Flatten(), heads)
        self.expand = nn.Sequential(nn.Linear(width, math.prod(shape)), nn.Unflatten(1, shape))
        self.decoder = _make_conv_blocks(shape[0])
        self.register_buffer("steps", torch.zeros(()))

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        classifying = nn.ModuleList([self.backbone, self.classifier])
        variational = nn.ModuleList([self.encoder, self.expand, self.decoder])
        return [(classifying.parameters(), 1.0), (variational.parameters(), 0.1)]

    def compute_posterior(self, x: Tensor) -> tuple[Tensor, ...]:
        """μ and log σ² (eq. 5)."""
        with self.backbone.autocast():
            return self.encoder(x).float().chunk(2, dim=1)

    def reconstruct(self, z: Tensor) -> Tensor:
        with self.backbone.autocast():
            return self.decoder(channels_last(self.expand(z))).float()

    def forward(self, batch: Batch) -> Terms:
        settings = self.settings
        x = self.backbone.maps(batch.images)
        z_i = self.backbone.embed(x)
        branch_x, branch_z_i = (x.detach(), z_i.detach()) if settings.detach_backbone else (x, z_i)
        mean, logvar = self.compute_posterior(branch_x)
        sigma = (logvar / 2).exp()
        z_v = mean + sigma * torch.randn_like(sigma)  # eq. 6

        x_hat = self.reconstruct(branch_z_i + (z_v.detach() if settings.detach_variance else z_v))
        error = F.mse_loss(x_hat, x.detach())
        mi, tc, dimension_kl = compute_kl_terms(z_v, mean, logvar)
        kl_warmup_factor = (self.steps.add_(1) / max(settings.kl_warmup, 1)).clamp(max=1)
        kl = settings.kl_weight * kl_warmup_factor * (mi + settings.alpha * tc + dimension_kl)
        l_intra = settings.reconstruction * error + kl  # eq. 9
        l_cls = F.cross_entropy(self.classifier(z_i), batch.labels)  # eq. 2
        l_aug = F.cross_entropy(self.classifier(z_i + z_v), batch.labels)  # eq. 10
        return {
            "loss": l_cls + l_intra + settings.beta * l_aug,  # eq. 11
            "cls": l_cls,
            "aug": l_aug,
            "reconstruction": error,
            "mi": mi,
            "tc": tc,
            "dimension_kl": dimension_kl,
            "abs_mu": mean.abs().mean(),
            "sigma": sigma.mean(),
            "active_dimensions": count_active_dimensions(mean),
        }

    def extract_features(self, images: Tensor) -> Fields:
        x = self.backbone.maps(images)
        mean, logvar = self.compute_posterior(x)
        return {"features": self.backbone.embed(x), "mean": mean, "logvar": logvar}
