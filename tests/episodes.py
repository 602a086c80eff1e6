"""Small random episodes, for the tests of classifiers."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from fscli.classifiers._interface import Episodes, load_classifier

FAST_SETTINGS = {"linear": {"passes": 10}, "cosine": {"passes": 10}}
QUERIES = 6

parametrize_dimensions = pytest.mark.parametrize("features", [64, 8])


def make_episodes(count=4, shots=(3, 3, 3, 3), features=64, signal=0.7, norm=None, weighted=True):
    """Non-negative rows with a large common part, of unit length or of about `norm`."""
    generator = torch.Generator().manual_seed(0)
    ways = len(shots)
    labels = torch.arange(ways).repeat_interleave(torch.tensor(shots))
    means = signal * torch.randn(count, ways, features, generator=generator)
    rows = means[:, torch.cat([labels, get_query_labels(ways)])]
    rows = (1 + rows + torch.randn(rows.shape, generator=generator)).relu()
    rows = normalize(rows, dim=-1) if norm is None else rows * norm / rows.norm(dim=-1).mean()
    weights = 0.2 + torch.rand(count, len(labels), generator=generator)
    support, query = rows.split([len(labels), ways * QUERIES], 1)
    weights = weights if weighted else torch.ones_like(weights)
    return Episodes(support, labels.repeat(count, 1), weights, query, ways)


def get_query_labels(ways):
    return torch.arange(ways).repeat_interleave(QUERIES)


def append_support(episodes, support, labels, weights):
    return replace(
        episodes,
        support=torch.cat([episodes.support, support], 1),
        labels=torch.cat([episodes.labels, labels], 1),
        weights=torch.cat([episodes.weights, weights], 1),
    )


def append_near_copies(episodes):
    noise = torch.randn(episodes.support.shape, generator=torch.Generator().manual_seed(1))
    copies = episodes.support * (1 + 1e-3 * noise)
    return append_support(episodes, copies, episodes.labels, 0.3 * episodes.weights)


def compute_scores(name, episodes, **values):
    classifier = load_classifier(name)
    with torch.inference_mode():
        return classifier(classifier.Settings(**FAST_SETTINGS.get(name, {}) | values))(episodes)


def compute_accuracy(scores):
    return (scores.argmax(-1) == get_query_labels(scores.shape[-1])).float().mean().item()


def assert_near(actual, expected, tolerance=1e-3):
    """Equal to within a share of how much the expected scores vary."""
    assert_close(
        actual, expected, rtol=0, atol=tolerance * (expected.max() - expected.min()).item()
    )
