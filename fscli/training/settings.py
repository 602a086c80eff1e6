"""The settings of the loop, and the optimizer and schedule that they describe."""

import math
from typing import Literal

import torch
from pydantic import Field

from fscli.methods._interface import Method
from fscli.runtime.devices import Precision
from fscli.settings import ListOf, Options, Proportion, Seed
from fscli.training.muon import Muon


class Training(Options):
    """The defaults are MFGN's. Each method overrides them with its paper's."""

    epochs: int = Field(80, ge=1, le=100_000)
    """Passes over the training images."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Images in a step, or episodes for an episodic method, over all GPUs together."""
    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    """SGD has a momentum of 0.9. Muon is SGD that orthogonalizes the steps of the kernels."""
    lr: float = Field(0.05, gt=0)
    """The highest learning rate."""
    nesterov: bool = False
    """Use Nesterov's momentum in SGD."""
    weight_decay: float = Field(5e-4, ge=0)
    """Applied to every parameter, or by Muon to the kernels alone."""
    clip: float = Field(0, ge=0)
    """Above 0, the largest norm of the whole gradient."""
    schedule: Literal["step", "cosine", "linear"] = "step"
    """How the rate falls."""
    milestones: ListOf[Proportion] = (0.75, 0.875)
    """Where `step` divides the rate by ten, as fractions of the run."""
    warmup: Proportion = 0
    """The fraction of the run over which the rate rises from zero."""
    validations: int = Field(20, ge=0)
    """How many times to score the validation classes, the last at the end."""
    val_episodes: int = Field(500, ge=2, le=100_000)
    """The 5-way 1-shot episodes of each validation."""
    keep: Literal["best", "last"] = "best"
    """Which weights to keep: those of the best validation, or the last."""
    seed: Seed = 0
    """Decides the first weights, the batches and their augmentation."""
    precision: Precision = "auto"
    """`auto` is bf16 where the hardware has it. Heads and solvers stay in fp32."""

    def rate(self, step: int, steps: int) -> float:
        progress = step / steps
        warmup_factor = min(1, (step + 1) / max(1, self.warmup * steps))
        if self.schedule == "linear":
            return self.lr * warmup_factor * (1 - progress)
        if self.schedule == "cosine":
            return self.lr * warmup_factor * (1 + math.cos(math.pi * progress)) / 2
        return (
            self.lr
            * warmup_factor
            * 0.1 ** sum(progress >= milestone for milestone in self.milestones)
        )

    def validates_after(self, epoch: int) -> bool:
        """`epoch` counts from 1."""
        return (
            epoch * self.validations // self.epochs > (epoch - 1) * self.validations // self.epochs
        )

    def make_optimizer(self, method: Method, device: torch.device) -> torch.optim.Optimizer:
        """On CUDA the rate is a tensor, which a captured graph reads afresh at each replay."""
        cuda = device.type == "cuda"
        groups = [
            {
                "params": [parameter for parameter in parameters if parameter.requires_grad],
                "multiple": multiple,
                "lr": torch.tensor(self.lr, device=device) if cuda else self.lr,
                "weight_decay": self.weight_decay,
            }
            for parameters, multiple in method.parameter_groups()
        ]
        if (custom := method.make_optimizer(groups)) is not None:
            return custom
        if self.optimizer == "muon":
            return Muon(groups, {})
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=self.nesterov, fused=True)
        adam = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
        return adam(groups, fused=True, capturable=cuda)
