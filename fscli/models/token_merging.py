"""A faster forward pass for timm vision transformers whose feature is the class token.

Token merging (Bolya et al. 2023) averages similar patch tokens, and attention weights each token
by the number of patches in it. Here it starts only halfway through the network, and it protects
the tokens that the class token attends to. The last block computes the class token alone.

Shapes: B images, N tokens, C channels, H heads.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SCHEDULE = ((0.5, 0.75), (0.75, 0.5))
"""Pairs of a fraction of the depth, and the fraction of the patch tokens kept from there on."""
MIN_DEPTH, MIN_PATCH_COUNT = 8, 128


def supports_token_merging(network: Any) -> bool:
    """Whether `MergingTransformer` reproduces the network's blocks, and has enough to merge."""
    from timm.layers import Attention
    from timm.models.vision_transformer import Block, VisionTransformer

    return (
        type(network) is VisionTransformer
        and network.global_pool == "token"
        and len(network.blocks) >= MIN_DEPTH
        and network.patch_embed.num_patches >= MIN_PATCH_COUNT
        and all(
            type(block) is Block
            and type(block.attn) is Attention
            and getattr(block.attn, "gate", None) is None
            for block in network.blocks
        )
    )


class MergingTransformer(nn.Module):
    def __init__(self, network: Any, schedule: tuple[tuple[float, float], ...] = SCHEDULE) -> None:
        super().__init__()
        self.network: Any = network
        depth, patch_count = len(network.blocks), network.patch_embed.num_patches
        self.keep_counts = {
            round(position * depth) - 1: round(fraction * patch_count)
            for position, fraction in schedule
        }

    def forward(self, images: Tensor) -> Tensor:
        network, prefix_count = self.network, self.network.num_prefix_tokens
        tokens = network.norm_pre(network._pos_embed(network.patch_embed(images)))
        sizes = torch.ones(tokens.shape[:2], device=tokens.device)
        bias = None
        for index, block in enumerate(network.blocks):
            attention = block.attn
            projected = attention.qkv(block.norm1(tokens))
            query, key, value = projected.unflatten(2, (3, attention.num_heads, -1)).permute(
                2, 0, 3, 1, 4
            )
            if index == len(network.blocks) - 1:
                query, tokens = query[:, :, :1], tokens[:, :1]
            query, key = attention.q_norm(query), attention.k_norm(key)
            mixed = F.scaled_dot_product_attention(query, key, value, bias)
            mixed = attention.norm(mixed.transpose(1, 2).flatten(2))
            tokens = tokens + block.ls1(attention.proj(mixed))
            if index in self.keep_counts:
                logits = (query[:, :, :1] * key).sum(dim=-1).float() * attention.scale
                importance = (logits + sizes.log()[:, None]).softmax(dim=-1).mean(dim=1)
                patches, patch_sizes = merge_tokens(
                    tokens[:, prefix_count:],
                    sizes[:, prefix_count:],
                    importance[:, prefix_count:],
                    self.keep_counts[index],
                )
                tokens = torch.cat([tokens[:, :prefix_count], patches], dim=1)
                sizes = torch.cat([sizes[:, :prefix_count], patch_sizes], dim=1)
                bias = sizes.log()[:, None, None].to(query.dtype)
            tokens = tokens + block.ls2(block.mlp(block.norm2(tokens)))
        return network.forward_head(network.norm(tokens))


def merge_tokens(
    tokens: Tensor, sizes: Tensor, importance: Tensor, keep_count: int
) -> tuple[Tensor, Tensor]:
    """Reduce tokens [B, N, C] with sizes [B, N] to `keep_count`, preserving their weighted sum.

    The cost of removing a token is its cosine distance to the nearest more important one, times
    the root of its own importance. Each removed token joins the nearest kept one.
    """
    directions = F.normalize(tokens, dim=-1)
    with torch.autocast(tokens.device.type, enabled=False):
        # One product per image, since a batched kernel's rounding depends on the batch size.
        similarity = torch.stack([rows @ rows.T for rows in directions.float()])
    ranks = importance.argsort(dim=1, stable=True).argsort(dim=1)
    is_less_important = ranks[:, :, None] >= ranks[:, None, :]
    redundancy = similarity.masked_fill(is_less_important, -1).amax(dim=-1)
    order = ((1 - redundancy) * importance.sqrt()).argsort(dim=1, descending=True, stable=True)
    kept = order[:, :keep_count]
    targets = similarity.take_along_dim(kept[:, None], dim=2).argmax(dim=-1)
    targets.scatter_(1, kept, torch.arange(keep_count, device=kept.device).expand_as(kept))
    merged_sizes = sizes.new_zeros(kept.shape).scatter_add_(1, targets, sizes)
    weighted = tokens * sizes[..., None]
    sums = weighted.new_zeros(*kept.shape, tokens.shape[-1])
    sums.scatter_add_(1, targets[..., None].expand_as(weighted), weighted)
    return (sums / merged_sizes[..., None]).to(tokens.dtype), merged_sizes
