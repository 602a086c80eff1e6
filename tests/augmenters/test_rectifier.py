"""The rectifier's loss, its mapping back to feature space, and its gain."""

import numpy as np
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fscli
from fscli.augmenters._interface import Source
from fscli.augmenters.rectifier import Rectifier, compute_episode_loss
from fscli.evaluation.transforms import Transform
from fscli.features.format import FeatureSplit
from tests.augmenters.generation import CPU, run_augment
from tests.feature_files import make_clusters


def test_the_loss_is_the_cross_entropy_of_cosine_prototypes():
    prototypes, queries = torch.randn(2, 3, 4, 6)
    losses = [
        F.cross_entropy(7 * F.cosine_similarity(query, episode), torch.tensor(way))
        for episode in prototypes
        for group in queries
        for way, query in enumerate(group[:, None])
    ]
    assert_close(compute_episode_loss(prototypes, queries, 7), torch.stack(losses).mean())


def test_the_centering_transform_recovers_the_networks_direction():
    features = torch.randn(40, 12) + 1
    base = FeatureSplit({"features": features}, np.arange(40) // 10, list("abcd"))
    source = Source(12, CPU, lambda: base, lambda: None)
    rectifier = Rectifier.create_fitted(Rectifier.Settings(steps=10, hidden=8, lr=0.05), source)
    transform = Transform.fit("power+l2+center", source.get_base, CPU)
    expected = rectifier.network(transform(features) / rectifier.network.spread)
    generated = rectifier.generate({"features": features}, 1)[:, 0]
    assert not torch.allclose(generated, features, atol=0.1)
    assert_close(F.normalize(transform(generated)), F.normalize(expected), atol=1e-4, rtol=0)

    rectifier.network.reset_to_identity()
    unchanged = rectifier.generate({"features": features}, 1)[:, 0]
    assert_close(unchanged, features, atol=1e-4, rtol=0)


def test_it_helps_after_the_best_transform(tmp_path):
    splits = make_clusters(classes=(60, 10, 10), spread=[0.3] * 6 + [3] * 6)
    artifact = run_augment(tmp_path / "a.h5", splits, "rectifier", steps=150, hidden=64)
    (result,) = fscli.eval_episodes(
        artifact, episodes=300, classifier="prototype", transform="auto"
    )
    assert result.summary["verdict"]["outcome"] == "helped"
