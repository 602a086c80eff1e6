"""The contract of every generator, and each one's mathematics."""

import h5py
import numpy as np
import pytest
import torch

import fscli
from fscli.augmenters import AUGMENTERS
from fscli.augmenters._interface import hash_indices
from fscli.augmenters.afhn import compute_collapse_loss
from fscli.augmenters.delta_encoder import compute_weighted_l1
from fscli.classifiers._interface import load_classifier
from fscli.errors import UsageError
from fscli.evaluation.pipeline import Pipeline
from fscli.evaluation.transforms import Transform
from fscli.features.format import FeatureSet, apply_signed_power
from fscli.features.generated import GeneratedFeatures, make_noise_sampler
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime
from tests.augmenters.generation import CPU, run_augment, sample_generated
from tests.conftest import DEVICES
from tests.feature_files import make_clusters

each_augmenter = pytest.mark.parametrize("name", AUGMENTERS.names())


@each_augmenter
def test_what_an_image_gets_depends_on_no_other_novel_image(tmp_path, name):
    splits = make_clusters()
    before = sample_generated(run_augment(tmp_path / "a.h5", splits, name), [0, 1])
    splits["novel"]["features"][2:] += 5
    splits["novel"]["labels"] = splits["novel"]["labels"][::-1]
    splits["val"]["features"] *= 2
    after = sample_generated(run_augment(tmp_path / "b.h5", splits, name), [0, 1])
    assert before.shape == (2, 4, 12)
    torch.testing.assert_close(before, after)


@each_augmenter
def test_scores_depend_on_neither_batching_nor_class_order_nor_other_queries(tmp_path, name):
    artifact = run_augment(tmp_path / "a.h5", make_clusters(), name)
    features = FeatureSet(artifact.input("features")).splits["novel"].features
    ridge, draw = (
        load_classifier("ridge"),
        GeneratedFeatures(artifact).make_sampler("novel", 4, CPU),
    )
    rows = torch.arange(6 * 30).view(6, 30)
    support, query = torch.stack([rows[:, :2], rows[:, 2:4]]), rows[:, 4:6].T
    order = torch.tensor([3, 0, 5, 1, 4, 2])
    for source in (draw, make_noise_sampler(draw, features, seed=0)):
        score = Pipeline(features, CPU, Transform(["none"]), ridge(), source, 4, 0.5)
        alone = score(support[1:, order], query[1:, 2:3])
        torch.testing.assert_close(
            alone[0, 0], score(support, query)[1, 2, order], atol=1e-4, rtol=0
        )


@each_augmenter
@pytest.mark.parametrize("device", DEVICES)
def test_features_without_signal_score_chance(tmp_path, name, device):
    artifact = run_augment(
        tmp_path / "a.h5", make_clusters(signal=0, images=200), name, device=device
    )
    settings = {"episodes": 300, "generated_weight": "equal", "classifier": "prototype"}
    (result,) = fscli.eval_episodes(artifact, device=device, **settings)
    assert result.summary["accuracy"] == pytest.approx(20, abs=1.5)


@each_augmenter
def test_a_generator_that_learns_names_the_split_that_it_lacks(tmp_path, name):
    with pytest.raises(UsageError, match=r"needs the base split.*only: novel"):
        run_augment(tmp_path / "a.h5", {"novel": make_clusters()["novel"]}, name)


def test_noise_has_the_spread_of_the_base_classes(tmp_path):
    splits = make_clusters(spread=0.3)
    samples = sample_generated(
        run_augment(tmp_path / "a.h5", splits, "noise", per_image=500), 0, 500
    )
    assert np.std(samples.numpy() - splits["novel"]["features"][0]) == pytest.approx(0.3, rel=0.05)


def test_dc_draws_from_the_calibrated_gaussian(tmp_path):
    splits = make_clusters(signal=3)
    artifact = run_augment(tmp_path / "a.h5", splits, "dc", per_image=2048, alpha=0.5)
    base, x = splits["base"], splits["novel"]["features"][3]
    assert x.min() < 0, "negative features are part of the test"
    x = np.sign(x) * np.abs(x) ** 0.5
    classes = [base["features"][base["labels"] == c] for c in np.unique(base["labels"])]
    nearest = sorted(classes, key=lambda rows: np.linalg.norm(rows.mean(0) - x))[:2]
    mean = np.mean([*(rows.mean(0) for rows in nearest), x], axis=0)
    covariance = np.mean([np.cov(rows.T) for rows in nearest], axis=0) + 0.5
    samples = apply_signed_power(sample_generated(artifact, 3, 2048)).numpy()
    np.testing.assert_allclose(samples.mean(0), mean, atol=0.12)
    assert np.linalg.norm(np.cov(samples.T) - covariance) < 0.1 * np.linalg.norm(covariance)
    assert GeneratedFeatures(artifact).generation.get_default_count(shots=4) == 512


def test_mfgn_uses_the_models_own_decoder(model, features):
    artifact = fscli.augment(features, per_image=7, device="cpu")
    decoder = open_model(model, Runtime.choose("cpu")).extractor.decoder
    masked = decoder(FeatureSet(features).splits["novel"].features[:3])[:, 1:]
    torch.testing.assert_close(
        sample_generated(artifact, [0, 1, 2], 7), masked[:, [0, 1, 2, 3, 4, 0, 1]]
    )
    with h5py.File(artifact.file("generated.h5")) as file:
        assert file["val/generated"].shape == (5 * 21, 7, 64)


def test_a_fitted_mfgn_removes_nuisance_and_the_verdict_says_so(tmp_path):
    splits = make_clusters(classes=(60, 10, 10), spread=[0.3] * 6 + [3] * 6)
    artifact = run_augment(tmp_path / "a.h5", splits, "mfgn", steps=400, hidden=64)
    (result,) = fscli.eval_episodes(artifact, episodes=300, classifier="prototype")
    assert result.summary["weight"] > 0
    assert result.summary["verdict"]["outcome"] == "helped"


@pytest.mark.parametrize("name", ["delta-encoder", "afhn"])
def test_fitted_generators_stay_with_the_class(tmp_path, name):
    splits = make_clusters(classes=(100, 6, 6), signal=2, spread=0.5)
    artifact = run_augment(tmp_path / "a.h5", splits, name, steps=400, hidden=64, lr=3e-3)
    real = torch.tensor(splits["novel"]["features"][::30])
    samples = sample_generated(artifact, range(0, 180, 30))
    assert torch.cdist(samples.mean(1), real).argmin(1).tolist() == list(range(6))
    assert samples.std(1).mean() > 0.05


def test_loss_terms_match_their_definitions():
    assert float(compute_weighted_l1(torch.tensor([[3.0, -4.0]]))) == pytest.approx(
        3 * 9 / 25 + 4 * 16 / 25
    )
    fakes = torch.tensor([[[1.0, 0.0]], [[0.0, 1.0]]])  # 1 - cosine = 1
    noises = torch.tensor([[[1.0, 0.0]], [[-1.0, 0.0]]])  # 1 - cosine = 2
    assert float(compute_collapse_loss(fakes, noises)) == pytest.approx(2)


def test_the_noise_control_moves_as_far_as_the_generator():
    real, moves = torch.randn(50, 20), torch.rand(50, 3, 20)
    rows = torch.arange(50)
    noisy = (
        make_noise_sampler(lambda r: real[r, None] + moves[r], real, seed=0)(rows) - real[:, None]
    )
    torch.testing.assert_close(noisy.norm(dim=2), moves.norm(dim=2))
    assert abs(float(noisy.mean())) < 0.05


def test_hash_indices_are_uniform_and_differ_by_salt():
    first, second = (hash_indices(torch.arange(400), 100, 16, salt) for salt in (1, 2))
    pairs = (16 * first + second).flatten().bincount()
    assert pairs.min() > 110 and pairs.max() < 205  # 156 expected, with a deviation of 12.5
