"""Delta-encoder (Schwartz et al. 2018): differences within base classes, applied to a new image.

An encoder compresses a pair of classmates into a short code, from which a decoder reconstructs one
of them given the other. Codes of random base pairs are then decoded onto each new feature.

That works only if the code is too short to hold the target itself. The paper's 16 dimensions suit
2,048-d features, but a small network's features have hardly more principal components than that.
So we depart from it twice: the code is sized from the features, and the encoder takes, and
the decoder estimates, the difference target - anchor.

Departures for speed on a CPU: 512 hidden units for 8,192, a higher rate for fewer steps, and 20
features an image for 1,024 a class. The released code picks its epoch on test accuracy; we do not.
"""

import torch
from pydantic import Field
from torch import Tensor

from fscli.augmenters._fitting import load_scaled_base, make_mlp, minimize_loss
from fscli.augmenters._interface import Augmenter, Source
from fscli.features.format import Fields
from fscli.settings import Options

BATCH_SIZE = 128
DROPOUT = 0.5
CODE_COUNT = 8192
PAPER_CODE_SIZE = 16
CODE_RANK_RATIO = 0.25


def compute_weighted_l1(error: Tensor) -> Tensor:
    """L1, with each dimension weighted by its share of the squared error."""
    return (error.abs().pow(3).sum(dim=1) / error.square().sum(dim=1).clamp(min=1e-12)).mean()


def compute_effective_rank(features: Tensor) -> float:
    """The participation ratio (Σλ)² / Σλ² of the eigenvalues of the features' covariance."""
    centered = features - features.mean(dim=0)
    covariance = centered.T @ centered / len(features)
    return float(covariance.trace().square() / covariance.square().sum().clamp(min=1e-12))


class DeltaEncoder(Augmenter):
    revision = 3
    per_image = 20
    check_settings = {"steps": 100, "hidden": 32}

    class Settings(Options):
        code: int | None = Field(None, ge=1)
        """The code's length. By default a quarter of the features' effective rank, up to 16."""
        hidden: int = Field(512, ge=1, le=65_536)
        """Hidden units in the encoder and the decoder."""
        steps: int = Field(2000, ge=1)
        """Steps of the fit."""
        lr: float = Field(1e-3, gt=0)
        """Adam's initial learning rate."""

    scale: Tensor
    codes: Tensor
    code_mask: Tensor

    def __init__(self, settings: Settings, source: Source) -> None:
        super().__init__(settings, source)
        # The layers cannot depend on the base features, which `restore` lacks, so `fit` masks
        # the dimensions of the code that it does not use.
        width, max_code_size = source.dimensions, settings.code or PAPER_CODE_SIZE
        self.encoder = make_mlp(width, settings.hidden, max_code_size, DROPOUT)
        self.decoder = make_mlp(width + max_code_size, settings.hidden, width, DROPOUT)
        self.register_buffer("code_mask", torch.ones(max_code_size))

    def fit(self, source: Source) -> None:
        base, scale = load_scaled_base(source)
        if self.settings.code is None:
            code_size = round(CODE_RANK_RATIO * compute_effective_rank(base.features))
            self.code_mask[max(1, code_size) :] = 0

        def compute_loss() -> Tensor:
            target, anchor = base.sample_pairs(BATCH_SIZE)
            return compute_weighted_l1(self.decode(self.encode(target, anchor), anchor) - target)

        minimize_loss("delta-encoder", self, self.settings.lr, self.settings.steps, compute_loss)
        self.register_buffer("scale", scale)
        self.register_buffer("codes", self.encode(*base.sample_pairs(CODE_COUNT)))

    def encode(self, target: Tensor, anchor: Tensor) -> Tensor:
        return self.code_mask * self.encoder(target - anchor)

    def decode(self, codes: Tensor, anchor: Tensor) -> Tensor:
        return anchor + self.decoder(torch.cat([anchor, codes], dim=1))

    def generate(self, images: Fields, count: int) -> Tensor:
        anchor = images["features"].repeat_interleave(count, dim=0) / self.scale
        codes = self.codes[torch.randint(CODE_COUNT, (len(anchor),), device=anchor.device)]
        return self.scale * self.decode(codes, anchor).unflatten(0, (-1, count))
