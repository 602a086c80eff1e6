"""The seeds behind a result. They nest: the class split, each training, then the generator."""

from collections.abc import Hashable
from enum import IntEnum
from typing import NamedTuple

from fscli.reporting.results import Result


class Level(IntEnum):
    SPLIT = 0
    TRAINING = 1
    GENERATOR = 2
    NONE = 3

    @property
    def plural(self) -> str:
        return ("class splits", "seeds", "generator seeds", "runs")[self]


class Branch(NamedTuple):
    seed: Hashable
    """The same for a repeat under `--force`, which is therefore no further replicate."""
    identity: str
    """Of the episodes, the weights or the generated features. Equal ones can be paired."""


def list_branches(result: Result, level: Level) -> list[Branch]:
    """One, or for `TRAINING` one for each model in the chain of `init`, the earliest first."""
    provenance = result.provenance
    if level == Level.TRAINING and result.model:
        models = reversed(result.models)
        return [
            Branch(model.settings.get("seed"), model.digest or model.content) for model in models
        ]
    if level == Level.GENERATOR and provenance.augmentation:
        return [Branch(result.augmentation.get("seed"), provenance.augmentation.digest)]
    if level == Level.TRAINING:  # Imported features have no seed but their content.
        identity = (provenance.extraction and provenance.extraction.content) or result.data.content
    else:
        identity = result.summary["episodes_id"]
    return [Branch(identity, identity)]


def get_seeds(result: Result) -> tuple[Hashable, ...]:
    return tuple(branch.seed for level in Level for branch in list_branches(result, level))


def get_seed_order(result: Result) -> list[int]:
    data = result.data.settings
    seeds = [data.get("seed"), data.get("fold"), result.training.get("seed")]
    return [seed or 0 for seed in (*seeds, result.augmentation.get("seed"))]
