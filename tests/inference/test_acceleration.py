import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn

from fscli.models import acceleration
from fscli.models.int8 import Int8Linear, is_int8_supported, quantize_weight
from fscli.models.loading import open_model
from fscli.models.token_merging import MergingTransformer, merge_tokens
from fscli.runtime.devices import Runtime
from tests.timm_models import write_timm

needs_int8 = pytest.mark.skipif(not is_int8_supported(), reason="needs an x86 CPU with AVX2")
SMALL = {"img_size": 24, "patch_size": 2, "embed_dim": 32, "depth": 8, "num_heads": 2}
ARCHITECTURE = "vit_small_patch14_reg4_dinov2"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("timm") / "dinov2"
    return write_timm(path, ARCHITECTURE, SMALL | {"init_values": 1.0}, input_size=(3, 24, 24))


@pytest.fixture
def model(directory, monkeypatch):
    monkeypatch.setattr(acceleration, "MIN_INT8_WIDTH", 32)
    return open_model(directory, Runtime(torch.device("cpu"), bf16=False))


@needs_int8
@torch.no_grad()
def test_the_int8_kernel_does_not_saturate_on_extreme_inputs():
    torch.manual_seed(0)
    linear = nn.Linear(64, 16)
    linear.weight[:8] = linear.weight[:8].sign()
    levels = torch.full((5, 64), 255.0).scatter_(1, torch.randint(64, (5, 3)), 0)
    weight, scales = quantize_weight(linear.weight)
    expected = (levels - 7).double() @ (weight * scales[:, None]).double().T + linear.bias
    torch.testing.assert_close(Int8Linear(linear)(levels - 7), expected.float(), atol=0.01, rtol=0)
    inputs = torch.randn(2, 9, 64) * torch.logspace(-2, 2, 9)[:, None]
    assert F.cosine_similarity(Int8Linear(linear)(inputs), linear(inputs), dim=2).min() > 0.999


@torch.no_grad()
def test_merging_equal_tokens_changes_nothing():
    torch.manual_seed(0)
    network = timm.create_model(ARCHITECTURE, **SMALL, init_values=1.0).eval()
    images = torch.rand(2, 3, 24, 24)
    torch.testing.assert_close(MergingTransformer(network, ())(images), network(images))
    network.pos_embed.zero_()
    images[:, :, 4:] = 0.5
    torch.testing.assert_close(MergingTransformer(network)(images), network(images))


def test_merging_preserves_the_weighted_sum_and_the_most_important_token():
    torch.manual_seed(0)
    tokens, sizes, importance = torch.randn(2, 20, 8), 1 + torch.rand(2, 20), torch.rand(2, 20)
    merged, merged_sizes = merge_tokens(tokens, sizes, importance, 7)
    assert merged.shape == (2, 7, 8)
    torch.testing.assert_close(merged_sizes[:, None] @ merged, sizes[:, None] @ tokens)
    first = merge_tokens(tokens, sizes, importance, 19)[0][:, 0]
    most_important = tokens[range(2), importance.argmax(dim=1)]
    assert F.cosine_similarity(first, most_important).min() > 0.7


@needs_int8
def test_the_fast_path_is_close_to_fp32_and_independent_of_the_batch(model):
    images = torch.rand(5, 3, 24, 24, generator=torch.Generator().manual_seed(0))
    expected = model.extractor.backbone(images)
    assert acceleration.accelerate(model, "fp32") == "fp32"
    assert torch.equal(model.extractor.backbone(images), expected)
    assert acceleration.accelerate(model, "auto") == "int8+merged"
    features = model.extractor.backbone(images)
    assert 0.99 < F.cosine_similarity(features, expected).min() < 1
    torch.testing.assert_close(model.extractor.backbone(images[3:4]), features[3:4])


def test_bf16_merges_tokens_without_int8(model):
    images = torch.rand(1, 3, 24, 24)
    expected = model.extractor.backbone(images)
    model.extractor.backbone.bf16 = True
    assert acceleration.accelerate(model, "auto") == "bf16+merged"
    assert F.cosine_similarity(model.extractor.backbone(images), expected) > 0.99


def test_a_model_that_int8_distorts_keeps_its_layers(model, monkeypatch):
    monkeypatch.setattr(acceleration, "MIN_PROBE_COSINE", 1.1)
    assert acceleration.accelerate(model, "auto") == "fp32+merged"
    assert not any(isinstance(layer, Int8Linear) for layer in model.extractor.modules())
