"""A model that is opened only if an image's features are missing from the cache."""

import functools
import os
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

from fscli import __version__
from fscli.backbones.pretrained import is_hub_name
from fscli.errors import FscliError
from fscli.inference.settings import DEFAULT_MODEL, DEFAULT_SIZE
from fscli.models.acceleration import accelerate
from fscli.models.loading import Model, check_size, open_model
from fscli.runtime.devices import Precision, Runtime
from fscli.settings import Values
from fscli.store.artifacts import PathLike, compute_fingerprint
from fscli.store.atomic_writes import read_with_checksum, write_with_checksum
from fscli.store.provenance import ModelRecord


class ModelDescription(BaseModel):
    label: str
    digest: str
    record: ModelRecord
    default_settings: Values
    code: Values

    @property
    def trained_on_box_crops(self) -> bool:
        return self.record.data is not None and self.record.data.cropped

    @classmethod
    def from_model(cls, model: Model) -> "ModelDescription":
        transform = {"transform": model.record.evaluation.get("transform", "l2")}
        return cls(
            label=model.label,
            digest=model.digest,
            record=model.record,
            default_settings=model.default_views | transform,
            code=model.get_code_versions(),
        )


class LazyModel:
    def __init__(
        self,
        open_exact: Callable[[], Model],
        runtime: Runtime,
        precision: Precision,
        description: ModelDescription | None = None,
        description_file: Path | None = None,
    ) -> None:
        """`description_file` keeps the description of a hub model between runs."""
        self._open_exact, self._description_file = open_exact, description_file
        self.runtime, self.precision = runtime, precision
        if description_file and (stored := read_with_checksum(description_file)):
            description = ModelDescription.model_validate_json(stored)
        self._description = description

    @classmethod
    def from_name(
        cls,
        source: PathLike | None,
        size: int | None,
        runtime: Runtime,
        precision: Precision,
        cache_directory: Path,
    ) -> "LazyModel":
        name = os.fspath(source or DEFAULT_MODEL)

        def open_exact() -> Model:
            default_size = DEFAULT_SIZE if name == DEFAULT_MODEL else None
            model = open_model(name, runtime, size or default_size)
            check_size(model, size)
            return model

        file = get_description_file(cache_directory, "timm", name, size)
        return cls(open_exact, runtime, precision, None, file if is_hub_name(name) else None)

    @property
    def description(self) -> ModelDescription:
        return self._description or ModelDescription.from_model(self.accelerated)

    @functools.cached_property
    def accelerated(self) -> Model:
        model = self.open_exact()
        accelerate(model, self.precision)
        return model

    def open_exact(self) -> Model:
        """A new instance, without the fast path."""
        model = self._open_exact()
        expected, self._description = self._description, ModelDescription.from_model(model)
        if self._description_file:
            self._description_file.parent.mkdir(parents=True, exist_ok=True)
            content = self._description.model_dump_json().encode()
            write_with_checksum(self._description_file, content)
        if expected and expected.digest != model.digest:
            cure = "Repeat the command" if self._description_file else "Run `fscli fit` again"
            raise FscliError(f"The weights of {model.label} have changed. {cure} to use them.")
        return model


def get_description_file(cache_directory: Path, library: str, *key: object) -> Path:
    versions = __version__, metadata.version(library)
    return cache_directory / "models" / compute_fingerprint(versions, *key)[:32]
