"""A 3 × 3 convolution with fewer multiplications, for fp32 on a CPU.

There the direct convolution already runs at the processor's peak. Winograd's F(4, 3) (Lavin and
Gray 2016) computes 4 × 4 outputs from 36 products instead of 144: Y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A.
Its rounding error is too large for bf16. `FSCLI_WINOGRAD=0` disables it, and
`make bench ONLY=convolution` measures the shapes on each side of `is_winograd_faster`.

Shapes: N images, C input channels, K output channels, T tiles in a block.
"""

import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_weight

OUTPUT_TILE, INPUT_TILE = 4, 6
INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5)
TILES_PER_BLOCK = 4
"""Along a row. A larger block leaves the cache, and its transform matrices are mostly zeros."""
MIN_POSITIONS = 512
MIN_CHANNELS = 48


class Conv3x3(nn.Conv2d):
    """Padded, and without a bias."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, self.weight)


def convolve(maps: Tensor, kernels: Tensor) -> Tensor:
    """`F.conv2d(maps, kernels, padding=1)`, by the faster algorithm for these shapes."""
    is_enabled = os.environ.get("FSCLI_WINOGRAD") != "0" and not torch.compiler.is_compiling()
    is_exact = maps.is_cpu and not torch.is_autocast_enabled("cpu")
    if is_enabled and is_exact and not torch.jit.is_tracing() and is_winograd_faster(maps):
        return convolve_winograd(maps, kernels)
    return F.conv2d(maps, kernels, padding=1)


def is_winograd_faster(maps: Tensor) -> bool:
    image_count, channels, height, width = maps.shape
    # The direct forward pass is more efficient than its backward pass, and so is harder to beat.
    min_channels = MIN_CHANNELS if torch.is_grad_enabled() else 2 * MIN_CHANNELS
    position_count = image_count * height * width
    return channels >= min_channels and width >= OUTPUT_TILE and position_count >= MIN_POSITIONS


def convolve_winograd(maps: Tensor, kernels: Tensor) -> Tensor:
    """Maps [N, C, H, W] and kernels [K, C, 3, 3] to channels-last maps [N, K, H, W]."""
    return _Winograd.apply(maps, kernels, torch.is_grad_enabled())[0]


class _Segment(NamedTuple):
    """Consecutive tiles along one axis."""

    inputs: slice
    outputs: slice
    b: Tensor  # [6 T, inputs]: Bᵀ of each tile, without the columns that multiply the padding
    a: Tensor  # [6 T, outputs]: A of each tile


class _Winograd(torch.autograd.Function):
    """Its outputs after the first are the transformed kernels and blocks, for `backward`."""

    @staticmethod
    def forward(maps: Tensor, kernels: Tensor, save_blocks: bool) -> tuple[Tensor, ...]:
        image_count, channels, height, width = maps.shape
        u = _make_kernel_transform(maps.dtype) @ kernels.permute(2, 3, 1, 0).reshape(9, -1)
        u = u.view(INPUT_TILE**2, channels, -1)
        shape = (image_count, len(kernels), height, width)
        result = torch.empty(shape, dtype=maps.dtype, memory_format=torch.channels_last)
        source, target, blocks = maps.permute(2, 3, 0, 1), result.permute(2, 3, 0, 1), []
        for rows, columns in _iterate_blocks(maps):
            v = _transform(source[rows.inputs, columns.inputs], rows.b, columns.b)
            target[rows.outputs, columns.outputs] = _transform_back(v @ u, rows.a, columns.a)
            if save_blocks:
                blocks.append(v)
        return result, u, *blocks

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*inputs[:2], *output[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None
        maps, kernels, u, *blocks = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative can follow, as in MAML.
            kernel_gradient = conv2d_weight(maps, kernels.shape, gradient, padding=1)
            return convolve(gradient, kernels.transpose(0, 1).flip(2, 3)), kernel_gradient, None
        map_gradient, u_gradient = torch.zeros_like(maps), torch.zeros_like(u)
        source, target = gradient.permute(2, 3, 0, 1), map_gradient.permute(2, 3, 0, 1)
        for (rows, columns), v in zip(_iterate_blocks(maps), blocks, strict=True):
            m = _transform(source[rows.outputs, columns.outputs], rows.a, columns.a)
            u_gradient.baddbmm_(v.mT, m)
            target[rows.inputs, columns.inputs].add_(_transform_back(m @ u.mT, rows.b, columns.b))
        kernel_gradient = _make_kernel_transform(u.dtype).T @ u_gradient.flatten(1)
        return map_gradient, kernel_gradient.view(3, 3, *u.shape[1:]).permute(3, 2, 0, 1), None


def _transform(block: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    """[h, w, N, C] to [36, T N, C]"""
    height, width, _, channels = block.shape
    rows = (vertical @ block.reshape(height, -1)).view(INPUT_TILE, width, -1)
    return horizontal.expand(INPUT_TILE, -1, -1).bmm(rows).view(INPUT_TILE**2, -1, channels)


def _transform_back(tiles: Tensor, vertical: Tensor, horizontal: Tensor) -> Tensor:
    """The transpose of `_transform`: [36, T N, C] to [h, w, N, C]."""
    rows = horizontal.T.expand(INPUT_TILE, -1, -1).bmm(tiles.view(INPUT_TILE, len(horizontal), -1))
    block = vertical.T @ rows.flatten(1)
    return block.view(vertical.shape[1], horizontal.shape[1], -1, tiles.shape[2])


def _iterate_blocks(maps: Tensor) -> Iterator[tuple[_Segment, _Segment]]:
    rows = _make_segments(maps.shape[2], 1, maps.dtype)
    return itertools.product(rows, _make_segments(maps.shape[3], TILES_PER_BLOCK, maps.dtype))


@functools.cache
def _make_segments(length: int, tile_count: int, dtype: torch.dtype) -> list[_Segment]:
    b_tile, a_tile = _make_vandermonde(INPUT_TILE).inverse().T, _make_vandermonde(OUTPUT_TILE)
    segments = []
    for start in range(0, length, tile_count * OUTPUT_TILE):
        stop = min(length, start + tile_count * OUTPUT_TILE)
        first, last = max(0, start - 1), min(length, stop + 1)
        offsets = range(start, stop, OUTPUT_TILE)
        b = [F.pad(b_tile, (i - 1 - first, last + 1 - i - INPUT_TILE)) for i in offsets]
        a = [F.pad(a_tile, (i - start, stop - i - OUTPUT_TILE)) for i in offsets]
        matrices = (torch.stack(tiles, dim=1).flatten(0, 1).to(dtype) for tiles in (b, a))
        segments.append(_Segment(slice(first, last), slice(start, stop), *matrices))
    return segments


@functools.cache
def _make_kernel_transform(dtype: torch.dtype) -> Tensor:
    """G ⊗ G, [36, 9]"""
    return torch.kron(_make_vandermonde(3), _make_vandermonde(3)).to(dtype)


def _make_vandermonde(term_count: int) -> Tensor:
    """The matrix that evaluates a polynomial at the interpolation points and at infinity."""
    points = torch.tensor(INTERPOLATION_POINTS, dtype=torch.float64)
    return torch.cat([points[:, None] ** torch.arange(term_count), torch.eye(term_count)[-1:]])
