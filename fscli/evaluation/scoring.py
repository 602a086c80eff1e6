"""Turning episodes of row indices into predictions, in batches that fit a memory budget."""

from functools import partial

import numpy as np
import torch

from fscli.errors import NonFiniteError
from fscli.evaluation.episodes import EpisodeGroup
from fscli.evaluation.pipeline import Pipeline
from fscli.evaluation.protocols import SampledEpisodes
from fscli.evaluation.results import Predictions
from fscli.runtime.memory import map_in_batches
from fscli.runtime.progress import track_progress


@torch.no_grad()
def predict_ways(pipeline: Pipeline, episodes: SampledEpisodes, task: str) -> Predictions:
    predictions, groups = np.empty(episodes.truth.size, np.int16), episodes.list_groups()
    if pipeline.base_prototypes is None:  # Base rows have no generated features.
        pipeline = pipeline.precompute_generated(sum(group.support.size for group in groups))
    with track_progress(task, sum(len(group.query) for group in groups)) as advance:
        for group in groups:
            batch_size = pipeline.get_episode_batch_size(
                group.support.shape[1], group.query.shape[1]
            )
            predict = partial(_predict_batch, pipeline, group, predictions)
            for count in map_in_batches(predict, len(group.query), batch_size, "episode"):
                advance(count)
    return predictions.reshape(episodes.truth.shape)


def _predict_batch(
    pipeline: Pipeline, group: EpisodeGroup, predictions: Predictions, batch: slice
) -> int:
    """Fill in the batch's part of the flat `predictions`, and return its episode count."""
    arrays = group.support, group.labels, group.query
    support, labels, query = (torch.from_numpy(array[batch].astype(np.int64)) for array in arrays)
    labels = labels.to(pipeline.device)
    weights = (labels >= 0).float()
    parts = pipeline.iterate_scores(support, labels.clamp(min=0), weights, group.ways, query)
    maxima, ways = (torch.cat(x, dim=1) for x in zip(*(p.max(dim=-1) for p in parts), strict=True))
    if not maxima.isfinite().all():
        raise NonFiniteError(
            "The classifier's scores are not finite. The features may be too large for it: "
            "try --transform l2."
        )
    predictions[group.offsets[batch, None] + np.arange(query.shape[1])] = ways.cpu().numpy()
    return len(ways)
