"""Gaussian noise around each feature: the control that a learned generator has to beat."""

import torch
from pydantic import Field
from torch import Tensor

from fscli.augmenters._fitting import compute_rms
from fscli.augmenters._interface import Augmenter, Source
from fscli.features.format import Fields, compute_label_means
from fscli.settings import Options


class Noise(Augmenter):
    class Settings(Options):
        sigma: float | None = Field(None, ge=0)
        """The standard deviation. By default, that of the base features about their class means."""

    sigma: Tensor

    def fit(self, source: Source) -> None:
        if self.settings.sigma is None:
            features, labels = source.base_tensors()
            sigma = compute_rms(features - compute_label_means(features, labels)[labels])
        else:
            sigma = torch.tensor(self.settings.sigma, device=source.device)
        self.register_buffer("sigma", sigma)

    def generate(self, images: Fields, count: int) -> Tensor:
        real = images["features"][:, None].expand(-1, count, -1)
        return real + self.sigma * torch.randn_like(real)
