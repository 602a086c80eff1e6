"""Figures with lines: accuracy against the number of generated features, and training."""

import json

from matplotlib.ticker import MaxNLocator

from fscli.reporting.figures.chart import COLORS, GRAY, Chart, create_figure, truncate_label
from fscli.reporting.replicates import group_by
from fscli.reporting.rows import Row
from fscli.reporting.sections import format_shots
from fscli.store.artifacts import HISTORY, Artifact

MAX_PANELS = 3
MAX_LINEAR_COUNT = 20


def plot_accuracy_by_count(rows: list[Row], name: str) -> Chart:
    """VTL's figure 4, from rows that differ only in their count."""
    groups = (group for row in rows for group in row.groups.values())
    panels = sorted(group_by(groups, lambda group: group.results[0].shots).items())[:MAX_PANELS]
    figure, generator = create_figure(), rows[0].first.generator
    for index, (shots, series) in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), index + 1)
        counts = [0, *(group.results[0].generated_count for group in series)]
        baseline = series[0].verdict["none"]["accuracy"]
        # Counts may have been run with other seeds, so each point is its own paired gain.
        accuracies = [
            baseline,
            *(baseline + group.verdict["none"]["difference"] for group in series),
        ]
        gaps = [0, *(group.verdict["noise"]["difference"] for group in series)]
        intervals = [0, *(group.verdict["none"]["ci95"] for group in series)]
        noise = [accuracy - gap for accuracy, gap in zip(accuracies, gaps, strict=True)]
        axes.errorbar(counts, accuracies, intervals, fmt="none", color=COLORS[0], capsize=3)
        lines = [
            *axes.plot(counts, accuracies, "o-", color=COLORS[0], zorder=3),
            *axes.plot(counts, noise, "s--", color=COLORS[1], markersize=4),
            axes.axhline(baseline, color=GRAY, linestyle=":"),
        ]
        if max(counts) > MAX_LINEAR_COUNT:
            axes.set_xscale("symlog", linthresh=1)
            axes.set_xlim(-0.2, 1.3 * max(counts))
        low, high = axes.get_ylim() if any(intervals) or any(gaps) else (baseline, baseline)
        margin = max(0, 1 - (high - low)) / 2  # The axis spans at least one point.
        axes.set(title=format_shots(shots), ylim=(low - margin, high + margin))
        axes.set(xlabel="Generated for each image", ylabel="" if index else "Accuracy (%)")
        axes.set_xticks(counts, [str(count) for count in counts])
        axes.grid(axis="y")
    names = [str(generator), "noise of the same size", "no generated features"]
    figure.legend(lines, names, loc="outside lower center", ncols=3)
    caption = f"{name}. Bars are 95% intervals of the paired difference from none."
    return Chart("count", f"Accuracy by number of {generator} features", caption, figure)


def plot_training_curves(models: dict[str, Artifact]) -> Chart:
    histories = [
        [json.loads(line) for line in model.file(HISTORY).read_bytes().splitlines()]
        for model in models.values()
    ]
    titles = {"loss": "Training loss", "val_accuracy": "Validation accuracy (%), 1-shot"}
    terms = [term for term in titles if any(term in line for h in histories for line in h)]
    figure, lines = create_figure(), {}
    for index, term in enumerate(terms):
        axes = figure.add_subplot(1, len(terms), index + 1)
        for name, history, color in zip(models, histories, COLORS, strict=False):
            epochs = [line for line in history if term in line]
            x, y = ([line[key] for line in epochs] for key in ("epoch", term))
            (lines[name],) = axes.plot(x, y, ".-", color=color, markersize=4, linewidth=1.4)
        axes.set(title=titles[term], xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(axis="y")
    names = [truncate_label(name, 80) for name in lines]
    columns = 2 if max(map(len, names)) <= 40 else 1
    figure.legend(list(lines.values()), names, loc="outside lower center", ncols=columns)
    caption = "One training seed of each model. Each method has a loss of its own."
    return Chart("training", "Training", caption, figure)
