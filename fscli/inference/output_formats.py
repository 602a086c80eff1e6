"""Answers and reports as a table, as CSV, or as one JSON object a line."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple
from typing import TYPE_CHECKING, Any

from fscli.inference.predictions import Answer, Confusion, SelfCheck
from fscli.runtime.text_output import format_columns, format_csv

if TYPE_CHECKING:
    from fscli.inference.held_out_report import HeldOutReport

MAX_CONFUSIONS = 10
SUMMARY_COLUMNS = (
    *("model", "photos", "accuracy", "balanced_accuracy", "confidence", "calibration_error"),
    *("coverage", "set_size"),
)


class AnswerFormatter:
    """Formats answers as they arrive. The header comes once, and a table's columns only widen."""

    def __init__(self, format: str) -> None:
        self._format = format
        self._widest: list[str] = []

    def format_chunk(self, answers: Sequence[Answer]) -> str:
        if self._format == "json":
            return _format_json_lines(answers)
        records = [_flatten_answer(answer) for answer in answers]
        header: list[list[Any]] = [] if self._widest else [list(records[0])]
        rows = header + [list(record.values()) for record in records]
        cells = [[_format_cell(value, 2) for value in row] for row in rows]
        cells.insert(0, self._widest or cells[0])
        self._widest = [max(column, key=len) for column in zip(*cells, strict=True)]
        return (
            format_csv(rows) if self._format == "csv" else format_columns(cells).partition("\n")[2]
        )


def _flatten_answer(answer: Answer) -> dict[str, Any]:
    record = {name: getattr(answer, name) for name in ("path", "label", "confidence")}
    if answer.nearest is not None:
        record |= {"nearest": answer.nearest, "similarity": answer.similarity}
    for rank, guess in enumerate(answer.top[1:], 2):
        record |= {f"label_{rank}": guess.label, f"confidence_{rank}": guess.confidence}
    if answer.prediction_set is not None:
        record["prediction_set"] = " | ".join(answer.prediction_set)
    return record | ({"transductive": "yes"} if answer.transductive else {})


def format_self_check(check: SelfCheck, format: str) -> str:
    if format == "json":
        return _format_json_lines([check])
    if format == "csv":
        return format_csv([("path", "label", "confidence", "folder"), *map(astuple, check.answers)])
    text = f"Leave-one-out accuracy: {check.accuracy:.1f}% of {len(check.answers)} photos.\n"
    return "\n".join([text, *_format_confusions(check.confusions)])


def format_reports(reports: Sequence["HeldOutReport"], format: str) -> str:
    """The table compares the models in total and by class, and shows the best one's errors."""
    if format == "json":
        return _format_json_lines(reports)
    names = [name for name in SUMMARY_COLUMNS if getattr(reports[0], name) is not None]
    summary = [names, *([getattr(report, name) for name in names] for report in reports)]
    if format == "csv":
        return format_csv(summary)
    best = max(reports, key=lambda report: report.accuracy)
    classes = [
        (subsets[0].name, subsets[0].photos, *(subset.accuracy for subset in subsets))
        for subsets in zip(*(report.classes for report in reports), strict=False)
    ]
    columns = [report.model for report in reports] if len(reports) > 1 else ["accuracy"]
    sections = [
        _format_table(summary),
        _format_table([("Class", "photos", *columns), *classes]),
        *([f"For {best.model}:\n"] if len(reports) > 1 else []),
        *_format_confusions(best.confusions),
        _format_table(
            [
                ("Confidence", "photos", "accuracy", "mean confidence"),
                *map(astuple, best.calibration),
            ]
        ),
    ]
    return "\n".join(sections)


def _format_confusions(confusions: Sequence[Confusion]) -> list[str]:
    rows = [astuple(confusion) for confusion in confusions[:MAX_CONFUSIONS]]
    return [_format_table([("Most confused", "taken for", "photos"), *rows])] if rows else []


def _format_table(rows: Iterable[Sequence[object]]) -> str:
    return format_columns([_format_cell(value, 1) for value in row] for row in rows)


def _format_cell(value: object, decimals: int) -> str:
    return f"{value:.{decimals}f}" if isinstance(value, float) else str(value)


def _format_json_lines(items: Iterable[Any]) -> str:
    return "".join(json.dumps(asdict(item)) + "\n" for item in items)
