"""Training from outside weights without destroying them.

New heads give large random gradients, and a few small batches give poor batch-norm statistics. So
the heads train first, the statistics stay frozen, and the backbone then moves slowly.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from fscli.methods._interface import Method
from fscli.settings import Added, Options, Proportion

OUTSIDE_WEIGHTS_DEFAULTS = {
    "optimizer": "adamw",
    "lr": 1e-3,
    "weight_decay": 0,
    "schedule": "cosine",
    "keep": "best",
    "crop": "reflected",
    "jitter": 0.1,
    "backbone_lr_factor": 0.03,
    "heads_first": 0.3,
    "freeze_batch_norm": True,
    "validate_start": True,
}


class FineTuning(Options):
    backbone_lr_factor: Annotated[float, Field(ge=0), Added(1.0)] = 1
    """The backbone's learning rate, as a multiple of the heads'."""
    heads_first: Annotated[Proportion, Added(0.0)] = 0
    """The share of the run in which only the heads train."""
    freeze_batch_norm: Annotated[bool, Added(False)] = False
    """Keep the running statistics of the backbone's batch norm, and normalize by them."""
    validate_start: Annotated[bool, Added(False)] = False
    """Count the starting backbone, with its heads after `heads_first`, as a candidate to keep."""

    def count_head_steps(self, step_count: int) -> int:
        return min(round(self.heads_first * step_count), step_count - 1)

    def get_backbone_factor(self, step: int, step_count: int) -> float:
        return self.backbone_lr_factor if step >= self.count_head_steps(step_count) else 0

    def separate_backbone(self, optimizer: torch.optim.Optimizer, method: Method) -> None:
        """Move the backbone's layers into parameter groups that are marked `backbone`."""
        if self.backbone_lr_factor == 1 and not self.heads_first:
            return
        layers = set(method.backbone.layers.parameters())
        for group in list(optimizer.param_groups):
            moved = [parameter for parameter in group["params"] if parameter in layers]
            rest = [parameter for parameter in group["params"] if parameter not in layers]
            if moved and rest:
                group["params"] = rest
                lr = group["lr"].clone() if isinstance(group["lr"], Tensor) else group["lr"]
                optimizer.add_param_group(group | {"params": moved, "lr": lr, "backbone": True})
            else:
                group["backbone"] = bool(moved)

    def set_training_mode(self, method: Method) -> None:
        method.train()
        for module in method.backbone.modules() if self.freeze_batch_norm else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
