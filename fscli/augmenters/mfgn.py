"""MFGN's decoder: the model's own, or one fitted in seconds to any frozen base features.

Both predict a classmate's feature under squared error, so both tend to the class mean, and the
features made for one image are nearly the same. Departures of the fitted decoder: it is a residual
MLP on unit-length features, and it learns from L_mse alone, with the class mean as its target,
which has the same minimum as a random classmate and less noise.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.augmenters._fitting import ClassSampler, ResidualMlp, minimize_loss
from fscli.augmenters._interface import Augmenter, Source
from fscli.features.format import Fields, compute_label_means
from fscli.methods.mfgn import Decoder
from fscli.settings import Options


class Mfgn(Augmenter):
    check_settings = {"steps": 100, "hidden": 32}

    class Settings(Options):
        refit: bool = False
        """Fit a decoder even where the model has its own."""
        steps: int = Field(1000, ge=1)
        """Steps of the fit."""
        hidden: int = Field(512, ge=1, le=65_536)
        """The width of the fitted decoder."""
        dropout: float = Field(0.2, ge=0, lt=1)
        """Its dropout while it is fitted."""
        lr: float = Field(1e-3, gt=0)
        """Adam's initial learning rate."""

    def __init__(self, settings: Settings, source: Source) -> None:
        super().__init__(settings, source)
        trained = None if settings.refit else source.get_generator()
        self.decoder: Decoder | ResidualMlp = (
            trained
            if isinstance(trained, Decoder)
            else ResidualMlp(source.dimensions, settings.hidden, settings.dropout)
        )

    def fit(self, source: Source) -> None:
        decoder = self.decoder
        if isinstance(decoder, Decoder):
            return
        features, labels = source.base_tensors()
        standard = decoder.fit_standardization(F.normalize(features, dim=1))
        base, targets = ClassSampler(standard, labels), compute_label_means(standard, labels)

        def compute_loss() -> Tensor:
            classes = base.sample_classes(256)
            return F.mse_loss(decoder(base.sample_features(classes)), targets[classes])

        minimize_loss("mfgn", decoder, self.settings.lr, self.settings.steps, compute_loss)

    def generate(self, images: Fields, count: int) -> Tensor:
        seeds, decoder = images["features"], self.decoder
        if isinstance(decoder, Decoder):
            masked = decoder(seeds)[:, 1:]
            return masked[:, torch.arange(count) % masked.shape[1]]
        standard = decoder(decoder.standardize(F.normalize(seeds, dim=-1)))
        generated = (decoder.center + decoder.spread * standard) * seeds.norm(dim=-1, keepdim=True)
        return generated[:, None].repeat(1, count, 1)
