"""Finding a mistake in the last stage before the first has taken an hour."""

from pathlib import Path

from fscli.config.resolver import Request
from fscli.errors import UsageError
from fscli.evaluation.grid import list_configs
from fscli.images.store import ImageStore
from fscli.methods._interface import load_method
from fscli.settings import Values
from fscli.stages import augment, eval_episodes, extract_features, prepare_data, pretrain
from fscli.stages.run.tasks import Task
from fscli.store.artifacts import MANIFEST, Artifact
from fscli.store.provenance import Provenance


def check_settings(task: Task) -> None:
    """Resolve them as the stage will, which also imports the plug-ins that they name."""
    try:
        _resolve_settings(task)
    except UsageError as error:
        raise UsageError(f"In the settings of {task.name}: {error}") from None


def _resolve_settings(task: Task) -> None:
    request = task.make_request()
    if task.stage == "prepare_data":
        prepare_data.resolve_settings(request)
    elif task.stage == "pretrain":
        pretrain.resolve_settings(_inherit_backbone(task))
    elif task.stage == "extract_features":
        if extract_features.resolve_settings(request).values["size"] and "model" in task.parents:
            raise UsageError("A trained model keeps its data's size. Set prepare-data.size.")
    elif task.stage == "augment":
        augment.resolve_settings(request, _get_model_defaults(task)[1])
    elif parent := task.parents.get("features"):
        evaluation, augmenter = _get_model_defaults(task)
        generation = None
        if parent.stage == "augment":
            generation = augment.describe_generation(parent.make_request(), augmenter)
        list_configs(request, evaluation, generation)
    else:
        eval_episodes.resolve_settings(request)


def _inherit_backbone(task: Task) -> Request:
    """The request of a training, with the backbone of an `init` that is not trained yet."""
    request = task.make_request()
    if "init" not in task.parents or "backbone" in request:
        return request
    inherited = _inherit_backbone(task.parents["init"]).get("backbone")
    return Request.collect(task.stage, task.recipe, task.overrides | {"backbone": inherited})


def _get_model_defaults(source: Task | str) -> tuple[Values, str]:
    """The default evaluation and augmenter of the model behind a task or a named input."""
    if isinstance(source, str):
        is_artifact = (Path(source).expanduser() / MANIFEST).is_file()
        provenance = Artifact.open(source).provenance if is_artifact else Provenance()
        return provenance.default_evaluation, provenance.default_augmenter
    if source.stage != "pretrain":
        return _get_model_defaults(source.inputs.get("features") or source.inputs["model"])
    method = load_method(pretrain.resolve_settings(_inherit_backbone(source)).values["method"])
    return method.evaluation, method.augmenter


def find_data_task(task: Task) -> Task | None:
    """The task that prepares the images that `task` works on."""
    name = next((name for name in ("data", "features", "model") if name in task.inputs), None)
    if name is None:
        return task
    return find_data_task(task.parents[name]) if name in task.parents else None


def check_episodes(task: Task, data: Artifact) -> None:
    eval_episodes.check_episodes(task.make_request(), ImageStore(data))
