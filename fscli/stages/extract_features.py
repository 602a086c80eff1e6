"""`extract-features`: a model and prepared data to features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import safetensors.torch
import torch
from pydantic import Field

from fscli.config.plugins import Plugins, load_plugins
from fscli.config.recipes import RecipeLike, split_inputs
from fscli.config.resolver import Layer, Request, Resolved, resolve
from fscli.errors import FscliError
from fscli.features.format import FEATURES, check_finite, write_rows
from fscli.features.image_selection import ImageSelection, PixelReader, select_images
from fscli.images.store import ImageStore
from fscli.images.views import OtherViews, Views
from fscli.models.acceleration import accelerate
from fscli.models.extraction import extract_fields, get_batch_size
from fscli.models.loading import Model, check_size, open_model
from fscli.runtime import ranks
from fscli.runtime.devices import Precision, open_runtime
from fscli.runtime.progress import log, track_progress
from fscli.settings import Added, ListOf
from fscli.store import hdf5
from fscli.store.artifacts import SPLITS, Artifact, PathLike
from fscli.store.atomic_writes import read_with_checksum, write_with_checksum
from fscli.store.plan import Plan
from fscli.store.provenance import Provenance
from fscli.store.workspace import PendingArtifact, Workspace

BATCHES_IN_A_PART = 32


class Settings(Views):
    size: int | None = Field(None, ge=8, le=2048)
    """The resolution of a timm model. By default its own."""
    splits: Annotated[ListOf[Literal["base", "val", "novel"]], Added([])] = ()
    """The splits to extract. By default all."""
    max_base_per_class: Annotated[int | None, Field(ge=1), Added(None)] = None
    """Extract only this many evenly spaced images of each base class. By default all."""
    precision: Precision = "auto"
    """`auto` is the fastest that the hardware has. Features are stored in fp32."""


def extract_features(
    model: PathLike | None = None,
    *,
    data: PathLike | None = None,
    recipe: RecipeLike = None,
    plugins: Plugins = None,
    workdir: PathLike | None = None,
    device: str | None = None,
    force: bool = False,
    **settings: Any,
) -> Artifact:
    """Extract features from `data`, by default the model's own, with a model or `timm/NAME`."""
    load_plugins(plugins, recipe)
    recipe, inputs = split_inputs(recipe, "extract_features")
    model, data = model or inputs.get("model"), data or inputs.get("data")
    request = Request.collect("extract_features", recipe, settings)
    options, workspace = resolve_settings(request).get(Settings), Workspace.open(workdir, force)
    with open_runtime(device, options.precision) as runtime:
        ranks.init_process_group(runtime)
        images = None if data is None else Artifact.open(data, "data")
        source = workspace.resolve_input(None, "model") if model is None else model
        opened = open_model(source, runtime, options.size)
        check_size(opened, options.size)
        resolved = resolve_settings(request, opened)
        if images is None and opened.artifact:
            images = opened.artifact.input("data")
        images = images or workspace.resolve_input(None, "data")

        code, arithmetic = opened.get_code_versions(), accelerate(opened, options.precision)
        if arithmetic != runtime.precision:
            code["acceleration"] = arithmetic
        job = _Job.create(opened, images, resolved.get(Settings))
        if job.source:
            code["source-domain"] = job.source.origin
        is_own_data = opened.record.data and opened.record.data.name == images.summary["name"]
        size = opened.extractor.backbone.preprocessing.size
        plan = Plan(
            "features",
            opened.label if is_own_data else f"{images.label}-by-{opened.label}",
            resolved.values | {"size": size, "pixels": job.target.origin},
            {"data": images} | ({"model": opened.artifact} if opened.artifact else {}),
            opened.digest,
            resolved,
            code,
            runtime.describe() | {"precision": arithmetic},
        )
        return ranks.build_distributed(workspace, plan, job.write)


def resolve_settings(request: Request, model: Model | None = None) -> Resolved:
    defaults = [Layer("method", model.default_views)] if model else []
    return resolve(request, [Settings], defaults=defaults)


class _Part(NamedTuple):
    """The rows of one group from `start` to `stop`, which are saved together for resuming."""

    group: str
    start: int
    stop: int
    path: Path


@dataclass(frozen=True)
class _Job:
    model: Model
    target: PixelReader
    source: PixelReader | None
    """Of the model's training data, if that is available and is not the target."""
    views: OtherViews
    settings: Settings

    @classmethod
    def create(cls, model: Model, data: Artifact, settings: Settings) -> "_Job":
        is_cross_domain = Provenance(data=data.provenance.data, model=model.record).is_cross_domain
        training = model.artifact.find_input("data") if model.artifact and is_cross_domain else None
        source = PixelReader(ImageStore(training), model) if training else None
        views = settings.others(model.record.settings)
        return cls(model, PixelReader(ImageStore(data), model), source, views, settings)

    def write(self, pending: PendingArtifact) -> dict[str, Any]:
        groups = select_images(
            self.target, self.source, self.settings.splits, self.settings.max_base_per_class
        )
        size = BATCHES_IN_A_PART * get_batch_size(self.model.extractor)
        counts = {name: len(images.rows) for name, images in groups.items()}
        parts = [
            _Part(name, i, min(i + size, count), pending.scratch / f"{name}-{i}-{size}.part")
            for name, count in counts.items()
            for i in range(0, count, size)
        ]
        assigned = parts[ranks.get_rank() :: ranks.get_world_size()]
        missing = [part for part in assigned if read_with_checksum(part.path) is None]
        total, remaining = (sum(p.stop - p.start for p in subset) for subset in (assigned, missing))
        if remaining < total:
            log.info(f"Resuming after {total - remaining:,} of {total:,} images.")
        with track_progress("Extracting", total, total - remaining) as advance:
            for part in missing:
                self._write_part(groups[part.group], part)
                advance(part.stop - part.start)
        ranks.all_gather(None)
        if ranks.get_rank() > 0:
            return {}
        _merge_parts(groups, parts, pending.payload / FEATURES)
        return self._summarize({name: groups[name] for name in SPLITS if name in groups})

    def _write_part(self, images: ImageSelection, part: _Part) -> None:
        extractor, rows = self.model.extractor, images.rows[part.start : part.stop]
        fields = extract_fields(extractor, images.reader.iterate_pixels(rows), self.views)
        if images.split == "base":  # A head's input can be large, and no head scores this split.
            fields = {
                k: v for k, v in fields.items() if k == "features" or k != extractor.head_input
            }
        check_finite(fields, int(rows[0]), f"the output of {self.model.label}")
        write_with_checksum(part.path, safetensors.torch.save(fields))

    def _summarize(self, splits: dict[str, ImageSelection]) -> dict[str, Any]:
        backbone, overlap = self.model.extractor.backbone, next(iter(splits.values())).overlap
        size = backbone.preprocessing.size
        return {
            "dimensions": backbone.dimensions,
            "images": {name: len(images.rows) for name, images in splits.items()},
            "views": 1 + len(self.views(torch.zeros(1, 3, size, size))),
            "seen_classes": overlap.seen_classes,
            "cross_split_copies": overlap.cross_split_copies,
            **self.model.summarize(),
        }


def _merge_parts(groups: dict[str, ImageSelection], parts: list[_Part], path: Path) -> None:
    with hdf5.open_for_writing(path) as file:
        for name, images in groups.items():
            images.write_index(file.create_group(name))
        for part in parts:
            content = read_with_checksum(part.path)
            if content is None:
                raise FscliError(
                    f"{part.path} is missing or damaged. Check that all ranks share the "
                    "workspace, and repeat the command."
                )
            # The order of the fields decides the file's bytes.
            fields = dict(sorted(safetensors.torch.load(content).items()))
            write_rows(file[part.group], len(groups[part.group].rows), part.start, fields)
