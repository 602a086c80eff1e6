"""One optimization step, from image indices to new weights, without waiting for the device."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from fscli.images.batches import TrainingImages
from fscli.methods._interface import Method
from fscli.runtime import ranks
from fscli.runtime.graphs import GraphedStep, are_graphs_enabled
from fscli.training.fine_tuning import FineTuning
from fscli.training.settings import Training


class Stepper:
    """Adds each step's terms to `totals`."""

    def __init__(
        self,
        method: Method,
        settings: Training,
        images: TrainingImages,
        step_count: int,
        fine_tuning: FineTuning,
    ) -> None:
        self.images, self.settings, self.step_count = images, settings, step_count
        self.fine_tuning = fine_tuning
        self.optimizer = settings.make_optimizer(method, images.device)
        fine_tuning.separate_backbone(self.optimizer, method)
        self.network = ranks.replicate(method) if ranks.get_world_size() > 1 else method
        self.names: list[str] = []
        self.totals = torch.zeros(0, device=images.device)
        self._step_number = torch.zeros((), dtype=torch.int64, device=images.device)
        self._rates: tuple[float, float] | None = None
        self._run: Callable[[Tensor], None] = self.compute_step
        if _can_capture(method, images):
            self._run = GraphedStep(self.compute_step, images.device)

    def __call__(self, indices: Tensor, step: int) -> None:
        self._step_number.fill_(step)
        rate = self.settings.rate(step, self.step_count)
        self._set_rates(rate, rate * self.fine_tuning.get_backbone_factor(step, self.step_count))
        self._run(indices)

    def compute_step(self, indices: Tensor) -> None:
        """All that a CUDA graph holds: the augmentation, the loss and the optimizer's update."""
        self.optimizer.zero_grad()
        step = self._step_number
        batch = replace(self.images.make_batch(indices), step=step, progress=step / self.step_count)
        terms = self.network(batch)
        terms["loss"].backward()
        if self.settings.clip:
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip)
        self.optimizer.step()
        values = torch.stack(list(terms.values())).detach()
        if not self.names:
            self.names, self.totals = list(terms), torch.zeros_like(values)
        self.totals += values

    def _set_rates(self, rate: float, backbone_rate: float) -> None:
        if (rate, backbone_rate) == self._rates:
            return
        self._rates = rate, backbone_rate
        for group in self.optimizer.param_groups:
            value = (backbone_rate if group.get("backbone") else rate) * group.get("multiple", 1)
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(value)
            else:
                group["lr"] = value


def _can_capture(method: Method, images: TrainingImages) -> bool:
    """A graph would silently freeze any Python state of a plug-in, which must therefore opt in."""
    components = method, method.backbone
    safe = all(part.capturable or not part.get_source_hashes() for part in components)
    on_one_gpu = images.storage_device.type == "cuda" and ranks.get_world_size() == 1
    return safe and on_one_gpu and are_graphs_enabled()
