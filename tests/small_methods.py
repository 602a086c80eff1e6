"""Tiny models, and checks of their losses, for the tests of equations."""

import torch
from torch.testing import assert_close

from fscli.backbones._interface import load_backbone
from fscli.images.preprocess import Preprocessing
from fscli.methods._interface import load_method
from fscli.settings import build_options


def build(name, size=16, **settings):
    torch.manual_seed(0)
    defaults = {"widths": (8, 8, 8, 8)} | load_method(name).backbone_defaults.get("conv4", {})
    backbone, values = load_backbone("conv4"), defaults | settings
    network = backbone(build_options(backbone.Settings, values), Preprocessing(size=size))
    method = load_method(name)(network, build_options(load_method(name).Settings, values), 4)
    if hasattr(method, "head"):  # A head of zeros would hide any mistake in its use.
        method.head.reset_parameters()
    return method


def assert_same_loss_and_gradients(method, loss, expected):
    assert_close(loss, expected, rtol=1e-4, atol=1e-5)
    names, parameters = zip(
        *((n, p) for n, p in method.named_parameters() if p.requires_grad), strict=True
    )
    ours, theirs = (
        dict(zip(names, torch.autograd.grad(x, parameters, materialize_grads=True), strict=True))
        for x in (loss, expected)
    )
    assert any(gradient.abs().max() > 1e-4 for gradient in theirs.values())
    assert_close(ours, theirs, rtol=2e-3, atol=2e-4)


def cross_entropy(logits, y):
    return (logits.exp().sum(1).log() - logits[range(len(y)), y]).mean()
