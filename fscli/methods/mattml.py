"""MattML, our reconstruction (Zhu, Liu and Jiang 2020, Multi-attention Meta Learning).

Two attention modules (CBAM, Woo et al. 2018) reweight the backbone's map by channel and by
position, and a linear head classifies the two pooled results. A recurrent autoencoder embeds the
support set, and that embedding gates the head's initial weights. The inner loop adapts the CBAMs
and the head, with a second-order outer gradient.

The authors' code was not available. Our choices: the CBAMs run in parallel on the last map, which
is computed once; the autoencoder is two GRUs of 64 units on pairs of pooled map and label; and the
task embedding is the encoder's mean state.

Shapes: E episodes, M attention modules, N images, W ways, C channels, L = h w positions.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn
from torch.func import grad

from fscli.backbones._interface import Backbone
from fscli.images.batches import Batch
from fscli.methods._interface import EpisodeSettings, LocalMethod, Terms
from fscli.methods._layers import check_ways, make_meta_head, make_one_hot, slice_head

MODULE_COUNT, REDUCTION, KERNEL_SIZE, TASK_WIDTH = 2, 16, 7, 64
RECONSTRUCTION_WEIGHT = 0.01

Weights = dict[str, Tensor]
"""Each episode's own weights: the first dimension of each tensor is the episode."""


def convolve_planes(planes: Tensor, kernels: Tensor) -> Tensor:
    """[E, N, M, 2, h, w] by each episode's kernels [E, M, 2, 7, 7] to [E, N, M, h, w]."""
    # On a small map the kernel's outer taps meet only padding.
    radius = min(KERNEL_SIZE // 2, planes.shape[-1] - 1)
    size, start = 2 * radius + 1, KERNEL_SIZE // 2 - radius
    patches = F.pad(planes, [radius] * 4).unfold(4, size, 1).unfold(5, size, 1)
    taps = kernels.narrow(3, start, size).narrow(4, start, size)
    return torch.einsum("enmphwij,empij->enmhw", patches, taps)


def compute_logits(weights: Weights, maps: Tensor) -> Tensor:
    """Maps [E, N, C, h, w] to logits [E, N, W]."""
    x = maps.flatten(3)  # [E, N, C, L]
    (channels, positions), squeeze = x.shape[2:], weights["squeeze"]
    hidden = (x.mean(dim=3)[:, None] @ squeeze).relu() + (x.amax(dim=3)[:, None] @ squeeze).relu()
    gates = (hidden @ weights["excite"]).sigmoid().transpose(1, 2)  # [E, N, M, C]
    maxima = (gates[:, :, :, None] * x.mT[:, :, None]).amax(dim=-1)
    planes = torch.stack([gates @ x / channels, maxima], dim=3).unflatten(-1, maps.shape[3:])
    spatial = convolve_planes(planes, weights["spatial"]).flatten(3).sigmoid()  # [E, N, M, L]
    features = (gates * (spatial @ x.mT)).flatten(2) / positions
    return features @ weights["weight"].mT + weights["bias"][:, None]


class MattMl(LocalMethod):
    defaults = LocalMethod.defaults | {"batch_size": 4, "shots": 1}
    backbone_defaults = {"conv4": {"pools": 4}}
    check_settings = {"inner_steps": 2, "inner_lr": 1}

    class Settings(EpisodeSettings):
        inner_steps: int = Field(5, ge=1, le=1000)
        """Gradient steps on the support images."""
        inner_lr: float = Field(0.3, gt=0)
        """Their learning rate. It exceeds MAML's because the pooled, gated features are small."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        channels = backbone.map_shape[0]
        hidden, inputs = max(1, channels // REDUCTION), channels + settings.ways

        def make_parameter(*shape: int, fan_in: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(MODULE_COUNT, *shape).uniform_(-1, 1) * fan_in**-0.5)

        self.squeeze = make_parameter(channels, hidden, fan_in=channels)
        self.excite = make_parameter(hidden, channels, fan_in=channels)
        self.spatial = make_parameter(2, KERNEL_SIZE, KERNEL_SIZE, fan_in=2 * KERNEL_SIZE**2)
        self.head = make_meta_head(MODULE_COUNT * channels, settings.ways)
        self.encoder = nn.GRU(inputs, TASK_WIDTH, batch_first=True)
        self.decoder = nn.GRU(TASK_WIDTH, TASK_WIDTH, batch_first=True)
        self.reconstruct = nn.Linear(TASK_WIDTH, inputs)
        self.gate = nn.Linear(TASK_WIDTH, self.head.weight.numel())

    def _embed_task(self, support: Tensor) -> tuple[Tensor, Tensor]:
        """The task embedding [E, TASK_WIDTH], and the sequence that the encoder read."""
        check_ways(self.head, support.shape[1])
        labels = F.pad(make_one_hot(support), (0, self.settings.ways - support.shape[1]))
        sequence = torch.cat([support.flatten(1, 2).mean(dim=(3, 4)), labels], dim=-1)
        return self.encoder(sequence)[0].mean(dim=1), sequence

    def _adapt_and_score(self, support: Tensor, query: Tensor, task: Tensor) -> Tensor:
        episodes, ways = support.shape[:2]
        weight, bias = slice_head(self.head, ways)
        shared = {"squeeze": self.squeeze, "excite": self.excite, "spatial": self.spatial}
        weights = {n: w.expand(episodes, *w.shape) for n, w in (shared | {"bias": bias}).items()}
        gates = self.gate(task).sigmoid().unflatten(1, self.head.weight.shape)
        weights["weight"] = weight * gates[:, :ways]
        one_hot, maps = make_one_hot(support), support.flatten(1, 2)

        def compute_support_loss(weights: Weights) -> Tensor:
            """Summed over episodes, so that each episode's weights get their own gradient."""
            return -(one_hot * compute_logits(weights, maps).log_softmax(-1)).sum() / maps.shape[1]

        for _ in range(self.settings.inner_steps):
            gradients = grad(compute_support_loss)(weights)
            weights = {
                n: w.sub(gradients[n], alpha=self.settings.inner_lr) for n, w in weights.items()
            }
        return compute_logits(weights, query)

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        return self._adapt_and_score(support, query, self._embed_task(support)[0])

    def forward(self, batch: Batch) -> Terms:
        support, query = self.encode_episodes(batch)
        task, sequence = self._embed_task(support)
        terms = self.compute_terms(self._adapt_and_score(support, query, task))
        decoded, _ = self.decoder(task[:, None].repeat(1, sequence.shape[1], 1))
        reconstruction = F.mse_loss(self.reconstruct(decoded), sequence.detach())
        loss = terms["loss"] + RECONSTRUCTION_WEIGHT * reconstruction
        return terms | {"loss": loss, "reconstruction": reconstruction}
