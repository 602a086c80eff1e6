"""The tables of one section: accuracies, verdicts on generators, and differences from the best."""

from fscli.reporting.published import find_published_figure
from fscli.reporting.replicates import ReplicateGroup, compare_groups
from fscli.reporting.rows import format_value
from fscli.reporting.sections import Section, format_shots
from fscli.reporting.tables import notes
from fscli.reporting.tables.table import EMPTY_CELL, Cell, LabelColumns, Table

OUTCOMES = {
    "helped": "helped",
    "hurt": "hurt",
    "no effect": "no measurable effect",
    "like noise": "no better than noise",
    "unused": "given no weight",
}


def build_accuracy_table(section: Section) -> Table:
    rows, labels = section.rows, LabelColumns([row.labels for row in section.rows])
    header, lines = list(labels.names), [labels.get_cells(row.labels) for row in rows]
    methods_by_source: dict[str, dict[str, None]] = {}
    for shots in section.shots:
        best = section.get_best_row(shots) if len(rows) > 1 else None
        groups = [row.groups.get(shots) for row in rows]
        header.append(format_shots(shots))
        for cells, row, group in zip(lines, rows, groups, strict=True):
            cells.append(_format_accuracy(group, row is best) if group else EMPTY_CELL)
        figures = [find_published_figure(g.results[0]) if g else None for g in groups]
        if any(figures):
            header.append("Published")
            for cells, row, figure in zip(lines, rows, figures, strict=True):
                cells.append(Cell(f"{figure.accuracy:.2f}", "faint") if figure else EMPTY_CELL)
                if figure:
                    methods_by_source.setdefault(figure.source, {})[row.labels["Method"]] = None
    caption = (
        f"{notes.name_metric(section)} in % ± its 95% interval, over "
        f"{notes.describe_episodes(section)}.{labels.shared}"
    )
    texts = notes.list_warning_notes(rows) + notes.list_repeat_notes(rows)
    texts += notes.list_class_count_notes(section) + notes.list_training_notes(rows)
    if notes.has_replicates(rows):
        texts.append(
            "Pooled: mean accuracy ± mean episode interval; sd is over the seeds or splits."
        )
    texts += [f"Published, {', '.join(m)}: {source}." for source, m in methods_by_source.items()]
    label_count = len(labels.names)
    return Table("accuracy", section.title, "Accuracy", caption, header, lines, label_count, texts)


def build_verdict_table(section: Section) -> Table | None:
    rows, lines = [row for row in section.rows if row.has_verdict], []
    if not rows:
        return None
    labels = LabelColumns([row.labels for row in rows], "Generated")
    for row in rows:
        for shots, group in row.groups.items():
            verdict = group.verdict
            weights = sorted({format_value(result.summary["weight"]) for result in group.results})
            gains = (
                _format_difference(verdict[control]["difference"], verdict[control]["ci95"])
                for control in ("none", "noise")
            )
            outcome = Cell(OUTCOMES[verdict["outcome"]], verdict["outcome"], group.format_count())
            procedure = [Cell(format_shots(shots).removesuffix("-shot")), Cell("/".join(weights))]
            lines.append([*labels.get_cells(row.labels), *procedure, *gains, outcome])
    caption = (
        "Points gained on the same episodes over no generated features, and over noise of the "
        f"same size, ± the paired 95% interval.{labels.shared}"
    )
    header = [*labels.names, "Shots", "Weight", "Against none", "Against noise", "Outcome"]
    texts = ["Weight: the generated features' share of a class; equal: every feature counts alike."]
    texts += notes.list_interval_notes(rows)
    heading = "Did the generator help?"
    return Table(
        "verdict", section.title, heading, caption, header, lines, len(labels.names), texts
    )


def build_difference_table(section: Section) -> Table | None:
    if len(section.rows) < 2:
        return None
    labels = LabelColumns([row.labels for row in section.rows])
    lines = [labels.get_cells(row.labels) for row in section.rows]
    for shots in section.shots:
        best = section.get_best_row(shots).groups[shots]
        for cells, row in zip(lines, section.rows, strict=True):
            group = row.groups.get(shots)
            if group is best:
                cells.append(Cell("best", "best"))
            elif group and group.episode_ids == best.episode_ids:
                difference = compare_groups(group, best).difference
                cells.append(_format_difference(difference.mean, difference.get_ci95()))
            else:
                cells.append(EMPTY_CELL)
    caption = (
        f"Difference in points on the same episodes, ± the paired 95% interval.{labels.shared}"
    )
    header = [*labels.names, *map(format_shots, section.shots)]
    texts, heading = notes.list_interval_notes(section.rows), "Against the best row"
    label_count = len(labels.names)
    return Table("difference", section.title, heading, caption, header, lines, label_count, texts)


def _format_accuracy(group: ReplicateGroup, is_best: bool) -> Cell:
    parts = []
    if "base_accuracy" in group.results[0].summary:
        parts += [f"{s} {group.average_summary(f'{s}_accuracy'):.2f}" for s in ("base", "novel")]
    if group.standard_deviation is not None:
        parts += [f"sd {group.standard_deviation:.2f}", group.format_count()]
    text = f"{group.accuracy:.2f} ± {group.average_summary('ci95'):.2f}"
    return Cell(text, "best" if is_best else "", ", ".join(parts))


def _format_difference(difference: float, ci95: float) -> Cell:
    return Cell(f"{difference:+.2f} ± {ci95:.2f}", "" if abs(difference) > ci95 else "faint")
