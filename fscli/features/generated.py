"""The payload of an augmented artifact, and the noise that it is compared with."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.augmenters import AUGMENTERS
from fscli.augmenters._interface import Augmenter, hash_indices
from fscli.errors import UsageError
from fscli.runtime.devices import derive_seed
from fscli.settings import Values
from fscli.store import hdf5
from fscli.store.artifacts import Artifact

GENERATED = "generated.h5"
AUGMENTER_STATE = "augmenter.safetensors"
SHARED = "shared"
NOISE_DIRECTIONS = 4096

GeneratedSampler = Callable[[Tensor], Tensor]
"""Rows [...] of a split to the features generated for them, [..., count, D]."""


class Generation(NamedTuple):
    """What an augmenter offers to an evaluation."""

    per_image: int
    counts_by_class: bool
    evaluation: Values

    @classmethod
    def from_augmenter(cls, augmenter: type[Augmenter], per_image: int) -> "Generation":
        return cls(per_image, augmenter.counts_by_class, augmenter.evaluation)

    def get_default_count(self, shots: int) -> int:
        return max(1, self.per_image // shots) if self.counts_by_class else self.per_image


class GeneratedFeatures:
    """A group of per-image arrays for each split, and one group that all images share."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact, summary = artifact, artifact.summary
        # Plain stored rows need none of the code that made them.
        plain = summary.get("plain_rows")
        self.augmenter = Augmenter if plain else AUGMENTERS.load(artifact.settings["method"])
        default = Generation.from_augmenter(self.augmenter, artifact.settings["per_image"])
        self.generation = default._replace(
            **{k: summary[k] for k in default._fields if k in summary}
        )
        with hdf5.open_for_reading(artifact.file(GENERATED)) as file:
            self.groups = {
                name: {key: torch.from_numpy(hdf5.map_dataset(v)) for key, v in group.items()}
                for name, group in file.items()
            }

    def make_sampler(self, split: str, count: int, device: torch.device) -> GeneratedSampler:
        if split not in self.groups:
            raise UsageError(
                f"{self.artifact.path} has no generated features for the {split} split."
            )
        stored = {k: v.to(device) for k, v in (self.groups[split] | self.groups[SHARED]).items()}
        return lambda rows: self.augmenter.sample(stored, rows, count)


def make_noise_sampler(sample: GeneratedSampler, features: Tensor, seed: int) -> GeneratedSampler:
    """Each generated feature moved as far from its real one, but in a random direction."""
    generator = torch.Generator().manual_seed(derive_seed(seed, "noise"))
    directions = torch.randn(NOISE_DIRECTIONS, features.shape[1], generator=generator)
    directions = F.normalize(directions, dim=1).to(features.device)

    def sample_noise(rows: Tensor) -> Tensor:
        real = features[rows].unsqueeze(-2)
        distances = (sample(rows) - real).norm(dim=-1, keepdim=True)
        choices = hash_indices(rows, distances.shape[-2], NOISE_DIRECTIONS, salt=0)
        return F.embedding(choices, directions).mul_(distances).add_(real)

    return sample_noise
