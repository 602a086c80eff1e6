"""Winograd's convolution against the direct one, in fp32 on the CPU."""

from functools import partial

import torch
import torch.nn.functional as F

from fscli.backbones._winograd import convolve_winograd, is_winograd_faster
from tests.benchmarks.timing import Row, side_by_side

SHAPES = [(24, 48, 16), (48, 96, 8), (64, 64, 16), (64, 64, 42), (96, 160, 4), (160, 160, 16)]
"""Input channels, output channels and side."""
BATCH_SIZE = 64
MIN_SPEEDUP = 1.1


def run_convolution(convolve, maps, kernels):
    outputs = convolve(maps, kernels)
    if outputs.requires_grad:
        torch.autograd.grad(outputs, (maps, kernels), outputs.detach())
    return 1


def rows(directory):
    """A row has a target if fscli uses Winograd's convolution for its shape."""
    for training in (True, False):
        for inputs, outputs, side in SHAPES:
            maps, kernels = (
                torch.randn(shape).contiguous(memory_format=torch.channels_last).requires_grad_()
                for shape in [(BATCH_SIZE, inputs, side, side), (outputs, inputs, 3, 3)]
            )
            with torch.set_grad_enabled(training):
                algorithms = convolve_winograd, partial(F.conv2d, padding=1)
                runs = (partial(run_convolution, f, maps, kernels) for f in algorithms)
                seconds = side_by_side(*runs, rounds=9)
                target = MIN_SPEEDUP if is_winograd_faster(maps) else None
            mode = "training" if training else "inference"
            yield Row(
                f"Winograd, {inputs} to {outputs}, {side} px, {mode}", "batch", *seconds, target
            )
