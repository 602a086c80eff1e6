"""Feature transforms, chained by name, as in `power+center+l2`.

Each acts on one row at a time. Any statistics come from the base classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from fscli.errors import make_unknown_name_error
from fscli.features.format import FeatureSplit, apply_signed_power, compute_label_means

STEPS = ("none", "l2", "power", "center", "whiten")
AUTO = "auto"
"""The evaluator replaces it with the best on validation classes. Left as it is, it is `l2`."""
SHRINKAGE = 1.0
MAX_BASE_ROWS = 100_000


def parse_steps(name: str) -> list[str]:
    if name == AUTO:
        return [AUTO]
    steps = [step.strip() for step in name.split("+")]
    for step in steps:
        if step not in STEPS:
            raise make_unknown_name_error("transform", step, STEPS)
    return steps


def needs_base(name: str) -> bool:
    return not {AUTO, "center", "whiten"}.isdisjoint(parse_steps(name))


@dataclass(frozen=True)
class Transform:
    steps: list[str]
    state: dict[str, Tensor] = field(default_factory=dict)
    """The mean or the matrix of each `center` or `whiten`, keyed by the step's index."""

    @classmethod
    def fit(
        cls, name: str, get_base: Callable[[], FeatureSplit], device: torch.device
    ) -> "Transform":
        """`get_base` is called only by a step that needs it."""
        transform = cls([])
        for index, step in enumerate(parse_steps(name)):
            if step in ("center", "whiten"):
                split = get_base()
                sample = slice(None, None, -(-len(split.labels) // MAX_BASE_ROWS))
                features = transform(split.features[sample].to(device))
                labels = torch.from_numpy(split.labels[sample]).to(device)
                fitted = features.mean(0) if step == "center" else _fit_whitening(features, labels)
                transform.state[str(index)] = fitted
            transform.steps.append(step)
        return transform

    def __call__(self, features: Tensor) -> Tensor:
        for index, step in enumerate(self.steps):
            if step == "center":
                features = features - self.state[str(index)]
            elif step == "whiten":
                features = features @ self.state[str(index)]
            elif step == "power":
                features = apply_signed_power(features)
            elif step != "none":
                features = F.normalize(features, dim=-1)
        return features


def _fit_whitening(base: Tensor, labels: Tensor) -> Tensor:
    """Damp the directions in which images of one class differ most. Shrinkage keeps it mild."""
    deviations = base - compute_label_means(base, labels)[labels]
    # On the CPU, since not every device has `eigh`.
    variances, directions = torch.linalg.eigh((deviations.T @ deviations / len(base)).cpu())
    relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
    return (directions * (relative + SHRINKAGE).rsqrt() @ directions.T).to(base.device)
