"""Which figures a report gets, and a line for each that it does not."""

from dataclasses import dataclass, field

from fscli.images.store import ImageStore
from fscli.reporting.figures.chart import COLORS, Chart, apply_style
from fscli.reporting.figures.class_errors import ClassErrors, plot_class_accuracies, plot_confusions
from fscli.reporting.figures.curves import plot_accuracy_by_count, plot_training_curves
from fscli.reporting.figures.methods import list_plotted_rows, plot_methods
from fscli.reporting.replicates import group_by
from fscli.reporting.rows import Row, format_details
from fscli.reporting.sections import Section, format_shots
from fscli.reporting.summaries import build_summaries
from fscli.reporting.tables.table import LabelColumns, format_labels
from fscli.store.artifacts import Artifact

MAX_SECTIONS = 4
MAX_COUNT_CHARTS = 4
MAX_EMBEDDINGS = 2


@dataclass
class FigureSet:
    charts: list[Chart] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)

    def truncate(self, groups: list[list[Row]], limit: int, noun: str) -> list[list[Row]]:
        if len(groups) > limit:
            self.omissions.append(
                f"Only {limit} of {len(groups)} {noun} are shown. Report fewer results for others."
            )
        return groups[:limit]


ReportFigures = dict[Section | None, FigureSet]
"""By section, and under None those that span the sections."""


def select_figures(sections: list[Section]) -> ReportFigures:
    figures: ReportFigures = {key: FigureSet() for key in (None, *sections)}
    with apply_style():
        for summary in build_summaries(sections)[:MAX_SECTIONS]:
            if len(summary.rows) > 1 or summary.rows[0].labels["Generated"]:
                figures[None].charts.append(plot_methods(summary, list_plotted_rows(summary)))
        for section in sections[:MAX_SECTIONS]:
            _add_section_figures(figures[section], section)
    for section in sections[MAX_SECTIONS:]:
        figures[section].omissions.append(
            f"Only the first {MAX_SECTIONS} protocols have figures. Report these results alone."
        )
    return figures


def _add_section_figures(figures: FigureSet, section: Section) -> None:
    """Where there are too many, the most accurate rows get them."""
    shots = section.shots[0]
    ranked = sorted(
        section.rows, key=lambda r: -r.groups[shots].accuracy if shots in r.groups else 0
    )
    labels = LabelColumns([row.labels for row in ranked])
    generated = [row for row in ranked if row.first.generator]
    _add_count_charts(figures, [row for row in generated if row.has_verdict], labels)
    _add_embeddings(figures, generated, labels)
    if section.protocol.kind == "standard":
        _add_class_errors(figures, section.get_best_row(shots), shots, labels)
    _add_training_curves(figures, [row for row in ranked if row.first.training])


def _add_count_charts(figures: FigureSet, rows: list[Row], labels: LabelColumns) -> None:
    series = group_by(
        rows, lambda r: (r.first.generator, labels.format_name(r.labels, "Generated"))
    )
    weighted = [same for same in series.values() if any(map(_has_weight, same))]
    if len(weighted) < len(series):
        figures.omissions.append("Generated features that were given no weight have no curve.")
    weighted.sort(key=len, reverse=True)
    for same in figures.truncate(weighted, MAX_COUNT_CHARTS, "accuracy curves"):
        same.sort(key=lambda row: row.first.generated_count)
        name = labels.format_name(same[0].labels, "Generated")
        figures.charts.append(plot_accuracy_by_count(same, name))


def _add_embeddings(figures: FigureSet, rows: list[Row], labels: LabelColumns) -> None:
    by_input = group_by(rows, lambda r: r.first.artifact.manifest["inputs"]["augmented"]["digest"])
    for row, *_ in figures.truncate(list(by_input.values()), MAX_EMBEDDINGS, "t-SNE maps"):
        name = labels.format_name(row.labels, "Generated", "Classifier")
        augmented = row.first.artifact.find_input("augmented")
        features = augmented.find_input("features") if augmented else None
        if augmented and features:
            # It imports torch and scikit-learn, which take seconds.
            from fscli.reporting.figures.embedding import plot_embedding

            split = row.first.protocol.split
            figures.charts.append(plot_embedding(augmented, features, split, name))
        else:
            figures.omissions.append(f"No t-SNE map for {name}: its features are missing.")


def _add_class_errors(figures: FigureSet, row: Row, shots: int, labels: LabelColumns) -> None:
    result, *others = row.groups[shots].results
    run = f", first of {1 + len(others)} runs" if others else ""
    errors = ClassErrors(result)
    name = f"{labels.format_name(row.labels)}{run}, {format_shots(shots)}"
    figures.charts.append(plot_class_accuracies(errors, name))
    confusions, data = errors.find_confusions(), result.artifact.ancestor("data")
    if not confusions:
        figures.omissions.append(f"No classes were confused by {name}.")
    # If the scored images are gone, the nearest data artifact is the model's training set.
    elif data and data.digest == result.data.digest:
        figures.charts.append(plot_confusions(errors, confusions, ImageStore(data), name))
    else:
        pairs = "; ".join(map(errors.format_confusion, confusions))
        figures.omissions.append(
            f"No thumbnails: the images are missing. Most confused by {name}: {pairs}."
        )


def _add_training_curves(figures: FigureSet, rows: list[Row]) -> None:
    models: dict[str, Artifact] = {}
    by_model = list(group_by(rows, _format_model_name).values())
    for row, *_ in figures.truncate(by_model, len(COLORS), "training curves"):
        name = _format_model_name(row)
        if model := row.first.artifact.ancestor("model"):
            models[name] = model
        else:
            figures.omissions.append(f"No training curve for {name}: its model is missing.")
    if models:
        figures.charts.append(plot_training_curves(models))


def _has_weight(row: Row) -> bool:
    return any(result.summary["weight"] for result in row.results)


def _format_model_name(row: Row) -> str:
    names = {a.name for a in row.attributes if a.owner[0] == "method"}
    details = tuple(d for d in row.details if d[0] in names and not d[0].startswith("extract."))
    marks = (w.text for w in row.warnings if w.subject in ("extra data", "model"))
    model = format_labels(row.labels, ("Method", "Backbone", "Epochs"))
    return ", ".join(filter(None, [model, format_details(details), *marks]))
