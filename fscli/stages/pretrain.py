"""`pretrain`: prepared data to a model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fscli.backbones.pretrained import is_timm
from fscli.config.plugins import Plugins, load_plugins
from fscli.config.recipes import RecipeLike
from fscli.config.registry import ComponentLike
from fscli.config.resolver import Layer, Request, Resolved
from fscli.errors import UsageError
from fscli.evaluation.episodes import EpisodeShape
from fscli.images.augment import Augmentation
from fscli.images.batches import TrainingImages
from fscli.images.store import ImageStore
from fscli.methods import METHODS
from fscli.methods._interface import Method
from fscli.models.loading import Model, move_to_device, open_model
from fscli.runtime import ranks
from fscli.runtime.devices import Runtime, open_runtime
from fscli.runtime.progress import format_duration, log
from fscli.settings import normalize_keys
from fscli.store.artifacts import HISTORY, Artifact, PathLike
from fscli.store.plan import Plan
from fscli.store.workspace import PendingArtifact, Workspace
from fscli.training.fine_tuning import FineTuning
from fscli.training.loop import Trainer
from fscli.training.plan import (
    Choices,
    Start,
    TrainingPlan,
    plan_training,
    register_components,
    resolve_start,
    resolve_training,
)
from fscli.training.redecoding import has_reduced_size, redecode_store
from fscli.training.settings import Training
from fscli.training.tensorboard import check_tensorboard
from fscli.training.validation import Validation


def pretrain(
    data: PathLike | None = None,
    *,
    method: ComponentLike | None = None,
    backbone: ComponentLike | None = None,
    init: ComponentLike | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    recipe: RecipeLike = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    force: bool = False,
    tensorboard: bool = False,
    **settings: Any,
) -> Artifact:
    """Train a backbone on the base classes of `data`, or resume or reuse that training."""
    settings.update(method=method, backbone=backbone, init=init, epochs=epochs, seed=seed)
    load_plugins(plugins, recipe)
    request = register_components(Request.collect("pretrain", recipe, settings))
    precision = resolve_training(request).get(Training).precision
    workspace = Workspace.open(workdir, force)
    store = ImageStore(workspace.resolve_input(data, "data"))
    if tensorboard:
        check_tensorboard()
    with open_runtime(device, precision) as runtime:
        ranks.init_process_group(runtime)
        return _get_or_train(request, store, workspace, runtime, tensorboard)


def resolve_settings(request: Request, data: Artifact | None = None) -> Resolved:
    request = register_components(request)
    if data is None:
        return resolve_training(request)
    return plan_training(request, ImageStore(data), None).resolved


def _get_or_train(
    request: Request, store: ImageStore, workspace: Workspace, runtime: Runtime, tensorboard: bool
) -> Artifact:
    start = resolve_start(request)
    parent = outside = None
    if start.weights:
        default_size = None if is_timm(start.weights) and has_reduced_size(store) else store.size
        size = resolve_training(request).get(Choices).size or default_size
        parent = outside = open_model(start.weights, runtime, size)
    if start.init:
        source: PathLike = start.init
        if METHODS.can_load(start.init):
            first = _request_first_training(request, start, plan_training(request, store, outside))
            source = _get_or_train(first, store, workspace, runtime, tensorboard)
        parent = open_model(source, runtime, training_heads=True)
    plan = plan_training(request, store, parent)
    plan.log_adjustments()
    inputs = {"data": store.artifact}
    if parent and parent.artifact:
        inputs["init"] = parent.artifact
    backbone = parent.record.backbone if parent else start.backbone
    names = (name.rpartition(":")[2] for name in (start.method, backbone))
    rank_count = ranks.get_world_size()
    hardware = f"{runtime}, {rank_count} ranks" if rank_count > 1 else str(runtime)
    identity = Plan(
        "model",
        "-".join([store.artifact.label, *names]),
        plan.settings,
        inputs,
        "+".join(dict.fromkeys(model.digest for model in (parent, outside) if model)),
        plan.resolved,
        execution=runtime.describe() | {"hardware": hardware},
    )
    curves = workspace.root / "tensorboard" / identity.get_directory_name(1)
    job = _Job(plan, store, parent, outside, runtime, backbone, curves if tensorboard else None)
    return ranks.build_distributed(workspace, identity, job.write)


def _request_first_training(request: Request, start: Start, plan: TrainingPlan) -> Request:
    """The settings of the model to start from: its own method's, on this run's backbone."""
    if start.init == start.method:
        raise UsageError(f"To start {start.method} from itself, give --init a model artifact.")
    values = {
        name: plan.settings[name] for name in ("train_on", "size", "holdout", "seed", "precision")
    }
    values |= {"method": start.init, "backbone": start.weights or start.backbone}
    values |= {f"backbone.{k}": v for k, v in plan.architecture.backbone_settings.items()}
    passed_on = ("validations", *Augmentation.names())
    values |= {name: request[name] for name in passed_on if name in request}
    if epochs := plan.resolved.get(Choices).init_epochs or request.get("epochs"):
        values["epochs"] = epochs
    own = normalize_keys(plan.resolved.get(Choices).init_settings.items())
    return Request((Layer(f"for {start.method}", values), Layer("init_settings", own, strict=True)))


@dataclass(frozen=True)
class _Job:
    plan: TrainingPlan
    store: ImageStore
    parent: Model | None
    """What the method starts from or learns from: `init`, else `outside`."""
    outside: Model | None
    runtime: Runtime
    backbone: str
    curve_directory: Path | None

    def write(self, pending: PendingArtifact) -> dict[str, Any]:
        plan, runtime = self.plan, self.runtime
        method = self._initialize_method()
        store = self.store
        if plan.settings["size"]:
            store = redecode_store(store, plan.architecture.preprocessing, pending.scratch)
        pixels = store.pixels[: plan.rows[-1] + 1]
        if len(pixels) > len(plan.rows):  # Only then, since this copies the mapped file.
            pixels = pixels[plan.rows]
        augmentation = plan.resolved.get(Augmentation)
        images = TrainingImages(pixels, plan.labels, augmentation, runtime.device)
        log.info(
            f"Training {plan.architecture.method} ({self.backbone}) on {len(pixels):,} images of "
            f"{plan.architecture.classes} classes for {plan.training.epochs} epochs: {runtime}."
        )
        fine_tuning = plan.resolved.get(FineTuning)
        trainer = Trainer(method, images, plan.training, fine_tuning, runtime, pending.scratch)
        progress = trainer.train(self._make_validation(method, store), self.curve_directory)
        if ranks.get_rank() > 0:
            return {}
        architecture = plan.architecture.model_copy(update={"plain_extractor": method.is_plain()})
        architecture.save(progress.kept_weights, pending.payload)
        lines = (json.dumps(line) + "\n" for line in progress.history)
        (pending.payload / HISTORY).write_text("".join(lines), encoding="utf-8")
        duration = format_duration(progress.seconds)
        log.info(f"Trained in {duration}; kept epoch {progress.kept_epoch}.")
        return {
            "epoch": progress.kept_epoch,
            "val_accuracy": progress.kept_accuracy,
            **self._summarize(method, progress.seconds),
        }

    def _initialize_method(self) -> Method:
        self.runtime.reseed(self.plan.training.seed, "weights")
        method = self.plan.architecture.build()
        method.load_training_inputs()
        if self.parent:
            try:
                if self.outside:
                    Method.start_from(method, self.outside.extractor)
                method.start_from(self.parent.extractor)
            except RuntimeError as error:
                raise UsageError(
                    f"The weights of {self.parent.label} do not fit: {error}"
                ) from None
        return move_to_device(method, self.runtime)

    def _make_validation(self, method: Method, store: ImageStore) -> Validation | None:
        split = self.store.splits.get("val")
        if split is None or self.plan.settings["train_on"] != "base":
            return None
        by_image = self.store.artifact.summary["split"] == "by-image"
        if not by_image and set(split.class_names) & set(self.plan.architecture.seen_classes):
            return None
        ways = min(5, getattr(method.settings, "ways", 5))
        shape = EpisodeShape(ways, shots=1, queries=15).shrink_to_fit(
            split.labels, store.duplicate_groups[split.rows]
        )
        return Validation(store, shape, self.plan.training.val_episodes) if shape else None

    def _summarize(self, method: Method, seconds: float) -> dict[str, Any]:
        """The fields of its `ModelRecord`."""
        parent = self.parent.record if self.parent else None
        return {
            "backbone": self.backbone,
            "parameters": method.backbone.count_parameters(),
            "train_seconds": round(seconds + (parent.train_seconds if parent else 0), 1),
            "outside_weights": bool(self.outside or (parent and parent.outside_weights)),
            "evaluation": method.evaluation,
            "augmenter": method.augmenter,
            "has_generator": method.get_generator() is not None,
            "averages_views": method.averages_views,
            **(self.outside.summarize() if self.outside else {}),
        }
