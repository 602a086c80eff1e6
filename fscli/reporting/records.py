"""One flat record for each result, for JSON and CSV. Nothing is pooled or rounded."""

import json
from typing import Any

from fscli.evaluation.statistics import estimate_mean
from fscli.reporting.comparability import list_warnings
from fscli.reporting.lineage import list_attributes
from fscli.reporting.published import find_published_figure, is_reconstruction
from fscli.reporting.replicates import group_by
from fscli.reporting.results import Result
from fscli.reporting.sections import Section
from fscli.runtime.text_output import format_csv


def format_json_report(sections: list[Section]) -> str:
    records = _build_records(sections)
    for same_episodes in group_by(records, lambda result: result.summary["episodes_id"]).values():
        best = max(same_episodes, key=lambda result: result.summary["accuracy"])
        for result in same_episodes:
            difference, ci95 = estimate_mean(result.accuracies - best.accuracies)
            records[result].update(
                best_path=str(best.artifact.path), best_difference=difference, best_ci95=ci95
            )
    return json.dumps(list(records.values()), indent=1) + "\n"


def format_csv_report(sections: list[Section]) -> str:
    records = _build_records(sections).values()
    names = list(dict.fromkeys(name for record in records for name in record))
    return format_csv([names, *([record.get(name) for name in names] for record in records)])


def _build_records(sections: list[Section]) -> dict[Result, dict[str, Any]]:
    rows = (row for section in sections for row in section.rows)
    return {
        result: _build_record(result, index, row.repeat_index > 0)
        for index, row in enumerate(rows)
        for group in row.groups.values()
        for result in group.results
    }


def _build_record(result: Result, row_index: int, is_superseded: bool) -> dict[str, Any]:
    summary, model, figure = result.summary, result.model, find_published_figure(result)
    verdict, evaluation, data = summary["verdict"] or {}, result.evaluation, result.data
    generator_seed = {"settings.augment.seed": result.augmentation.get("seed")}
    return {
        "path": str(result.artifact.path),
        "data": data.name,
        "method": model and model.method,
        "backbone": model and model.backbone,
        "generator": result.generator,
        "per_image": result.generated_count,
        **result.procedure,
        **{name: summary[name] for name in ("ways", "shots", "accuracy", "ci95")},
        "published": figure and figure.accuracy,
        "published_source": figure and figure.source,
        "marks": ", ".join(warning.text for warning in list_warnings(result)),
        "transductive": summary["transductive"],
        "outside_weights": model and model.outside_weights,
        "seen_classes": result.seen_class_count,
        "weight": summary["weight"],
        "outcome": verdict.get("outcome"),
        **{
            f"{control}_{name}": verdict.get(control, {}).get(name)
            for control in ("none", "noise")
            for name in ("accuracy", "difference", "ci95")
        },
        "images_id": summary["images_id"],
        **{
            name: evaluation.settings[name]
            for name in ("split", "queries", "imbalance", "episodes")
        },
        "episode_seed": result.protocol.episode_seed,
        "episodes_id": summary["episodes_id"],
        "benchmark": data.benchmark,
        "cropped": data.cropped if data.digest else None,
        "train_data": model.data.name if model and model.data else None,
        "train_on": result.train_on,
        "train_seed": result.training.get("seed"),
        "epochs": result.training.get("epochs"),
        "train_seconds": model.train_seconds if model and result.training else None,
        "hardware": model and model.hardware,
        "row": row_index,
        "superseded": is_superseded,
        "parameters": model and model.parameters,
        "views": result.view_count,
        "reconstruction": model and is_reconstruction(model.method),
        "protocol": evaluation.protocol,
        "classes": result.class_count,
        "data_split": data.split,
        "split_seed": data.settings.get("seed"),
        "fold": data.fold,
        "tuned_on_target": evaluation.tuned_on_target,
        "cross_split_copies": evaluation.cross_split_copies,
        "copies_allowed": evaluation.copies_allowed,
        **{name: summary.get(name) for name in ("base_accuracy", "novel_accuracy")},
        # The prefix keeps a method's own `ways` and `shots` from those of the episodes.
        **{f"settings.{a.name}": a.value for a in list_attributes(result)},
        **(generator_seed if result.generator else {}),
    }
