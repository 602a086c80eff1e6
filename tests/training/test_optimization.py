"""Muon and the linear schedule."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fscli.training.muon import Muon, orthogonalize
from fscli.training.settings import Training


def orthogonalize_by_svd(matrix):
    u, s, vt = np.linalg.svd(matrix.double().numpy(), full_matrices=False)
    s = s / np.linalg.norm(s)
    for _ in range(3):
        s = np.polyval([2.0315, 0, -4.775, 0, 3.4445, 0], s)
    return torch.tensor(u * s @ vt, dtype=torch.float32)


@pytest.mark.parametrize("shape", [(6, 27), (27, 6)])
def test_orthogonalizing_keeps_the_directions_and_evens_their_sizes(shape):
    torch.manual_seed(0)
    matrix = 100 * torch.randn(shape)
    assert_close(orthogonalize(matrix), orthogonalize_by_svd(matrix), rtol=0, atol=1e-4)
    assert (torch.linalg.svdvals(orthogonalize(matrix)) - 1).abs().max() < 0.35
    assert not orthogonalize(torch.zeros(shape)).any()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_orthogonalizes_the_steps_that_nesterov_takes(layout):
    torch.manual_seed(0)
    start = [torch.randn(5, 4, 3, 3).to(memory_format=layout), torch.randn(5, 4)]
    ours, theirs = ([nn.Parameter(x.clone()) for x in start] for _ in range(2))
    muon = Muon([{"params": ours, "lr": torch.tensor(0.1), "weight_decay": 0.3}], {})
    sgd, kernel = torch.optim.SGD(theirs, 0.1, momentum=0.9, nesterov=True), start[0]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        before = theirs[0].detach().clone()
        muon.step()
        sgd.step()
        step = orthogonalize_by_svd((before - theirs[0].detach()).flatten(1)).view(kernel.shape)
        kernel = (1 - 0.1 * 0.3) * kernel - 0.1 * step
    assert_close(ours, [kernel, theirs[1]], rtol=0, atol=1e-4)


def test_the_linear_schedule_rises_and_then_falls_to_zero():
    training = Training(lr=2, schedule="linear", warmup=0.2)
    expected = [1, 1.8, 1.6, 1.4, 1.2, 1, 0.8, 0.6, 0.4, 0.2]
    assert [training.rate(step, 10) for step in range(10)] == pytest.approx(expected)
