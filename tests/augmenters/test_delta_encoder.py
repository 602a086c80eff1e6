"""The Delta-encoder on features with fewer principal components than the paper's code has."""

import numpy as np
import pytest
import torch

from fscli.augmenters._interface import Source
from fscli.augmenters.delta_encoder import DeltaEncoder, compute_effective_rank
from fscli.features.format import FeatureSplit
from tests.augmenters.generation import CPU
from tests.feature_files import make_clusters


def test_the_effective_rank_is_the_participation_ratio():
    features = torch.randn(50, 6) * torch.arange(6) + 3
    eigenvalues = np.linalg.eigvalsh(np.cov(features.numpy().T))
    expected = eigenvalues.sum() ** 2 / (eigenvalues**2).sum()
    assert compute_effective_rank(features) == pytest.approx(expected, rel=1e-4)


def test_generated_rows_lie_nearer_their_support_than_the_base_target():
    torch.manual_seed(0)
    splits = make_clusters(classes=(100, 2, 10), spread=0.5, dimensions=8)
    projection = torch.randn(8, 64)
    base, support = (torch.tensor(splits[k]["features"]) @ projection for k in ("base", "novel"))
    split = FeatureSplit({"features": base}, splits["base"]["labels"], [])
    settings = DeltaEncoder.Settings(steps=200, hidden=64, lr=3e-3)
    augmenter = DeltaEncoder.create_fitted(settings, Source(64, CPU, lambda: split, lambda: None))
    assert augmenter.code_mask.sum() == 2

    target, anchor = base[0::10], base[1::10]
    codes = augmenter.encode(target / augmenter.scale, anchor / augmenter.scale)
    generated = augmenter.scale * augmenter.decode(codes, support / augmenter.scale)
    support_distances, target_distances = ((generated - x).norm(dim=1) for x in (support, target))
    assert (support_distances < target_distances).float().mean() > 0.98
    # The code transfers the pair's difference, so the rows are not copies of their support.
    assert torch.cosine_similarity(generated - support, target - anchor).mean() > 0.4
