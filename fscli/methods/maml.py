"""MAML (Finn, Abbeel and Levine 2017, Model-Agnostic Meta-Learning).

Every weight takes a few gradient steps on the support images, in training and at test time, and
the start is learned so that the adapted network suits the queries. Departure: batch norm takes its
statistics from the support images alone, where the paper's lets the queries inform each other.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call, grad

from fscli.backbones._interface import Backbone
from fscli.features.format import Fields
from fscli.images.augment import to_float
from fscli.methods._interface import EpisodeSettings, EpisodicMethod, make_way_labels
from fscli.methods._layers import make_meta_head, map_chunks, slice_head
from fscli.settings import Added

ACTIVATIONS_PER_INPUT = 8
"""Roughly a pooled map's size over the image's. It decides how many queries run at once."""

Weights = dict[str, Tensor]
Phase = Literal["support", "query"] | None


class SupportNorm(nn.BatchNorm2d):
    """Batch norm that, inside an episode, normalizes the queries by the support's statistics.

    Outside one it uses its running statistics, which gives each image a feature of its own.
    """

    phase: Phase = None
    is_fused = False
    """Whether to use torch's kernel, which has no working batching rule under `vmap` on CUDA, and
    whose statistics pass no gradient."""
    statistics: tuple[Tensor, Tensor]
    """The mean and the inverse standard deviation of the last support batch."""

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if self.phase is None:
            return super().forward(input)
        if self.phase == "support" and self.is_fused:
            output, mean, inverse_std = torch.native_batch_norm(
                input, weight, bias, None, None, True, 0, self.eps
            )
            self.statistics = mean, inverse_std
            return output
        if self.phase == "support":
            # Two passes, which on a CPU take a fraction of the time of `var_mean`.
            mean = input.mean(dim=(0, 2, 3), dtype=torch.float32)
            variance = (input - mean[:, None, None]).square().mean(dim=(0, 2, 3))
            self.statistics = mean, (variance + self.eps).rsqrt()
        mean, inverse_std = self.statistics
        if self.is_fused:
            return F.batch_norm(input, mean, inverse_std**-2 - self.eps, weight, bias, eps=self.eps)
        scale = weight * inverse_std if self.affine else inverse_std
        shift = bias - mean * scale if self.affine else -mean * scale
        return torch.addcmul(shift[:, None, None], input, scale[:, None, None]).to(input.dtype)


@torch.enable_grad()
def compute_detached_gradients(
    loss: Callable[..., Tensor], weights: list[Weights]
) -> list[Weights]:
    """Faster than `torch.func.grad`, which records the backward pass, but unusable under `vmap`."""
    leaves = [{name: w.detach().requires_grad_() for name, w in part.items()} for part in weights]
    inputs = [leaf for part in leaves for leaf in part.values()]
    gradients = iter(torch.autograd.grad(loss(*leaves), inputs, materialize_grads=True))
    return [{name: next(gradients) for name in part} for part in leaves]


class Maml(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"batch_size": 4, "shots": 1}
    backbone_defaults = {
        "conv4": {"pools": 4, "head": "flatten"},
        "resnet12": {"drop_rate": 0},
        "resnet18": {"drop_rate": 0},
    }
    head_input = "pixels"
    check_settings = {"inner_steps": 1, "inner_lr": 0.2, "inner_backbone_factor": 0.1}

    class Settings(EpisodeSettings):
        inner_steps: int = Field(5, ge=1, le=1000)
        """Gradient steps on the support images."""
        inner_lr: float = Field(0.01, gt=0)
        """Their learning rate."""
        inner_backbone_factor: Annotated[float, Field(ge=0), Added(1.0)] = 1
        """The backbone's multiple of `inner_lr`. Before batch norm, a kernel's effective rate goes
        as 1 / its squared norm, so a model that was trained with strong decay needs less than 1."""
        first_order: bool = False
        """Do not differentiate through those gradients."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.head = make_meta_head(backbone.dimensions, settings.ways)
        for name, module in list(backbone.named_modules()):
            if type(module) is nn.BatchNorm2d:
                norm = SupportNorm(module.num_features, module.eps, module.momentum, module.affine)
                backbone.set_submodule(name, norm)

    def extract_features(self, images: Tensor) -> Fields:
        pixels = (255 * images).round().to(torch.uint8).permute(0, 2, 3, 1)
        return {"features": self.backbone(images), "pixels": pixels}

    def encode(self, images: Tensor) -> Tensor:
        return images

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        labels, ways = make_way_labels(support)[0], support.shape[1]
        support = support.flatten(1, 2)
        if support.dtype == torch.uint8:
            support, query = (
                to_float(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for x in (support, query)
            )
        if self.training:
            with torch.no_grad():  # keeps the running statistics, for `extract_features`
                self.backbone(support.flatten(0, 1))
        try:
            if self.should_vectorize():
                adapt = torch.vmap(self._adapt, (0, 0, None, None), randomness="different")
                return adapt(support, query, labels, ways)
            episodes = zip(support, query, strict=True)
            return torch.stack([self._adapt(s, q, labels, ways) for s, q in episodes])
        finally:
            self._set_phase(None)

    def should_vectorize(self) -> bool:
        """On CUDA one launch then serves all episodes. On a CPU, grouped convolutions are slow."""
        return self.device.type == "cuda"

    def _set_phase(self, phase: Phase, is_fused: bool = False) -> None:
        for module in self.backbone.modules():
            if isinstance(module, SupportNorm):
                module.phase, module.is_fused = phase, is_fused and not self.should_vectorize()
                if phase is None:
                    vars(module).pop("statistics", None)

    def _adapt(self, support: Tensor, query: Tensor, labels: Tensor, ways: int) -> Tensor:
        def compute_logits(body: Weights, head: Weights, images: Tensor) -> Tensor:
            return F.linear(functional_call(self.backbone, body, images), head["w"], head["b"])

        def compute_support_loss(body: Weights, head: Weights) -> Tensor:
            return F.cross_entropy(compute_logits(body, head, support), labels)

        w, b = slice_head(self.head, ways)
        weights: list[Any] = [dict(self.backbone.named_parameters()), {"w": w, "b": b}]
        needs_gradient = torch.is_grad_enabled()
        is_second_order = needs_gradient and not self.settings.first_order
        rates = self.settings.inner_backbone_factor * self.settings.inner_lr, self.settings.inner_lr
        self._set_phase("support", is_fused=True)
        for _ in range(self.settings.inner_steps):
            if is_second_order or self.should_vectorize():
                with torch.set_grad_enabled(is_second_order):
                    gradients = grad(compute_support_loss, argnums=(0, 1))(*weights)
            else:
                gradients = compute_detached_gradients(compute_support_loss, weights)
            weights = [
                {name: part[name].sub(gradient[name], alpha=lr) for name in part}
                for part, gradient, lr in zip(weights, gradients, rates, strict=True)
            ]
        self._set_phase("support", is_fused=not needs_gradient)
        functional_call(self.backbone, weights[0], support)
        self._set_phase("query", is_fused=not needs_gradient)
        return map_chunks(
            lambda chunk: compute_logits(weights[0], weights[1], chunk[0])[None],
            query[None],
            query[0].numel() * ACTIVATIONS_PER_INPUT,
        )[0]
