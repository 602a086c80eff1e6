"""`augment`: features to generated features."""

import functools
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import Field
from torch import nn

from fscli.augmenters import AUGMENTERS
from fscli.augmenters._interface import Augmenter, Source, load_augmenter
from fscli.config.plugins import Plugins, load_plugins
from fscli.config.recipes import RecipeLike, split_inputs
from fscli.config.registry import ComponentLike
from fscli.config.resolver import Layer, Request, Resolved, resolve
from fscli.features.format import (
    SOURCE_SPLITS,
    Domain,
    FeatureSet,
    FeatureSplit,
    check_finite,
    write_rows,
)
from fscli.features.generated import AUGMENTER_STATE, GENERATED, SHARED, Generation
from fscli.features.importing import FeaturesLike, resolve_features
from fscli.models.loading import open_model
from fscli.runtime.devices import Runtime, open_runtime
from fscli.runtime.progress import log, track_progress
from fscli.settings import Added, Options, Seed
from fscli.store import hdf5
from fscli.store.artifacts import Artifact, PathLike
from fscli.store.plan import Plan
from fscli.store.provenance import DEFAULT_AUGMENTER
from fscli.store.workspace import PendingArtifact, Workspace

BATCH_GENERATED_ROWS = 8192


class Settings(Options):
    method: str = DEFAULT_AUGMENTER
    """See `fscli list augmenters`, or give FILE.py:Class. By default that of the model's method."""
    per_image: int = Field(Augmenter.per_image, ge=1, le=2048)
    """Features to generate for each image. Some generators have a default of their own."""
    seed: Seed = 0
    """Decides the generator's fit and its samples."""
    fit_on: Annotated[Domain, Added("target")] = "source"
    """Whose base classes fit it across data sets: the model's training data, or the scored data."""


def augment(
    features: FeaturesLike | None = None,
    *,
    method: ComponentLike | None = None,
    per_image: int | None = None,
    seed: int | None = None,
    recipe: RecipeLike = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    force: bool = False,
    **settings: Any,
) -> Artifact:
    """Generate extra features for each validation and novel image."""
    settings.update(method=method, per_image=per_image, seed=seed)
    load_plugins(plugins, recipe)
    recipe, inputs = split_inputs(recipe, "augment")
    features = inputs.get("features") if features is None else features
    request = Request.collect("augment", recipe, settings)
    if "method" in request:
        resolve_settings(request)
    workspace = Workspace.open(workdir, force)
    source = resolve_features(workspace, features, "features")
    resolved = resolve_settings(request, source.provenance.default_augmenter)
    values = resolved.values
    if not source.provenance.is_cross_domain:
        del values["fit_on"]
    with open_runtime(device) as runtime:
        plan = Plan(
            "augmented",
            f"{source.label}-{resolved.get(Settings).method.rpartition(':')[2]}",
            values,
            {"features": source},
            resolved=resolved,
            execution=runtime.describe() | {"precision": "fp32"},
        )
        return workspace.get_or_create(
            plan, lambda pending: _write(FeatureSet(source), resolved, runtime, pending)
        )


def resolve_settings(request: Request, default_method: str = DEFAULT_AUGMENTER) -> Resolved:
    name = AUGMENTERS.register(request["method"]) if "method" in request else default_method
    augmenter = load_augmenter(name)
    defaults = [
        Layer("model", {"method": name}),
        Layer("augmenter", {"per_image": augmenter.per_image}),
    ]
    request = request.replace_values(method=name)
    # The flag is --method, so its settings are `method.steps` and the like.
    return resolve(request, [Settings], {"method": augmenter}, defaults=defaults)


def describe_generation(request: Request, default_method: str) -> Generation:
    """What the stage would offer to `eval-episodes`, for checks before it runs."""
    settings = resolve_settings(request, default_method).get(Settings)
    return Generation.from_augmenter(load_augmenter(settings.method), settings.per_image)


@torch.no_grad()
def _write(
    features: FeatureSet, resolved: Resolved, runtime: Runtime, pending: PendingArtifact
) -> dict[str, Any]:
    settings = resolved.get(Settings)
    base_name, uses_base = features.get_fitting_split_name("base", settings.fit_on), False

    def get_base() -> FeatureSplit:
        nonlocal uses_base
        uses_base = True
        return features.get_split(base_name, f"Fitting the {settings.method} generator")

    get_generator = functools.partial(_load_generator, features.artifact, runtime)
    source = Source(
        features.artifact.summary["dimensions"], runtime.device, get_base, get_generator
    )
    runtime.reseed(settings.seed, "fit")
    options = resolved.component_options["method"]
    augmenter = load_augmenter(settings.method).create_fitted(options, source)
    _store_generated(augmenter, features, settings, runtime, pending)
    state = {name: values.contiguous().clone() for name, values in augmenter.state_dict().items()}
    (pending.payload / AUGMENTER_STATE).write_bytes(safetensors.torch.save(state))
    log.info(f"Generated {settings.per_image} features an image with {settings.method}.")
    is_cross_domain = features.artifact.provenance.is_cross_domain
    return {
        "method": settings.method,
        **Generation.from_augmenter(type(augmenter), settings.per_image)._asdict(),
        "plain_rows": type(augmenter).sample is Augmenter.sample,
        "tuned_on_target": is_cross_domain and uses_base and settings.fit_on == "target",
    }


def _load_generator(features: Artifact, runtime: Runtime) -> nn.Module | None:
    model = features.provenance.model
    if model is None or not model.has_generator:
        return None
    return open_model(features.input("model"), runtime).extractor.get_generator()


def _store_generated(
    augmenter: Augmenter,
    features: FeatureSet,
    settings: Settings,
    runtime: Runtime,
    pending: PendingArtifact,
) -> None:
    base_names = ("base", SOURCE_SPLITS["base"])
    names = [name for name in features.splits if name not in base_names] or ["base"]
    size = BATCH_GENERATED_ROWS // settings.per_image
    total = sum(len(features.splits[name].labels) for name in names)
    with (
        hdf5.open_for_writing(pending.payload / GENERATED) as file,
        track_progress("Generating", total) as advance,
    ):
        shared = file.create_group(SHARED)
        for key, values in augmenter.shared_arrays().items():
            shared[key] = values.cpu().numpy()
        for name in names:
            split, group = features.splits[name], file.create_group(name)
            runtime.reseed(settings.seed, name)
            for start in range(0, len(split.labels), size):
                images = {
                    k: v[start : start + size].to(runtime.device) for k, v in split.fields.items()
                }
                arrays = augmenter.per_image_arrays(images, settings.per_image)
                check_finite(arrays, start, f"the output of {settings.method} for the {name} split")
                write_rows(group, len(split.labels), start, arrays)
                advance(len(images["features"]))
