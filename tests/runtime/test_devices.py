"""Choosing a device, running out of its memory, and leaving the caller's process as it was."""

import sys

import numpy as np
import pytest
import torch

import fscli
from fscli.errors import FscliError, UsageError
from fscli.evaluation.pipeline import Pipeline
from fscli.features.format import FeatureSet
from fscli.methods.protonet import ProtoNet
from fscli.models.extractor import FeatureExtractor
from fscli.runtime.devices import Runtime, open_runtime
from tests.conftest import QUICK, finish, start


@pytest.fixture
def gpu_without_kernels(monkeypatch):
    def fail(*arguments, **keywords):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    values = {"is_available": True, "device_count": 1, "get_device_capability": (6, 1)}
    values |= {"get_device_name": "GTX 1080", "get_arch_list": ["sm_75", "sm_90"]}
    for name, value in values.items():
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, value=value: value)
    monkeypatch.setattr(torch, "ones", fail)


def test_a_gpu_without_kernels_is_named_with_its_cure(gpu_without_kernels, caplog):
    assert Runtime.choose("auto").device.type == "cpu"
    assert "no kernels for GTX 1080 (sm_61), only for sm_75, sm_90. Install" in caplog.text
    with pytest.raises(UsageError, match="no kernels for GTX 1080"):
        Runtime.choose("cuda")


def limit_memory(monkeypatch, owner, name, limit):
    """`owner.name` runs out of memory on a first argument of more than `limit` rows."""
    function = getattr(owner, name)

    def limited(self, rows, *rest):
        if len(rows) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return function(self, rows, *rest)

    monkeypatch.setattr(owner, name, limited)


def test_extraction_halves_its_batch_and_gives_the_same_features(model, features, monkeypatch):
    limit_memory(monkeypatch, FeatureExtractor, "extract_features", 30)
    halved = fscli.extract_features(model, device="cpu")
    actual, expected = (FeatureSet(a).splits["novel"].features for a in (halved, features))
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.02 * float(expected.max()))
    limit_memory(monkeypatch, FeatureExtractor, "extract_features", 0)
    with pytest.raises(FscliError, match="too little free memory for a single image"):
        fscli.extract_features(model, device="cpu", force=True)


def test_evaluation_halves_its_batch_and_gives_the_same_result(features, monkeypatch):
    (expected,) = fscli.eval_episodes(features, episodes=50, device="cpu")
    limit_memory(monkeypatch, Pipeline, "__call__", 7)
    (halved,) = fscli.eval_episodes(features, episodes=50, device="cpu", force=True)
    assert halved.path != expected.path and halved.digest == expected.digest


def test_training_names_the_settings_to_lower(cli, data, monkeypatch):
    limit_memory(monkeypatch, ProtoNet, "score", 0)
    error = cli("pretrain", data, "--method", "protonet", "--device", "cpu", code=1).err
    assert "lower ways (now 8) or shots (now 5) or queries (now 5)" in error


def test_the_python_api_leaves_the_random_streams_alone(data):
    torch.manual_seed(1), np.random.seed(1)
    expected = torch.rand(3), np.random.rand(3)
    torch.manual_seed(1), np.random.seed(1)
    model = fscli.pretrain(data, method="baseline", widths="4,4,4,4", **QUICK)
    augmented = fscli.augment(fscli.extract_features(model), method="noise")
    fscli.eval_episodes(augmented, classifier="prototype", episodes=4)
    assert torch.equal(torch.rand(3), expected[0]) and np.array_equal(
        np.random.rand(3), expected[1]
    )


PROCESS_STATE = """
import sys
import torch
from PIL import Image

torch.set_num_threads(3)
guard = Image.MAX_IMAGE_PIXELS
import fscli
fscli.extract_features(sys.argv[1], device="cpu")
assert (torch.get_num_threads(), Image.MAX_IMAGE_PIXELS) == (3, guard)
assert "fscli.cli.process" not in sys.modules  # The only caller of mallopt.
"""


def test_the_python_api_leaves_threads_and_pillows_guard_alone(model, workdir):
    assert (
        finish(start(model, workdir=workdir, command=[sys.executable, "-c", PROCESS_STATE])).out
        == ""
    )


@pytest.mark.cuda
def test_fp32_convolutions_do_not_use_tf32():
    images, kernels = torch.randn(16, 128, 16, 16), torch.randn(128, 128, 3, 3)
    expected = torch.conv2d(images.double(), kernels.double())
    before = torch.backends.cudnn.conv.fp32_precision
    with open_runtime("cuda", "fp32"):
        actual = torch.conv2d(images.cuda(), kernels.cuda()).cpu()
    assert (actual - expected).norm() / expected.norm() < 2e-5
    assert torch.backends.cudnn.conv.fp32_precision == before
