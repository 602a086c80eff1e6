"""`fit`: a support to a `predictor` artifact."""

from typing import Any

from fscli.classifiers._interface import load_classifier
from fscli.config.plugins import Plugins, load_plugins
from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.inference.encoder import REVISION
from fscli.inference.input_files import Paths, to_paths
from fscli.inference.opening import PredictorSource
from fscli.inference.predictor import Predictor
from fscli.inference.settings import FitSettings, resolve_settings
from fscli.inference.storage import load_predictor, save_predictor
from fscli.inference.training_files import TrainingFiles
from fscli.runtime.devices import open_runtime
from fscli.store.artifacts import PathLike, compute_fingerprint
from fscli.store.plan import Plan
from fscli.store.workspace import PendingArtifact, Workspace


def fit(
    support: Paths | None = None,
    *,
    model: PathLike | None = None,
    unlabeled: Paths | None = None,
    prompts: PathLike | None = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    force: bool = False,
    **settings: Any,
) -> Predictor:
    """Fit a classifier to class directories or label tables, and store it with its model.

    If `support` is a predictor's path, that predictor is loaded.
    """
    load_plugins(plugins)
    workspace, request = Workspace.open(workdir, force), Request.collect("fit", None, settings)
    source = PredictorSource.read(support, unlabeled, prompts, request, device, workspace)
    if not isinstance(files := source.origin, TrainingFiles):
        return source.open_predictor(model)
    classifier = resolve_settings(request).get(FitSettings).classifier
    if load_classifier(classifier).transductive:
        raise UsageError(
            f"{classifier} is transductive, so it cannot be fitted without the images to label. "
            "Use --unlabeled with another --classifier."
        )
    with open_runtime(device):
        builder = source.create_builder(model)
        predictor, unlabeled_digests = builder.fit(files)
        models = [m.model for m in (builder.encoder.image_model, builder.encoder.joint_model) if m]
        description, examples = models[0].description, predictor.examples
        labeled = examples and [examples.digests, examples.support.labels.tolist()]
        digests = [model.description.digest for model in models]
        origin = (to_paths(support) or to_paths(prompts))[0].resolve()
        plan = Plan(
            "predictor",
            f"{origin.stem}-{description.label}",
            builder.resolved.values,
            content=compute_fingerprint(digests, files.descriptions, labeled, unlabeled_digests),
            resolved=builder.resolved,
            code=description.code | {"features": REVISION},
            execution=models[0].runtime.describe(),
        )

        def write(pending: PendingArtifact) -> dict[str, Any]:
            save_predictor(predictor, builder.text_model, pending.payload)
            is_testable = examples and len(examples.held_out.rows) and len(files.classes) > 1
            return {
                "classes": predictor.class_names,
                "images": len(examples.paths) if examples else 0,
                "unlabeled_images": len(unlabeled_digests),
                "model": description.label,
                "trained_on_box_crops": description.trained_on_box_crops,
                "text_weight": predictor.text_weight,
                "leave_one_out_accuracy": predictor.cross_validate().accuracy
                if is_testable
                else None,
            }

        artifact = workspace.get_or_create(plan, write)
    return load_predictor(artifact, Request(), device, source.cache_directory)
