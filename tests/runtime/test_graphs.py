"""A step that cannot be captured goes on without a graph, with the same random numbers."""

import contextlib
import json
import warnings
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import fscli
from fscli.methods.baseline import Baseline
from fscli.runtime.graphs import WARMUP_STEPS, GraphedStep


@pytest.fixture
def cuda(monkeypatch):
    """torch.cuda's streams and graphs as mocks, for the decisions that need no device."""
    mock = MagicMock(stream=lambda stream: contextlib.nullcontext())
    proxy = SimpleNamespace(
        cuda=mock, _C=MagicMock(), equal=torch.equal, get_rng_state=torch.get_rng_state
    )
    monkeypatch.setattr("fscli.runtime.graphs.torch", proxy)
    return mock


def run_steps(action=lambda: None, count=WARMUP_STEPS + 3):
    seen = []
    graphed = GraphedStep(
        lambda indices: (action(), seen.append(int(indices))), torch.device("cuda", 0)
    )
    for number in range(count):
        graphed(torch.tensor(number))
    return seen


def test_a_captured_step_is_replayed(cuda):
    assert run_steps() == [0, 1, 2, 3]
    assert cuda.CUDAGraph().replay.call_count == 3


def test_a_failed_capture_restores_the_generator_and_repeats_the_step(cuda, caplog):
    caplog.set_level("INFO", "fscli")
    cuda.CUDAGraph().capture_end.side_effect = RuntimeError("operation not permitted")
    assert run_steps() == [0, 1, 2, 3, 3, 4, 5]  # The first 3 was only recorded.
    generator = cuda.default_generators[0]
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())
    assert caplog.text.count("without a CUDA graph") == 1


@pytest.mark.parametrize(
    "action",
    [
        lambda: torch.rand(1),
        lambda: warnings.warn("called a synchronizing CUDA operation", stacklevel=1),
    ],
    ids=["host-random", "synchronization"],
)
@pytest.mark.filterwarnings("ignore:called a synchronizing")
def test_a_step_that_a_graph_would_change_is_never_captured(cuda, action):
    assert run_steps(action) == [0, 1, 2, 3, 4, 5]
    cuda.CUDAGraph().capture_begin.assert_not_called()


class ReadsValue(Baseline):
    capturable = True

    def forward(self, batch):
        terms = super().forward(batch)
        terms["loss"].item()
        return terms


class FailsInCapture(Baseline):
    capturable = True

    def forward(self, batch):
        terms = super().forward(batch)
        if torch.cuda.is_current_stream_capturing():
            terms["loss"].item()
        return terms


@pytest.mark.cuda
@pytest.mark.parametrize("method", [ReadsValue, FailsInCapture])
def test_training_goes_on_as_without_graphs(data, monkeypatch, caplog, method):
    def train(graphs):
        monkeypatch.setenv("FSCLI_CUDA_GRAPHS", graphs)
        settings = {"epochs": 3, "lr": 1e-3, "precision": "fp32", "widths": "8,8,8,8"}
        model = fscli.pretrain(data, method=method, device="cuda", force=True, **settings)
        return [json.loads(line)["loss"] for line in model.file("history.jsonl").open()]

    caplog.set_level("INFO", "fscli")
    np.testing.assert_allclose(train("1"), train("0"), rtol=1e-3)
    assert caplog.text.count("without a CUDA graph") == 1
