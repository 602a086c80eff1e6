"""adaCNN, our reconstruction (Munkhdalai et al. 2018, Conditionally Shifted Neurons).

Each support image passes through a W-way network, and its error p − y becomes a shift V for each
neuron: an MLP maps the direct feedback ReLU'(a) (p − y) to a scalar. A second network gives keys,
and a query's shift β is the mean of the V under its attention to those keys. A hidden neuron
becomes ReLU(a) + ReLU(β), and a logit a + β.

The authors' code was not available. Our choices: the shifted layers are the last map and the
logits, which every backbone has; a logit's V is y − p times a learned gain; the attention is a
softmax of scaled cosines; and the key network is a copy of the backbone.

Shapes: E episodes, W ways, S support rows, Q queries, N neurons of the map, D features.
"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fscli.backbones._interface import Backbone
from fscli.features.format import Fields
from fscli.methods._interface import EpisodeSettings, EpisodicMethod
from fscli.methods._layers import make_meta_head, make_one_hot, slice_head
from fscli.models.extractor import FeatureExtractor

HIDDEN = 40


class AdaCnn(EpisodicMethod):
    defaults = EpisodicMethod.defaults | {"shots": 1, "clip": 10}
    backbone_defaults = {"conv4": {"pools": 4, "head": "flatten"}}
    head_input = "neurons_and_keys"

    def __init__(self, backbone: Backbone, settings: EpisodeSettings, classes: int) -> None:
        super().__init__(backbone, settings, classes)
        self.head = make_meta_head(backbone.dimensions, settings.ways)
        self.key_layers = copy.deepcopy(backbone.layers)
        self.value = nn.Sequential(
            nn.Linear(settings.ways, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, 1),
        )
        # With a negative β for every input, ReLU(β) would never pass a gradient.
        nn.init.constant_(self.value.get_parameter("4.bias"), 0.5)
        self.log_scale = nn.Parameter(torch.tensor(math.log(16)))
        self.log_gain = nn.Parameter(torch.tensor(math.log(5)))

    def start_from(self, parent: FeatureExtractor) -> None:
        super().start_from(parent)
        self.key_layers.load_state_dict(self.backbone.layers.state_dict())

    def extract_features(self, images: Tensor) -> Fields:
        """`features` are the keys, since those are what the attention compares."""
        with self.backbone.autocast():
            key_maps = self.key_layers(self.backbone.normalize(images))
        keys, neurons = self.backbone.embed(key_maps.float()), self.backbone.maps(images).flatten(1)
        return {"features": keys, "neurons_and_keys": torch.cat([neurons, keys], dim=1)}

    def _compute_logits(self, neurons: Tensor, ways: int) -> Tensor:
        features = self.backbone.embed(neurons.reshape(-1, *self.backbone.map_shape))
        return F.linear(features, *slice_head(self.head, ways)).unflatten(0, neurons.shape[:2])

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        ways, sizes = (
            support.shape[1],
            [math.prod(self.backbone.map_shape), self.backbone.dimensions],
        )
        support_neurons, support_keys = support.flatten(1, 2).split(sizes, dim=-1)
        query_neurons, query_keys = query.split(sizes, dim=-1)
        errors = self._compute_logits(support_neurons, ways).softmax(dim=-1) - make_one_hot(support)
        # ReLU'(a) is 0 or 1, so the MLP has only two inputs for each image.
        feedback = F.pad(errors, (0, self.settings.ways - ways))
        active, inactive = self.value(feedback), self.value(torch.zeros_like(feedback))
        values = torch.where(support_neurons > 0, active, inactive)  # [E, S, N]
        cosines = F.normalize(query_keys, dim=-1) @ F.normalize(support_keys, dim=-1).mT
        attention = (self.log_scale.exp() * cosines).softmax(dim=-1)
        logits = self._compute_logits(query_neurons + (attention @ values).relu(), ways)
        return logits - self.log_gain.exp() * attention @ errors
