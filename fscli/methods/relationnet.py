"""Relation Network (Sung et al. 2018, Learning to Compare).

A small network scores each pair of a class's feature map and a query's, and is trained by squared
error against 0 and 1. Departures: support maps are averaged rather than summed, so that one model
serves every shot count; every convolution is padded; and at test time batch norm uses its running
statistics, so that no query affects another.
"""

import math
from typing import cast

from torch import Tensor, nn

from fscli.backbones._interface import Backbone, channels_last
from fscli.backbones._winograd import convolve
from fscli.backbones.conv4 import block
from fscli.methods._interface import EpisodeSettings, LocalMethod
from fscli.methods._layers import compute_relation_loss, map_chunks

WIDTH, HIDDEN = 64, 8


class RelationNet(LocalMethod):
    defaults = LocalMethod.defaults | {"shots": 1}
    backbone_defaults = {"conv4": {"pools": 2}}

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        channels, side, _ = backbone.map_shape
        pools = min(2, int(math.log2(side)))
        self.joint, *rest = block(2 * channels, WIDTH, pool=pools > 0)
        self.relation = nn.Sequential(
            *rest,
            block(WIDTH, WIDTH, pool=pools > 1),
            nn.Flatten(),
            nn.Linear(WIDTH * (side >> pools) ** 2, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 1),
        )

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        """A convolution of two stacked maps is the sum of one of each, so the first layer runs once
        for each map rather than for each pair. In evaluation its batch norm does too.
        """
        kernels: Tensor = self.joint.get_parameter("weight")
        layers, shift = self.relation[:-3], None
        if not self.training:
            norm, layers = cast(nn.BatchNorm2d, layers[0]), layers[1:]
            scale = norm.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
            shift = norm.bias - scale * norm.get_buffer("running_mean")
            kernels = kernels * scale[:, None, None, None]
        class_kernels, query_kernels = kernels.chunk(2, dim=1)
        classes = self._convolve(support.mean(dim=2), class_kernels)  # [E, W, h, w, WIDTH]
        if shift is not None:
            classes = (classes + shift).to(classes.dtype)

        def score_pairs(queries: Tensor) -> Tensor:
            pairs = classes[:, None] + queries[:, :, None]
            with self.backbone.autocast():
                hidden = layers(pairs.flatten(0, 2).permute(0, 3, 1, 2))
            return self.relation[-3:](hidden.float()).view(pairs.shape[:3])

        queries = self._convolve(query, query_kernels)
        if self.training:  # Batch norm takes its statistics from all pairs.
            return score_pairs(queries)
        return map_chunks(score_pairs, queries, classes[0].numel())

    def _convolve(self, maps: Tensor, kernels: Tensor) -> Tensor:
        with self.backbone.autocast():
            convolved = convolve(channels_last(maps.flatten(0, 1)), kernels)
        return convolved.permute(0, 2, 3, 1).unflatten(0, maps.shape[:2])

    def criterion(self, scores: Tensor, targets: Tensor) -> Tensor:
        return compute_relation_loss(scores, targets)
