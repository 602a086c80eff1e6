"""One figure that compares the methods, each with and without generated features."""

import math
from collections.abc import Hashable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from fscli.reporting.figures.chart import COLORS, GRAY, Chart, create_figure, truncate_label
from fscli.reporting.replicates import ReplicateGroup
from fscli.reporting.sections import format_protocol, format_shots
from fscli.reporting.summaries import Summary, SummaryRow
from fscli.reporting.tables.table import LabelColumns

MAX_ROWS = 30
MAX_PANELS = 8
PANELS_PER_LINE = 4
WITH_GENERATION: dict[str, Any] = {
    "marker": "o",
    "color": COLORS[0],
    "linestyle": "none",
}
WITHOUT_GENERATION: dict[str, Any] = WITH_GENERATION | {
    "color": "#4b5565",
    "markerfacecolor": "white",
}


def list_plotted_rows(summary: Summary) -> list[SummaryRow]:
    """A row that repeats another row's control is drawn on the line of that one."""
    controls = {
        _identify_run(group, group.verdict["none"]["accuracy"])
        for row in summary.rows
        for group in _list_groups(row)
        if _has_verdict(group)
    }
    return [
        row
        for row in summary.rows
        if row.labels["Generated"]
        or any(_identify_run(group, group.accuracy) not in controls for group in _list_groups(row))
    ]


def plot_methods(summary: Summary, rows: list[SummaryRow]) -> Chart:
    columns, caption = summary.columns[:MAX_PANELS], ""
    if len(rows) > MAX_ROWS or len(summary.columns) > MAX_PANELS:
        caption = f" At most {MAX_ROWS} rows and {MAX_PANELS} columns of the summary are drawn."
    rows, line_count = rows[:MAX_ROWS], math.ceil(len(columns) / PANELS_PER_LINE)
    figure = create_figure(0.4 + line_count * (0.9 + 0.26 * len(rows)), width=11)
    hidden = ("Params", "Views", "Seeds")
    labels = LabelColumns([row.labels for row in rows], *hidden)
    names = [truncate_label(labels.format_name(row.labels, *hidden), 60) for row in rows]
    for index, (section, shots) in enumerate(columns):
        axes = figure.add_subplot(line_count, min(len(columns), PANELS_PER_LINE), index + 1)
        for position, row in enumerate(rows):
            if group := row.get_group(section, shots):
                _plot_group(axes, position, group)
        axes.set_yticks(range(len(rows)), [""] * len(rows) if index % PANELS_PER_LINE else names)
        axes.set(xlabel="Accuracy (%)", ylim=(len(rows) - 0.4, -0.6))
        axes.set_title(f"{truncate_label(section.data_label)}, {format_shots(shots)}")
        axes.grid()
    if any(row.labels["Generated"] for row in rows):
        handles = [Line2D([], [], **s) for s in (WITHOUT_GENERATION, WITH_GENERATION)]
        texts = ["without generated features", "with generated features"]
        figure.legend(handles, texts, loc="outside lower center", ncols=2)
    caption = (
        "Bars are the standard deviation over seeds or, for one seed, the 95% episode interval."
        f"{labels.shared}{caption}"
    )
    title = f"Methods: {format_protocol(summary.sections[0].protocol)}"
    return Chart("methods", title, caption, figure)


def _plot_group(axes: Axes, position: int, group: ReplicateGroup) -> None:
    if _has_verdict(group):
        control = group.verdict["none"]["accuracy"]
        axes.plot([control, group.accuracy], [position] * 2, color=GRAY, linestyle=":", linewidth=1)
        axes.plot(control, position, **WITHOUT_GENERATION)
    spread = group.standard_deviation
    spread = group.average_summary("ci95") if spread is None else spread
    style = WITH_GENERATION if group.results[0].generator else WITHOUT_GENERATION
    axes.errorbar(
        group.accuracy, position, xerr=spread, capsize=2.5, markersize=5, zorder=3, **style
    )


def _list_groups(row: SummaryRow) -> list[ReplicateGroup]:
    return [group for section_row in row.rows.values() for group in section_row.groups.values()]


def _has_verdict(group: ReplicateGroup) -> bool:
    return all(result.summary["verdict"] for result in group.results)


def _identify_run(group: ReplicateGroup, accuracy: float) -> Hashable:
    records = (result.provenance.extraction for result in group.results)
    features = frozenset(record.digest for record in records if record)
    return features, group.episode_ids, round(accuracy, 6)
