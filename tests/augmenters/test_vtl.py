"""VTL's generator: the paper's posterior, and the one that is fitted to frozen features."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal
from torch.testing import assert_close

import fscli
from fscli.augmenters.vtl import compute_gaussian_nll
from fscli.errors import UsageError
from tests.augmenters.generation import run_augment, sample_generated
from tests.feature_files import make_clusters

NUISANCE_SPREAD = np.array([0.3] * 6 + [3] * 6)


def make_plain_clusters(**settings):
    splits = make_clusters(**settings)
    return {name: {k: split[k] for k in ("features", "labels")} for name, split in splits.items()}


@pytest.mark.parametrize("variance", ["posterior", "prior"])
def test_samples_follow_equation_13_without_base_features(tmp_path, variance):
    splits = {"novel": make_clusters(images=2)["novel"]}
    novel = {key: torch.tensor(values[7]) for key, values in splits["novel"].items()}
    artifact = run_augment(tmp_path / "a.h5", splits, "vtl", per_image=2000, variance=variance)
    standard = sample_generated(artifact, 7, 2000) - novel["features"]
    if variance == "posterior":
        standard = (standard - novel["mean"]) / novel["logvar"].exp().sqrt()
    assert standard.mean(0).abs().max() < 0.08
    assert (standard.std(0) - 1).abs().max() < 0.06


def test_the_papers_posterior_names_the_fields_that_it_lacks(tmp_path):
    with pytest.raises(UsageError, match=r"'mean' and 'logvar'.*variance=classmates"):
        run_augment(tmp_path / "a.h5", make_plain_clusters(), "vtl", variance="posterior")


def test_the_loss_is_the_gaussian_negative_log_likelihood():
    z_v, mean, logvar = torch.randn(3, 7, 5)
    expected = -Normal(mean, (logvar / 2).exp()).log_prob(z_v).mean() - np.log(2 * np.pi) / 2
    assert_close(compute_gaussian_nll(z_v, mean, logvar), expected)


def test_the_fitted_posterior_approaches_the_exact_one_and_helps(tmp_path):
    splits = make_plain_clusters(classes=(400, 10, 10), images=16, spread=NUISANCE_SPREAD)
    settings = {"steps": 300, "hidden": 64, "lr": 1e-2, "mean_scale": 1, "per_image": 40}
    artifact = run_augment(tmp_path / "a.h5", splits, "vtl", **settings)
    real = splits["novel"]["features"]
    offsets = sample_generated(artifact, range(len(real)), 40).numpy() - real[:, None]

    # Class means are N(0, 1), so a classmate given x is Gaussian with these moments.
    correlation = 1 / (1 + NUISANCE_SPREAD**2)
    exact_mean = (correlation - 1) * real
    exact_sigma = np.sqrt((1 + NUISANCE_SPREAD**2) * (1 - correlation**2))
    assert np.linalg.norm(offsets.mean(1) - exact_mean) < 0.3 * np.linalg.norm(exact_mean)
    np.testing.assert_allclose(offsets.std(1).mean(0), exact_sigma, rtol=0.25)
    (result,) = fscli.eval_episodes(
        artifact, episodes=200, queries=10, classifier="prototype", transform="none"
    )
    assert result.summary["verdict"]["outcome"] == "helped"


@pytest.mark.parametrize("count", [1, 4, 5])
def test_the_noise_cancels_and_the_mean_is_scaled(tmp_path, count):
    splits = make_plain_clusters()

    def compute_offsets(**settings):
        artifact = run_augment(tmp_path / "a.h5", splits, "vtl", per_image=count, **settings)
        return sample_generated(artifact, 0, count) - torch.tensor(splits["novel"]["features"][0])

    mean = compute_offsets(mean_scale=1, temperature=0)[0]
    assert mean.abs().max() > 1e-3
    assert_close(compute_offsets(mean_scale=0.25).mean(0), 0.25 * mean)
