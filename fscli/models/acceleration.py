"""The fast path of frozen vision transformers on a CPU, which `precision=auto` selects."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.models.int8 import Int8Linear, is_int8_supported
from fscli.models.loading import Model
from fscli.models.token_merging import MergingTransformer, supports_token_merging
from fscli.runtime.devices import Precision
from fscli.runtime.progress import log

MIN_INT8_WIDTH = 256
"""A narrower layer gains too little to pay for quantizing its input."""
MIN_PROBE_COSINE = 0.98


def accelerate(model: Model, precision: Precision) -> str:
    """Modify a frozen model in place for inference, and return the name of its arithmetic.

    That is `fp32`, `bf16` or `int8`, followed by `+merged` if tokens are merged.
    """
    backbone = model.extractor.backbone
    layers: Any = backbone.layers
    arithmetic = "bf16" if backbone.bf16 else "fp32"
    if precision != "auto" or model.record.method != "frozen" or backbone.mean.device.type != "cpu":
        return arithmetic
    blocks = _find_transformer_blocks(layers)
    if blocks is None:
        return arithmetic
    if _quantize_blocks(backbone, blocks):
        arithmetic = "int8"
    is_dinov2 = "dinov2" in getattr(backbone.settings, "architecture", "")
    # The schedule's cost in accuracy is measured for DINOv2 only.
    if is_dinov2 and supports_token_merging(layers.network):
        layers.network = MergingTransformer(layers.network)
        return f"{arithmetic}+merged"
    return arithmetic


def _find_transformer_blocks(layers: Any) -> nn.Module | None:
    if not hasattr(layers, "network"):
        return getattr(layers, "transformer_blocks", None)
    from timm.models import VisionTransformer

    return layers.network.blocks if type(layers.network) is VisionTransformer else None


@torch.no_grad()
def _quantize_blocks(backbone: Backbone, blocks: nn.Module) -> bool:
    """Replace the wide linear layers of `blocks`, unless that distorts the features of a probe."""
    layers = [
        (parent, name, layer)
        for parent in blocks.modules()
        for name, layer in parent.named_children()
        if type(layer) is nn.Linear and layer.in_features >= MIN_INT8_WIDTH
        if layer.in_features % 2 == 0
    ]
    if not layers or backbone.bf16 or not is_int8_supported():
        return False
    probe = _make_probe_image(backbone.preprocessing.size)
    expected = backbone(probe)
    for parent, name, layer in layers:
        setattr(parent, name, Int8Linear(layer))
    cosine = float(F.cosine_similarity(backbone(probe), expected))
    if cosine >= MIN_PROBE_COSINE:
        return True
    log.info(f"Using fp32, since int8 reproduces this model's output at a cosine of {cosine:.3f}.")
    for parent, name, layer in layers:
        setattr(parent, name, layer)
    return False


def _make_probe_image(size: int) -> Tensor:
    """Noise at several scales, which has the spectrum of a photo."""
    generator = torch.Generator().manual_seed(0)
    octaves = (torch.rand(1, 3, side, side, generator=generator) for side in (2, 4, 8, 16, 64))
    return torch.stack([F.interpolate(o, size, mode="bilinear") for o in octaves]).mean(dim=0)
