"""Masked Feature Generation Network (Yu, Zhang and Ji 2022).

From the feature of one seed image, a transformer predicts the features of m masked classmates.
The names are those of the paper's Algorithm 1: f encoder, g decoder, h classifier, t mask token,
s sample-number embeddings, i the seed, j the masked images.

The paper leaves the decoder's size and m open, and we choose them. Squared errors are means, as in
Algorithm 1, not the sums of eqs. 1 and 3. Departure: with `targets: bank` the masked features are
the latest ones that the encoder computed for the seed's class, which saves m forward passes.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.images.batches import Batch, Sampler, Shuffled
from fscli.methods._interface import Method, Terms
from fscli.settings import Options


class Block(nn.Module):
    """A pre-norm transformer block. On six tokens, torch's own spends longer on its checks."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        tokens = tokens + self.merge(attended)
        return tokens + self.mlp(tokens)


class Decoder(nn.Module):
    """Seeds [B, D] to [B, 1 + m, D]: the seed reconstructed, then its m classmates."""

    def __init__(self, width: int, masked: int, depth: int) -> None:
        super().__init__()
        self.t = nn.Parameter(0.02 * torch.randn(width))
        self.s = nn.Parameter(0.02 * torch.randn(1 + masked, width))
        heads = math.gcd(width, 4 if width <= 256 else 8)
        blocks = (Block(width, heads) for _ in range(depth))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, width))
        # L_reg's curvature in the last layer grows with the width. This keeps it at Conv4's.
        self.gain = min(1, math.sqrt(64 / width))

    def forward(self, f_i: Tensor) -> Tensor:
        masks = self.t.expand(len(f_i), len(self.s) - 1, -1)
        tokens = torch.cat([f_i[:, None], masks], dim=1) + self.s
        return self.blocks[-1](self.gain * self.blocks[:-1](tokens))


class Bank(nn.Module):
    """The latest m features of each class."""

    features: Tensor
    seen: Tensor

    def __init__(self, classes: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(classes, size, width))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.int64))

    @torch.no_grad()
    def exchange(self, f_i: Tensor, y: Tensor) -> Tensor:
        """Store the seeds, and return their earlier classmates, padded with the seed."""
        size, seen = self.features.shape[1], self.seen[y]
        filled = torch.arange(size, device=y.device) < seen[:, None]
        f_j = torch.where(filled[..., None], self.features[y], f_i[:, None])
        earlier_in_batch = (y[:, None] == y).tril(-1).sum(dim=1)
        slots = y * size + (seen + earlier_in_batch) % size
        # Seeds that share a slot all write the last one's feature, so write order is irrelevant.
        last = ((slots[:, None] == slots) * torch.arange(len(y), device=y.device)).amax(dim=1)
        self.features.flatten(0, 1)[slots] = f_i[last]
        self.seen.index_add_(0, y, torch.ones_like(y))
        return f_j


class Mfgn(Method):
    defaults = {"keep": "last"}
    # On wide features, the first steps at the paper's rate diverge unless they are clipped.
    backbone_defaults = {name: {"clip": 5} for name in ("resnet12", "resnet18", "pretrained")}
    evaluation = {"classifier": "prototype", "transform": "none"}
    crops = "padded", "padded"
    any_size = True

    class Settings(Options):
        lambda_: float = Field(1, ge=0, alias="lambda")
        """The weight of L_mse."""
        gamma: float = Field(1, ge=0)
        """The weight of L_reg."""
        masked: int = Field(5, ge=1, le=100)
        """m, the masked classmates of each seed."""
        depth: int = Field(2, ge=1, le=24)
        """Transformer blocks in the decoder."""
        targets: Literal["bank", "fresh"] = "bank"
        """Where the masked features come from. The paper's are fresh from the encoder."""

    def __init__(self, backbone: Backbone, settings: Settings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        width = backbone.dimensions
        self.decoder = Decoder(width, settings.masked, settings.depth)
        self.classifier = nn.Linear(width, classes)
        self.bank = Bank(classes, settings.masked, width) if settings.targets == "bank" else None

    def sampler(self) -> Sampler:
        return Shuffled(classmates=0 if self.bank else self.settings.masked)

    def get_generator(self) -> nn.Module:
        return self.decoder

    def forward(self, batch: Batch) -> Terms:
        f, g, h = self.backbone, self.decoder, self.classifier
        if self.bank:
            f_i, y = f(batch.images), batch.labels
            f_j = self.bank.exchange(f_i, y)
        else:
            f_i, y = f(batch.images[:, 0]), batch.labels[:, 0]
            with torch.no_grad():
                f_j = f(batch.images[:, 1:].flatten(0, 1)).unflatten(0, (len(y), -1))
        decoded = g(f_i)
        g_i, g_j = decoded[:, 0], decoded[:, 1:]
        h_i, h_j = h(f_i), h(f_j).detach()
        l_ce = F.cross_entropy(h_i, y)  # eq. 2
        l_mse = F.mse_loss(g_i, f_i) + F.mse_loss(g_j, f_j)  # eq. 1
        l_reg = F.mse_loss(h(g_i), h_i) + F.mse_loss(h(g_j), h_j)  # eq. 3
        loss = l_ce + self.settings.lambda_ * l_mse + self.settings.gamma * l_reg  # eq. 4
        return {"loss": loss, "ce": l_ce, "mse": l_mse, "reg": l_reg}
