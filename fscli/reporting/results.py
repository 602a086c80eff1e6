"""One result as reports and comparisons read it: its provenance, its protocol and its scores."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fscli.errors import UsageError
from fscli.evaluation.results import read_accuracies
from fscli.store import hdf5
from fscli.store.artifacts import EPISODES, Artifact, PathLike
from fscli.store.provenance import DataRecord, EvaluationRecord, ModelRecord, Provenance

Paths = PathLike | Sequence[PathLike]
VARIABLE = 0
"""The ways, shots and queries of episodes that differ in shape."""
VERIFICATION_THREADS = 8


class Protocol(NamedTuple):
    """With the images and the number of shots, it decides the episodes."""

    kind: str
    split: str
    by_image: bool
    ways: int
    queries: int
    imbalance: float
    copies_allowed: bool
    episodes: int
    episode_seed: int


@dataclass(frozen=True, eq=False)
class Result:
    artifact: Artifact

    @property
    def summary(self) -> dict[str, Any]:
        return self.artifact.summary

    @property
    def provenance(self) -> Provenance:
        return self.artifact.provenance

    @property
    def data(self) -> DataRecord:
        assert self.provenance.data is not None
        return self.provenance.data

    @property
    def evaluation(self) -> EvaluationRecord:
        assert self.provenance.evaluation is not None
        return self.provenance.evaluation

    @property
    def model(self) -> ModelRecord | None:
        return self.provenance.model

    @property
    def models(self) -> list[ModelRecord]:
        """The model, then what it started from, and so on."""
        return self.model.list_lineage() if self.model else []

    @property
    def training(self) -> dict[str, Any]:
        """Empty for a frozen model and for imported features."""
        return self.model.settings if self.model else {}

    @property
    def train_on(self) -> str | None:
        """`base+val` if any model of the lineage was trained on the validation classes."""
        values = [model.settings.get("train_on") for model in self.models]
        return "base+val" if "base+val" in values else self.training.get("train_on")

    @property
    def augmentation(self) -> dict[str, Any]:
        return self.provenance.augmentation.settings if self.provenance.augmentation else {}

    @property
    def view_count(self) -> int | None:
        return self.provenance.extraction.views if self.provenance.extraction else None

    @property
    def shots(self) -> int:
        return self.evaluation.settings["shots"] or VARIABLE

    @property
    def generated_count(self) -> int:
        """For each support image."""
        return self.evaluation.settings["per_image"]

    @property
    def generator(self) -> str | None:
        return self.augmentation["method"] if self.generated_count else None

    @property
    def procedure(self) -> dict[str, str]:
        return {name: self.evaluation.settings[name] for name in ("classifier", "transform")}

    @functools.cached_property
    def protocol(self) -> Protocol:
        settings = self.evaluation.settings
        return Protocol(
            kind=self.evaluation.protocol,
            split=settings["split"],
            by_image=self.data.split == "by-image",
            ways=settings["ways"] or VARIABLE,
            queries=settings["queries"] or VARIABLE,
            imbalance=settings["imbalance"] or 0,
            copies_allowed=self.evaluation.copies_allowed,
            episodes=settings["episodes"],
            episode_seed=settings["seed"],
        )

    @property
    def seen_class_count(self) -> int | None:
        """None if it is unknown."""
        return self.provenance.count_seen_classes(self.protocol.split)

    @functools.cached_property
    def class_count(self) -> int:
        """Of the scored split. Format 1 records it only in the payload."""
        return self.evaluation.classes or len(self.read_arrays("class_names")[0])

    def read_arrays(self, *names: str) -> list[NDArray]:
        with hdf5.open_for_reading(self.artifact.file(EPISODES)) as file:
            return [file[name][:] for name in names]

    @functools.cached_property
    def accuracies(self) -> NDArray[np.float64]:
        """[episodes]"""
        return read_accuracies(self.artifact)


def open_results(paths: Paths, origin: str) -> list[Result]:
    """The distinct results among `paths`, verified. `origin` names the paths in an error."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    artifacts = [Artifact.open(path) for path in listed]
    if not artifacts:
        raise UsageError(
            f"{origin} has no result. Run `fscli eval-episodes` first, or give a path."
        )
    results = {artifact.digest: artifact for artifact in artifacts if artifact.kind == "result"}
    if not results:
        Artifact.open(artifacts[-1], "result")  # It raises the usual error for a wrong kind.
    with ThreadPoolExecutor(VERIFICATION_THREADS) as executor:
        list(executor.map(Artifact.verify, results.values()))
    return [Result(artifact) for artifact in results.values()]
