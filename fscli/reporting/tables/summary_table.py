"""The table for a paper: methods as rows, data sets and shots as columns."""

from fscli.errors import format_truncated_list
from fscli.reporting.replicates import ReplicateGroup, compare_groups, group_by
from fscli.reporting.rows import find_varying_attributes
from fscli.reporting.sections import format_protocol, format_shots
from fscli.reporting.summaries import Summary
from fscli.reporting.tables import notes
from fscli.reporting.tables.table import EMPTY_CELL, Cell, LabelColumns, Table

REQUIRED_COLUMNS = ("Params", "Views", "Extra data", "Seeds")


def build_summary_table(summary: Summary) -> Table:
    rows, first = summary.rows, summary.sections[0]
    labels = LabelColumns([row.labels for row in rows], *REQUIRED_COLUMNS)
    lines = [labels.get_cells(row.labels) for row in rows]
    blocks = list(group_by(range(len(rows)), lambda index: rows[index].block).values())
    is_pooled = notes.has_replicates(r for row in rows for r in row.rows.values())
    for section, shots in summary.columns:
        for block in blocks:
            groups = [rows[index].get_group(section, shots) for index in block]
            for index, cell in zip(block, _format_column(groups, is_pooled), strict=True):
                lines[index].append(cell)
    has_splits = any(section.split_count > 1 for section in summary.sections)
    pooled = f"mean ± standard deviation over seeds{' or class splits' if has_splits else ''}"
    spread = pooled if is_pooled else "± its 95% episode interval"
    caption = f"{notes.name_metric(first)} in %, {spread}.{labels.shared}"
    return Table(
        kind="summary",
        subject=format_protocol(first.protocol),
        heading=f"Summary: {format_protocol(first.protocol)}",
        caption=caption,
        header=[*labels.names, *(format_shots(shots) for _, shots in summary.columns)],
        rows=lines,
        label_column_count=len(labels.names),
        notes=_list_notes(summary, [cell for line in lines for cell in line], len(blocks)),
        column_groups=[(summary.format_heading(s), len(s.shots)) for s in summary.sections],
        block_starts=[block[0] for block in blocks[1:]],
    )


def _format_column(groups: list[ReplicateGroup | None], is_pooled: bool) -> list[Cell]:
    """Of one block of rows."""
    present = [group for group in groups if group]
    best = max(present, key=lambda group: group.accuracy) if len(present) > 1 else None

    def format_cell(group: ReplicateGroup) -> Cell:
        style = "best" if best and _is_tied(group, best, len(present) - 1) else ""
        if group.standard_deviation is not None:
            return Cell(f"{group.accuracy:.2f} ± {group.standard_deviation:.2f}", style)
        text = f"{group.accuracy:.2f} ± {group.average_summary('ci95'):.2f}"
        return Cell(f"{text}†" if is_pooled else text, style)

    return [format_cell(group) if group else EMPTY_CELL for group in groups]


def _is_tied(group: ReplicateGroup, best: ReplicateGroup, comparison_count: int) -> bool:
    if group.episode_ids != best.episode_ids:
        return False
    return not compare_groups(group, best).difference.is_significant(comparison_count)


def _list_notes(summary: Summary, cells: list[Cell], block_count: int) -> list[str]:
    texts = []
    if any(cell.style == "best" for cell in cells):
        scope = " among rows of the same extra data and marks" if block_count > 1 else ""
        texts.append(
            f"Highlighted: the best{scope}, and what is not significantly worse (5%, Bonferroni)."
        )
    if any(cell.text.endswith("†") for cell in cells):
        texts.append("†: one seed, ± its 95% episode interval.")
    for description, same in group_by(summary.sections, notes.describe_episodes).items():
        texts.append(f"{', '.join(section.data_label for section in same)}: {description}.")
    for section in summary.sections:
        marks = (w.text for row in section.rows for w in row.warnings if w.subject == "protocol")
        if text := ", ".join(dict.fromkeys(marks)):
            texts.append(f"{section.data_label}: {text}.")
    texts += notes.list_warning_notes([row for s in summary.sections for row in s.rows])
    varying = (find_varying_attributes(row.rows.values()) for row in summary.rows)
    if names := sorted({name for found in varying for _, name in found}):
        texts.append(f"Within a row, these differ by data set: {format_truncated_list(names, 8)}.")
    return texts
