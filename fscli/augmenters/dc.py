"""Distribution Calibration (Yang, Liu and Xu 2021, Free Lunch for Few-shot Learning).

A support feature, after Tukey's transform, is averaged with the nearest base class means, and
samples are drawn around that with those classes' average covariance plus α in every entry. As in
the paper, the base statistics are of untransformed features unless `transform_base` is set.

A sample from an average of covariances is a scaled sum of one sample from each. So each base
class stores a pool of samples, and an episode factorizes nothing: it adds up rows of the pools.
Samples are mapped back through the inverse of the transform, so that `--transform power` restores
them. Negative features keep their sign under the transform.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from fscli.augmenters._interface import Augmenter, Source, hash_indices
from fscli.features.format import Fields, apply_signed_power, compute_label_means
from fscli.settings import Options

MIN_POOL_SIZE = 512


class DistributionCalibration(Augmenter):
    per_image = 750
    counts_by_class = True
    evaluation = {"classifier": "logreg", "transform": "power"}

    class Settings(Options):
        neighbours: int = Field(2, ge=1)
        """k, the base classes that calibrate an image."""
        alpha: float = Field(0.21, ge=0)
        """What is added to every entry of the covariance. It depends on the features' scale."""
        transform_base: bool = False
        """Take the base statistics after Tukey's transform too."""

    means: Tensor
    pools: Tensor

    def fit(self, source: Source) -> None:
        settings = self.settings
        features, labels = source.base_tensors()
        features = apply_signed_power(features) if settings.transform_base else features
        self.register_buffer("means", compute_label_means(features, labels))
        sizes, width = labels.bincount().tolist(), features.shape[1]
        half = max(MIN_POOL_SIZE // 2, min(max(sizes) + 1, width))
        self.register_buffer("pools", features.new_empty(len(sizes), 2 * half, width))
        members = labels.argsort(stable=True).split(sizes)
        for rows, mean, pool in zip(members, self.means, self.pools, strict=True):
            centered = (features[rows] - mean) / max(len(rows) - 1, 1) ** 0.5
            factor = torch.cat([centered, features.new_full((1, width), settings.alpha**0.5)])
            # RᵀR is the covariance plus α. Orthonormal mixtures of R's rows, mirrored, give the
            # pool exactly that covariance and a mean of zero.
            r = torch.linalg.qr(factor, mode="r").R
            mixtures = torch.linalg.qr(torch.randn(half, len(r), device=r.device)).Q
            samples = mixtures @ r * (half / self.k) ** 0.5
            pool.copy_(torch.cat([samples, -samples]))

    @property
    def k(self) -> int:
        return min(self.settings.neighbours, len(self.means))

    def per_image_arrays(self, images: Fields, count: int) -> Fields:
        transformed = apply_signed_power(images["features"])
        nearest = torch.cdist(transformed, self.means).topk(self.k, largest=False).indices
        center = (self.means[nearest].sum(dim=1) + transformed) / (self.k + 1)
        return {"centre": center, "nearest": nearest}

    def shared_arrays(self) -> Fields:
        return {"base_means": self.means, "pools": self.pools}

    @staticmethod
    def sample(stored: Fields, rows: Tensor, count: int) -> Tensor:
        nearest, pool = stored["nearest"][rows].unbind(-1), stored["pools"].shape[1]
        indices = [
            classes[..., None] * pool + hash_indices(rows, count, pool, salt)
            for salt, classes in enumerate(nearest, start=1)
        ]
        bags = torch.stack(indices, dim=-1).flatten(0, -2)
        samples = F.embedding_bag(bags, stored["pools"].flatten(0, 1), mode="sum")
        samples = samples.unflatten(0, (*rows.shape, count)).add_(stored["centre"][rows, None])
        return samples.mul_(samples.abs())
