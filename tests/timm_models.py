"""Tiny timm models with random weights, saved as the hub holds them."""

import timm
import torch
from timm.models._hub import save_for_hf

VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 1, "num_heads": 2}
COLORS = {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}


def write_timm(directory, name="vit_tiny_patch16_224", arguments=VIT, seed=0, **published):
    """`published` overrides the preprocessing that goes with the weights."""
    torch.manual_seed(seed)
    published = {"input_size": (3, 32, 32), **COLORS, **published}
    network = timm.create_model(name, pretrained_cfg_overlay=published, **arguments)
    directory.mkdir()
    save_for_hf(network, directory, model_args=arguments, safe_serialization=True)
    return directory
