"""The payload of a result artifact, under any protocol. It is read without torch."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fscli.evaluation.statistics import Accuracies, compute_episode_accuracies
from fscli.store import hdf5
from fscli.store.artifacts import EPISODES, Artifact
from fscli.store.workspace import PendingArtifact

Predictions = NDArray[np.int16]
"""The predicted way of each query, in the shape of the episodes' `truth`."""


def write_episodes(
    pending: PendingArtifact,
    arrays: Mapping[str, NDArray],
    class_names: Mapping[str, Sequence[str]],
    outcomes: Mapping[str | None, tuple[Predictions, Accuracies]],
) -> None:
    """`outcomes` are keyed by the control's name, and by None for the result itself."""
    with hdf5.open_for_writing(pending.payload / EPISODES) as file:
        file.update(arrays)
        file.update({key: hdf5.encode_strings(names) for key, names in class_names.items()})
        for control, outcome in outcomes.items():
            file.update(zip(_get_dataset_names(control), outcome, strict=True))


def read_accuracies(result: Artifact, control: str | None = None) -> Accuracies:
    """[episodes], in percent: of the result, or of its control `none` or `noise`."""
    predictions, accuracies = _get_dataset_names(control)
    with hdf5.open_for_reading(result.file(EPISODES)) as file:
        if accuracies in file:
            return file[accuracies][:]
        # Format 1 stores only the predictions.
        return compute_episode_accuracies(file[predictions][:], file["truth"][:])


def _get_dataset_names(control: str | None) -> tuple[str, str]:
    if control is None:
        return "predictions", "accuracies"
    return f"controls/{control}", f"control_accuracies/{control}"
