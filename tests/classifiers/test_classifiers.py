"""Each classifier against an independent oracle."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph
from sklearn.svm import LinearSVC
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, normalize, one_hot, pad
from torch.testing import assert_close

from fscli.classifiers._interface import Episodes, load_classifier
from fscli.classifiers._math import fit_ridge
from fscli.classifiers._row_space import compute_cholesky
from fscli.classifiers._sgd_training import argsort_by_content, make_permutations
from tests.benchmarks.plain_classifiers import CosineHead, train_head
from tests.episodes import (
    QUERIES,
    append_near_copies,
    assert_near,
    compute_scores,
    make_episodes,
    parametrize_dimensions,
)


def apply_per_episode(oracle, episodes):
    """Stack the scores of `oracle(support, labels, weights, query)`, which works in float64."""
    tensors = episodes.support.double(), episodes.labels, episodes.weights.double()
    results = map(oracle, *tensors, episodes.query.double())
    return torch.stack([torch.as_tensor(result).detach().float() for result in results])


def make_sklearn_oracle(estimator, method="decision_function"):
    def oracle(support, labels, weights, query):
        estimator.fit(support.numpy(), labels.numpy(), sample_weight=weights.numpy())
        return getattr(estimator, method)(query.numpy())

    return oracle


def compute_weighted_means(rows, masses):
    return masses.T @ rows / masses.sum(0)[:, None]


def test_prototypes_are_weighted_means():
    def means(support, labels, weights):
        return compute_weighted_means(support, one_hot(labels) * weights[:, None])

    episodes = make_episodes(norm=5)
    cosines = apply_per_episode(
        lambda *e: cosine_similarity(e[3][:, None], means(*e[:3]), -1), episodes
    )
    distances = apply_per_episode(lambda *e: torch.cdist(e[3], means(*e[:3])), episodes)
    assert_near(compute_scores("prototype", episodes), cosines, 1e-5)
    assert_near(compute_scores("euclidean", episodes), -distances.square(), 1e-5)


@parametrize_dimensions
def test_lda_is_a_prototype_after_whitening(features):
    def oracle(support, labels, weights, query):
        means = compute_weighted_means(support, one_hot(labels) * weights[:, None])
        deviations = support - means[labels]
        scatter = deviations.T @ (weights[:, None] * deviations)
        values, vectors = torch.linalg.eigh(scatter / (0.5 * scatter.trace() / weights.sum()))
        whiten = vectors * (1 + values).rsqrt()
        return normalize(query) @ whiten @ normalize(means @ whiten).T

    episodes, single = (
        make_episodes(features=features),
        make_episodes(shots=(1, 1, 1), features=features),
    )
    assert_near(compute_scores("lda", episodes, shrinkage=0.5), apply_per_episode(oracle, episodes))
    assert_near(compute_scores("lda", single), compute_scores("prototype", single), 1e-5)


@pytest.mark.parametrize("name", ["prototype", "euclidean", "ridge"])
def test_gradients_pass_through(name):
    episodes, classifier = make_episodes(1, (2, 1), features=4), load_classifier(name)

    def function(support, query):
        changed = Episodes(support, episodes.labels, episodes.weights.double(), query, 2)
        return classifier(classifier.Settings())(changed)

    inputs = [rows.double().requires_grad_() for rows in (episodes.support, episodes.query)]
    assert torch.autograd.gradcheck(function, inputs)


@parametrize_dimensions
def test_ridge_matches_scikit_learn(features):
    def oracle(support, labels, weights, query):
        ridge = make_sklearn_oracle(Ridge(alpha=0.3, fit_intercept=False), "predict")
        return ridge(support, one_hot(labels), weights, query)

    episodes = make_episodes(features=features)
    expected = apply_per_episode(oracle, episodes)
    assert_near(compute_scores("ridge", episodes, penalty=0.3), expected, 1e-5)
    assert_near(episodes.query @ fit_ridge(episodes, torch.tensor(0.3)).mT, expected, 1e-5)


@pytest.mark.parametrize("k", [1, 4])
def test_knn_matches_scikit_learn(k):
    def oracle(support, labels, weights, query):
        return KNeighborsClassifier(k).fit(support, labels).predict_proba(query)

    episodes = make_episodes(weighted=False)
    assert_near(compute_scores("knn", episodes, k=k), apply_per_episode(oracle, episodes), 2e-4)


@pytest.mark.parametrize(
    ("weights", "k", "winner"),
    [((1, 1, 1), 2, 1), ((1, 1, 1), 3, 0), ((3, 1, 1), 3, 1), ((0, 1, 1), 1, 0), ((1, 1, 1), 9, 0)],
)
def test_knn_counts_weights_and_breaks_ties_by_distance(weights, k, winner):
    support, labels = torch.tensor([[[1.0], [2.0], [3.0]]]), torch.tensor([[1, 0, 0]])
    episodes = Episodes(support, labels, torch.tensor([weights]).float(), torch.zeros(1, 1, 1), 2)
    assert compute_scores("knn", episodes, k=k).argmax().item() == winner


@pytest.mark.parametrize("name", ["logreg", "svm"])
@pytest.mark.parametrize(("norm", "c"), [(None, 1), (None, 30), (50, 1)])
@pytest.mark.parametrize(
    ("shots", "features"), [((5,) * 5, 640), ((1, 4, 9), 16), ((3, 4), 64), ((45,) * 6, 32)]
)
def test_solvers_match_scikit_learn(name, norm, c, shots, features):
    estimator = {
        "logreg": LogisticRegression(C=c, tol=1e-10, solver="newton-cg", max_iter=1000),
        "svm": LinearSVC(C=c, tol=1e-10, dual=False, max_iter=100_000),
    }[name]
    episodes = append_near_copies(make_episodes(2, shots, features, signal=0.3, norm=norm))
    scores, expected = (
        compute_scores(name, episodes, c=c),
        apply_per_episode(make_sklearn_oracle(estimator), episodes),
    )
    if len(shots) == 2:
        scores = scores[..., 1] - scores[..., 0] if name == "logreg" else scores[..., 1]
    elif name == "logreg":
        scores, expected = scores.log_softmax(-1), expected.log_softmax(-1)
    assert_near(scores, expected, 3e-3)


def test_cholesky_adds_jitter_only_to_the_matrices_that_need_it():
    gram = torch.tensor([[[4.0, 2.0], [2.0, 2.0]], [[1.0, 1.00005], [1.00005, 1.0]]])
    factor = compute_cholesky(gram)
    assert_close(factor[0], torch.tensor([[2.0, 0.0], [1.0, 1.0]]), rtol=0, atol=3e-6)
    assert_close(factor[1] @ factor[1].T, gram[1], rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", ["linear", "cosine"])
@parametrize_dimensions
def test_sgd_heads_match_torch_optim(name, features):
    def oracle(support, labels, weights, query):
        # One more feature, zero in every row, holds the cosine head's start.
        head = {"linear": nn.Linear, "cosine": CosineHead}[name](features + 1, 3).double()
        for parameter in head.parameters():
            parameter.data.zero_()
        if name == "cosine":
            head.direction.data[:, -1] = head.length.data[:] = 3**-0.5
        order = argsort_by_content(support[None], weights[None])[0]
        batches = (
            rows for shuffle in make_permutations(10, 100) for rows in order[shuffle].split(4)
        )
        train_head(head, pad(support, (0, 1)), labels, batches, weights)
        return head(pad(query, (0, 1)))

    episodes = make_episodes(2, (3, 3, 4), features, norm=10)
    assert_near(
        compute_scores(name, episodes, passes=100), apply_per_episode(oracle, episodes), 1e-4
    )


@parametrize_dimensions
def test_soft_kmeans_matches_a_plain_version(features):
    def oracle(support, labels, weights, query):
        known = one_hot(labels) * weights[:, None]
        centers = compute_weighted_means(support, known)
        for _ in range(10):
            guessed = (-10 * torch.cdist(query, centers) ** 2).softmax(1)
            centers = compute_weighted_means(
                torch.cat([support, query]), torch.cat([known, guessed])
            )
        return -10 * torch.cdist(query, centers) ** 2

    episodes = make_episodes(features=features)
    assert_near(compute_scores("soft-kmeans", episodes), apply_per_episode(oracle, episodes), 1e-4)


@pytest.mark.parametrize("rate", [1e-4, 3e-3])
def test_tim_matches_autograd(rate):
    def oracle(support, labels, weights, query):
        prototypes = compute_weighted_means(
            support, one_hot(labels) * weights[:, None]
        ).requires_grad_()
        optimizer = torch.optim.Adam([prototypes], lr=rate)

        def logits(rows):
            return 10 * normalize(rows) @ normalize(prototypes).T

        for _ in range(50):
            p = logits(query).softmax(1)
            fit = cross_entropy(logits(support), labels, reduction="none") @ weights / weights.sum()
            entropy = torch.special.entr
            optimizer.zero_grad()
            (fit - entropy(p.mean(0)).sum() + 0.1 * entropy(p).sum(1).mean()).backward()
            optimizer.step()
        return logits(query)

    episodes = make_episodes(2)
    assert_near(
        compute_scores("tim", episodes, head_lr=rate), apply_per_episode(oracle, episodes), 1e-4
    )


@pytest.mark.parametrize("shift", [0, -0.1])
def test_pt_map_matches_a_plain_version(shift):
    def prepare(rows, weights):
        rows = normalize(torch.where(rows < 0, -1, 1) * (rows.abs() + 1e-6).sqrt())
        return normalize(rows - weights @ rows / weights.sum())

    def transport(query, centers):
        plan = np.exp(-10 * torch.cdist(query, centers).numpy() ** 2)
        for _ in range(1000):
            plan *= QUERIES / plan.sum(0)
            plan /= plan.sum(1, keepdims=True)
        return torch.from_numpy(plan)

    def oracle(support, labels, weights, query):
        support, query = prepare(support, weights), prepare(query, torch.ones_like(query[:, 0]))
        known = one_hot(labels) * weights[:, None]
        centers = compute_weighted_means(support, known)
        for _ in range(10):
            masses = torch.cat([known, transport(query, centers)])
            centers += 0.2 * (compute_weighted_means(torch.cat([support, query]), masses) - centers)
        return transport(query, centers)

    episodes = make_episodes(2, signal=0.4)
    episodes = replace(episodes, support=episodes.support + shift, query=episodes.query + shift)
    assert_near(compute_scores("pt-map", episodes).exp(), apply_per_episode(oracle, episodes), 2e-3)


def rectify_in_a_loop(support, labels, weights, query):
    means = compute_weighted_means(support, one_hot(labels) * weights[:, None])
    shifted = query + weights @ support / weights.sum() - query.mean(0)
    pseudo_labels = cosine_similarity(shifted[:, None], means, -1).argmax(1)
    prototypes = []
    for way, mean in enumerate(means):
        rows = torch.cat([support[labels == way], shifted[pseudo_labels == way]])
        masses = cosine_similarity(rows, mean[None]).exp()
        masses[: (labels == way).sum()] *= weights[labels == way]
        prototypes.append(masses @ rows / masses.sum())
    return torch.stack(prototypes)


def test_bd_cspn_matches_a_plain_version():
    def oracle(support, labels, weights, query):
        prototypes = rectify_in_a_loop(support, labels, weights, query)
        return cosine_similarity(query[:, None], prototypes, -1)

    episodes = make_episodes(signal=0.3, norm=3)
    assert_near(compute_scores("bd-cspn", episodes), apply_per_episode(oracle, episodes), 1e-4)


@pytest.mark.parametrize("k", [1, 3, 100])
def test_laplacianshot_matches_a_plain_version(k):
    def oracle(support, labels, weights, query):
        unary = -(torch.cdist(query, rectify_in_a_loop(support, labels, weights, query)) ** 2)
        graph = kneighbors_graph(query, min(k, len(query)), include_self=True).toarray()
        graph, logits = torch.tensor(graph) - torch.eye(len(query)), unary
        for _ in range(20):
            logits = unary + 0.7 * graph @ logits.softmax(1)
        return logits

    episodes = make_episodes(signal=0.3, norm=3)
    scores = compute_scores("laplacianshot", episodes, k=k)
    assert_near(scores, apply_per_episode(oracle, episodes), 1e-4)
