"""Did the generator help? Paired comparisons on the same episodes, and what they say in words."""

from collections.abc import Mapping
from typing import Any

from fscli.evaluation.statistics import Accuracies, estimate_mean


def compare_with_controls(
    accuracies: Accuracies, controls: Mapping[str, Accuracies], unused: bool
) -> dict[str, Any]:
    """`controls` has the keys `none` and `noise`. `unused`: the generated weight was 0."""
    compared = {}
    for name, control in controls.items():
        difference, ci95 = estimate_mean(accuracies - control)
        compared[name] = {"accuracy": float(control.mean()), "difference": difference, "ci95": ci95}
    outcome, text = format_verdict(compared["none"], compared["noise"], unused)
    return compared | {"outcome": outcome, "text": text}


def format_verdict(
    none: dict[str, float], noise: dict[str, float], unused: bool
) -> tuple[str, str]:
    if unused:
        return "unused", "The generated features were given no weight, and so changed nothing."
    figures = (
        f"{none['difference']:+.2f} ± {none['ci95']:.2f} points against no augmentation, "
        f"{noise['difference']:+.2f} ± {noise['ci95']:.2f} against noise of the same size."
    )
    if none["difference"] < -none["ci95"]:
        return "hurt", f"The generator hurt: {figures}"
    if none["difference"] <= none["ci95"]:
        return "no effect", f"The generator made no measurable difference: {figures}"
    if noise["difference"] <= noise["ci95"]:
        return "like noise", f"The generator did no better than noise: {figures}"
    return "helped", f"The generator helped: {figures}"
