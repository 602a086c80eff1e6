"""Muon (Jordan et al. 2024): Nesterov's momentum, with each kernel's step made nearly orthogonal.

A kernel then moves as far along its weak directions as along its strong ones, so a small network
needs far fewer epochs. Other parameters take plain Nesterov steps. torch's own Muon accepts only
matrices, and computes in bf16, which is slow where the hardware lacks it.
"""

import torch
from torch import Tensor

MOMENTUM = 0.9
ITERATIONS = 3
A, B, C = 3.4445, -4.775, 2.0315


def orthogonalize(matrix: Tensor) -> Tensor:
    """Newton-Schulz iterations, each of which maps a singular value s to A s + B s³ + C s⁵."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=B, alpha=C), x, beta=A)
    return x


class Muon(torch.optim.Optimizer):
    """Each group gives its `lr`, which may be a tensor, and its `weight_decay`."""

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter -= group["lr"] * self._compute_direction(
                        parameter, group["weight_decay"]
                    )

    def _compute_direction(self, parameter: Tensor, weight_decay: float) -> Tensor:
        state, gradient = self.state[parameter], parameter.grad
        assert gradient is not None
        if not state:
            state["velocity"] = torch.zeros_like(parameter)
        direction = gradient.add(state["velocity"].mul_(MOMENTUM).add_(gradient), alpha=MOMENTUM)
        if parameter.ndim < 4:
            return direction
        # In the order of channels-last memory, so that nothing is copied.
        rows = direction.movedim(1, -1)
        direction = orthogonalize(rows.flatten(1)).reshape(rows.shape).movedim(-1, 1)
        return direction.add_(parameter, alpha=weight_decay)
