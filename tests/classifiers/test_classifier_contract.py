"""The contract that every classifier keeps."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from fscli.classifiers import CLASSIFIERS, _batching, knn, laplacianshot
from fscli.classifiers._batching import select_episodes
from fscli.classifiers._interface import Episodes, load_classifier
from tests.episodes import (
    QUERIES,
    append_support,
    assert_near,
    compute_accuracy,
    compute_scores,
    make_episodes,
    parametrize_dimensions,
)

NAMES = [n for n in CLASSIFIERS.names() if load_classifier(n).takes_features]
INDUCTIVE = [name for name in NAMES if not load_classifier(name).transductive]
parametrize_classifier = pytest.mark.parametrize("name", NAMES)


@parametrize_classifier
@pytest.mark.parametrize("norm", [None, 20])
def test_batching_changes_nothing(name, norm, monkeypatch):
    episodes = make_episodes(norm=norm)
    together = compute_scores(name, episodes)
    assert together.shape == (4, 4 * QUERIES, 4)
    assert_near(
        torch.cat([compute_scores(name, select_episodes(episodes, [i])) for i in range(4)]),
        together,
    )
    monkeypatch.setattr(_batching, "CACHE_ELEMENT_COUNT", 1)
    monkeypatch.setattr(knn, "MAX_DISTANCES", 100)
    monkeypatch.setattr(laplacianshot, "MAX_DISTANCES", 500)
    assert_near(compute_scores(name, episodes), together)


@parametrize_classifier
@parametrize_dimensions
def test_class_order_changes_nothing(name, features):
    episodes = make_episodes(features=features)
    new_way = torch.tensor([2, 0, 3, 1])
    order = new_way[episodes.labels[0]].argsort(stable=True)
    rows = episodes.support[:, order], new_way[episodes.labels][:, order]
    relabeled = Episodes(*rows, episodes.weights[:, order], episodes.query, 4)
    assert_near(compute_scores(name, relabeled)[..., new_way], compute_scores(name, episodes))


@pytest.mark.parametrize("name", INDUCTIVE)
def test_an_inductive_score_ignores_other_queries(name):
    episodes = make_episodes()
    alone = compute_scores(name, replace(episodes, query=episodes.query[:, 5:6]))
    assert_near(alone, compute_scores(name, episodes)[:, 5:6], 1e-4)


def test_the_transductive_classifiers_say_so():
    assert set(NAMES) - set(INDUCTIVE) == {
        "bd-cspn",
        "laplacianshot",
        "pt-map",
        "soft-kmeans",
        "tim",
    }


@parametrize_classifier
def test_no_signal_scores_chance(name):
    assert compute_accuracy(compute_scores(name, make_episodes(200, signal=0))) == pytest.approx(
        0.25, abs=0.025
    )


@parametrize_classifier
def test_uneven_classes_are_told_apart(name):
    episodes = make_episodes(shots=(2, 5, 3), signal=2, norm=5, weighted=False)
    classifier = load_classifier(name)
    assert compute_accuracy(classifier(classifier.Settings())(episodes)) == 1


@parametrize_classifier
@parametrize_dimensions
def test_rows_of_no_weight_are_absent(name, features):
    episodes = make_episodes(features=features)
    decoys = episodes.query[:, -4:], episodes.labels[:, :4], torch.zeros(4, 4)
    padded = append_support(episodes, *decoys)
    padded.weights[0, -4:] = 1
    scores, expected = compute_scores(name, padded), compute_scores(name, episodes)
    assert_near(scores[1:], expected[1:])
    assert not torch.allclose(scores[0], expected[0], atol=1e-3)


@parametrize_classifier
@pytest.mark.parametrize("norm", [None, 50])
def test_degenerate_rows_give_finite_scores(name, norm):
    episodes = make_episodes(6, norm=norm)
    episodes.support[0], episodes.query[0] = 0, 0
    episodes.support[1] = episodes.support[1, 0].clone()
    episodes.support[2, :3], episodes.query[2, 0] = 0, 0
    episodes.support[3, 1:5] = episodes.support[3, 0]
    episodes.weights[4, :3] = 0
    episodes.weights[5] = 0
    assert compute_scores(name, episodes).isfinite().all()


@parametrize_classifier
def test_inputs_and_the_global_generator_are_untouched(name):
    episodes, state = make_episodes(), torch.get_rng_state()
    compute_scores(name, episodes)
    assert_close(vars(episodes), vars(make_episodes()), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@parametrize_classifier
@pytest.mark.parametrize("shots", [3, 130])
def test_cuda_agrees_with_the_cpu(name, shots):
    episodes = make_episodes(shots=(shots,) * 4)
    tensors = episodes.support, episodes.labels, episodes.weights, episodes.query
    on_device = Episodes(*(tensor.cuda() for tensor in tensors), episodes.ways)
    assert_near(compute_scores(name, on_device).cpu(), compute_scores(name, episodes))
