"""`eval-episodes`: features, augmented or not, to a result for each cell of a grid."""

from collections.abc import Sequence
from typing import Any

from fscli.classifiers import CLASSIFIERS
from fscli.config.plugins import Plugins, load_plugins
from fscli.config.recipes import RecipeLike, split_inputs
from fscli.config.registry import ComponentLike
from fscli.config.resolver import Request, Resolved
from fscli.errors import UsageError
from fscli.evaluation.evaluator import Evaluator
from fscli.evaluation.grid import (
    Grid,
    list_configs,
    list_samplings,
    register_classifiers,
    resolve_classifier,
)
from fscli.evaluation.limits import check_generated_size
from fscli.evaluation.result_job import ResultJob
from fscli.features.format import FeatureSet
from fscli.features.generated import GeneratedFeatures
from fscli.features.importing import FeaturesLike, resolve_features
from fscli.images.store import ImageStore
from fscli.runtime.devices import open_runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import Artifact, PathLike
from fscli.store.provenance import DEFAULT_EVALUATION, DataRecord
from fscli.store.workspace import Workspace


def eval_episodes(
    features: FeaturesLike | None = None,
    *,
    shots: int | Sequence[int] | None = None,
    episodes: int | None = None,
    classifier: ComponentLike | Sequence[ComponentLike] | None = None,
    seed: int | None = None,
    recipe: RecipeLike = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    force: bool = False,
    **settings: Any,
) -> list[Artifact]:
    """Score few-shot episodes. Settings that are lists give a result for each combination.

    `features` is an artifact, a feature file, or a mapping such as `{"novel": (features, labels)}`.
    """
    settings.update(shots=shots, episodes=episodes, classifier=classifier, seed=seed)
    load_plugins(plugins, recipe)
    recipe, inputs = split_inputs(recipe, "eval_episodes")
    features = inputs.get("features") if features is None else features
    request = Request.collect("eval_episodes", recipe, settings)
    grid, workspace = resolve_settings(request).get(Grid), Workspace.open(workdir, force)
    source = resolve_features(workspace, features, "features", "augmented")
    generated = GeneratedFeatures(source) if source.kind == "augmented" else None
    feature_set = FeatureSet(source.input("features") if generated else source)
    class_count = len(feature_set.get_split(grid.split, f"--split {grid.split}").class_names)
    generation = generated.generation if generated else None
    configs = list_configs(request, source.provenance.default_evaluation, generation, class_count)
    _check_protocol(grid, source.provenance.data)
    with open_runtime(device, grid.precision) as runtime:
        evaluator = Evaluator(feature_set, generated, runtime, grid.fit_on)
        split = feature_set.splits[grid.split]
        for sampling in list_samplings(grid, class_count):
            sampling.check(split.labels, split.class_names, split.duplicate_groups)
        if grid.protocol == "generalized":
            evaluator.get_base_support(grid.split)
        for config in configs:
            check_generated_size(config, split.features.shape[1])
            evaluator.get_transform(config)
        _log_overlap(evaluator, grid.split)
        results = []
        for config, resolved in configs.items():
            job = ResultJob(config, resolved, evaluator)
            results.append(workspace.get_or_create(job.make_plan(), job.write))
            _log_result(results[-1].summary)
        return results


def resolve_settings(request: Request) -> Resolved:
    """With the first classifier. If none is named, the features decide which one runs."""
    request = register_classifiers(request)
    names = request.get("classifier") or [
        DEFAULT_EVALUATION["classifier"],
        *CLASSIFIERS.get_builtin_files(),
    ]
    return resolve_classifier(request, names[0], names)


def check_episodes(request: Request, store: ImageStore) -> None:
    """Refuse episodes that the data cannot supply, before any features exist."""
    grid = resolve_settings(request).get(Grid)
    if grid.split not in store.splits:
        raise UsageError(f"{store.artifact.path} has no {grid.split} classes to evaluate on.")
    _check_protocol(grid, store.artifact.provenance.data)
    split = store.splits[grid.split]
    for sampling in list_samplings(grid, len(split.class_names)):
        sampling.check(split.labels, split.class_names, store.duplicate_groups[split.rows])


def _check_protocol(grid: Grid, data: DataRecord | None) -> None:
    if grid.protocol == "generalized" and data and data.split == "by-image":
        raise UsageError(
            "--protocol generalized needs novel classes that are not base classes, but the data "
            "has --split by-image."
        )


def _log_overlap(evaluator: Evaluator, split: str) -> None:
    if seen := evaluator.seen_classes[split]:
        log.warning(f"The model was trained on {seen} of the {split} classes.")
    if copies := evaluator.cross_split_copies.get(split):
        log.info(f"{copies:,} {split} images have a copy in another split or in the training data.")


def _log_result(summary: dict[str, Any]) -> None:
    shape = f"{summary['ways']}-way {summary['shots']}-shot" if summary["ways"] else "Meta-Dataset"
    line = f"{shape}, {summary['classifier']}"
    line += " (transductive)" if summary["transductive"] else ""
    line += f" + {summary['per_image']} generated" if summary["per_image"] else ""
    line += f": {summary['accuracy']:.2f} ± {summary['ci95']:.2f}%"
    if "base_accuracy" in summary:
        line += f", the harmonic mean of base ({summary['base_accuracy']:.2f}%)"
        line += f" and novel ({summary['novel_accuracy']:.2f}%)"
    log.info(line)
    if summary["verdict"]:
        log.info(f"  {summary['verdict']['text']}")
