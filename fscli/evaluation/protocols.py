"""What decides a result's episodes, under each protocol."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Literal

import numpy as np

from fscli.errors import UsageError
from fscli.evaluation import variable_episodes
from fscli.evaluation.copies import has_copies
from fscli.evaluation.episode_shape import EpisodeShape
from fscli.evaluation.episodes import EpisodeIndices, sample_episodes
from fscli.evaluation.generalized_episodes import add_base_queries
from fscli.evaluation.variable_episodes import (
    VariableEpisodes,
    check_variable_episodes,
    sample_variable_episodes,
)
from fscli.features.format import FeatureSplit
from fscli.images.sampling import Indices
from fscli.store.artifacts import compute_fingerprint

ProtocolName = Literal["standard", "meta-dataset", "generalized"]
SampledEpisodes = EpisodeIndices | VariableEpisodes

LARGEST_VARIABLE_SHAPE = EpisodeShape(
    variable_episodes.MAX_WAYS,
    variable_episodes.MAX_SUPPORT_SIZE // variable_episodes.MAX_WAYS,
    variable_episodes.MAX_QUERIES,
)
MIN_TUNING_EPISODES = 500
TUNING_FRACTION = 0.2
"""Of the scored episodes, where that is more: a more precise result needs a more precise choice."""


@dataclass(frozen=True)
class SamplingConfig:
    split: str
    protocol: ProtocolName
    shape: EpisodeShape
    """Under `meta-dataset` it is `LARGEST_VARIABLE_SHAPE`, and only bounds the work."""
    episodes: int
    seed: int
    exclude_copies: bool = True

    def check(self, labels: Indices, class_names: list[str], groups: Indices | None) -> None:
        """Refuse a split, with these duplicate `groups`, that cannot supply the episodes."""
        check = check_variable_episodes if self.protocol == "meta-dataset" else self.shape.check
        check(labels, class_names, self.split, self.episodes, self._select_groups(groups))

    def sample(self, splits: Mapping[str, FeatureSplit]) -> SampledEpisodes:
        split = splits[self.split]
        groups = self._select_groups(split.duplicate_groups)
        if self.protocol == "meta-dataset":
            return sample_variable_episodes(split.labels, self.episodes, self.seed, groups)
        episodes = sample_episodes(split.labels, self.shape, self.episodes, self.seed, groups)
        if self.protocol == "generalized":
            return add_base_queries(episodes, splits["base"], split, self.seed)
        return episodes

    def make_tuning_config(self, name: str, split: FeatureSplit) -> "SamplingConfig | None":
        """The nearest episodes of a validation split, without base queries, which are test data."""
        count = max(min(self.episodes, MIN_TUNING_EPISODES), round(TUNING_FRACTION * self.episodes))
        tuning = replace(self, split=name, episodes=count, seed=self.seed + 1)
        if self.protocol == "meta-dataset":
            try:
                tuning.check(split.labels, split.class_names, split.duplicate_groups)
            except UsageError:
                return None
            return tuning
        shape = self.shape.shrink_to_fit(split.labels, self._select_groups(split.duplicate_groups))
        return replace(tuning, protocol="standard", shape=shape) if shape else None

    def is_legacy(self, split: FeatureSplit) -> bool:
        """Whether these are the episodes of format 1, in which copies had no effect.

        There, the smallest class limited the imbalanced queries of every class.
        """
        shape, sizes = self.shape, np.bincount(split.labels)
        min_limit, max_limit = (
            min(size - shape.shots, shape.ways * shape.queries)
            for size in (sizes.min(), sizes.max())
        )
        return (
            self.protocol == "standard"
            and not has_copies(self._select_groups(split.duplicate_groups))
            and (not shape.imbalance or min_limit == max_limit)
        )

    def compute_id(self, images_id: str, split: FeatureSplit, episodes: SampledEpisodes) -> str:
        """Equal for results whose episodes have the same images, which can thus be paired."""
        values = [images_id, self.split, asdict(self.shape), self.episodes, self.seed]
        if not self.is_legacy(split):
            values += [
                hashlib.sha256(np.asarray(a).data).hexdigest() for a in vars(episodes).values()
            ]
        return compute_fingerprint(*values)

    def _select_groups(self, groups: Indices | None) -> Indices | None:
        return groups if self.exclude_copies else None
