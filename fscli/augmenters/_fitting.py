"""Fitting a small network to frozen base features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fscli.augmenters._interface import Source
from fscli.errors import FscliError
from fscli.runtime.progress import track_progress


class ClassSampler:
    """Samples classes of the base split, and features of given classes."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self.features, self.labels = features, labels
        self.order, self.sizes = labels.argsort(stable=True), labels.bincount()
        self.starts = self.sizes.cumsum(0) - self.sizes

    def sample_classes(self, count: int) -> Tensor:
        """With replacement, each in proportion to its images."""
        return self.labels[torch.randint(len(self.labels), (count,), device=self.labels.device)]

    def sample_distinct_classes(self, max_count: int) -> Tensor:
        return torch.randperm(len(self.sizes), device=self.labels.device)[:max_count]

    def sample_features(self, classes: Tensor) -> Tensor:
        """One row for each of `classes` [...]: [..., D]."""
        offsets = (torch.rand(classes.shape, device=classes.device) * self.sizes[classes]).long()
        return self.features[self.order[self.starts[classes] + offsets]]

    def sample_pairs(self, count: int) -> tuple[Tensor, Tensor]:
        """Two [count, D], whose corresponding rows are of one class."""
        classes = self.sample_classes(count)
        return self.sample_features(classes), self.sample_features(classes)


def load_scaled_base(source: Source) -> tuple[ClassSampler, Tensor]:
    """The base features divided by their root mean square, and that divisor."""
    features, labels = source.base_tensors()
    scale = compute_rms(features)
    return ClassSampler(features / scale, labels), scale


def make_mlp(inputs: int, hidden: int, outputs: int, dropout: float = 0) -> nn.Sequential:
    first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(first, nn.LeakyReLU(0.2), nn.Dropout(dropout), second)


class ResidualMlp(nn.Module):
    """Maps standardized features to standardized features, through a linear and an MLP branch."""

    center: Tensor
    spread: Tensor

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))
        self.linear = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, hidden), nn.GELU(), nn.Dropout(dropout), nn.Linear(hidden, width)
        )

    def reset_to_identity(self) -> None:
        for parameter in (*self.linear.parameters(), *self.mlp[-1].parameters()):
            nn.init.zeros_(parameter)

    def fit_standardization(self, features: Tensor) -> Tensor:
        """Store the mean and the overall deviation of `features`, and return them standardized."""
        self.center = features.mean(dim=0)
        self.spread = features.var(dim=0, correction=0).mean().sqrt().clamp(min=1e-12)
        return self.standardize(features)

    def standardize(self, features: Tensor) -> Tensor:
        return (features - self.center) / self.spread

    def forward(self, standard: Tensor) -> Tensor:
        return standard + 0.1 * self.linear(standard) + self.mlp(standard)


class ScheduledAdam:
    """Adam, with a learning rate that falls linearly to zero over `steps`."""

    def __init__(self, network: nn.Module, lr: float, steps: int, beta: float = 0.9) -> None:
        self.optimizer = torch.optim.Adam(network.parameters(), lr, (beta, 0.999), fused=True)
        self.schedule = torch.optim.lr_scheduler.LinearLR(self.optimizer, 1, 0, steps)

    def step(self, loss: Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward(inputs=self.optimizer.param_groups[0]["params"])
        self.optimizer.step()
        self.schedule.step()


def run_steps(name: str, network: nn.Module, steps: int, step: Callable[[], None]) -> None:
    """Call `step` `steps` times, then freeze `network`."""
    with torch.enable_grad(), track_progress(f"Fitting {name}", steps) as advance:
        for _ in range(steps):
            step()
            advance(1)
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise FscliError(f"Fitting {name} diverged. Lower its learning rate with --set lr=...")
    network.eval().requires_grad_(False)


def minimize_loss(
    name: str, network: nn.Module, lr: float, steps: int, compute_loss: Callable[[], Tensor]
) -> None:
    optimizer = ScheduledAdam(network, lr, steps)
    run_steps(name, network, steps, lambda: optimizer.step(compute_loss()))


def compute_rms(features: Tensor) -> Tensor:
    """The root mean square. Dividing by it lets one learning rate serve features of any scale."""
    return (features.norm() / features.numel() ** 0.5).clamp(min=1e-12)
