"""From what a call gives as its support to a predictor: loaded if it names one, else fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fscli.config.resolver import Layer, Request
from fscli.errors import UsageError
from fscli.inference.fitting import PredictorBuilder
from fscli.inference.input_files import Paths, is_artifact, to_paths
from fscli.inference.lazy_model import ModelDescription
from fscli.inference.predictor import Predictor
from fscli.inference.settings import OutputSettings, resolve_settings
from fscli.inference.storage import load_predictor
from fscli.inference.training_files import TrainingFiles
from fscli.runtime.devices import Runtime
from fscli.runtime.progress import log
from fscli.store.artifacts import Artifact, PathLike
from fscli.store.workspace import Workspace


@dataclass(frozen=True)
class PredictorSource:
    """A call's support and settings. `read` checks them, and opens no model."""

    origin: Artifact | TrainingFiles
    request: Request
    device: str | None
    cache_directory: Path

    @classmethod
    def read(
        cls,
        support: Paths | None,
        unlabeled: Paths | None,
        prompts: PathLike | None,
        request: Request,
        device: str | None,
        workspace: Workspace,
        exclude: Sequence[Path] = (),
        for_answers: bool = True,
    ) -> "PredictorSource":
        """Unless it is `for_answers`, a single class needs no `unknown`."""
        paths, cache_directory = to_paths(support), get_cache_directory(workspace)
        if len(paths) == 1 and is_artifact(paths[0]):
            artifact = Artifact.open(paths[0], "predictor")
            if unlabeled or prompts:
                raise _make_fixed_error("--unlabeled" if unlabeled else "--prompts")
            return cls(artifact, request, device, cache_directory)
        if prompts:
            request = Request((Layer("implied", {"text_prior": True}), *request.layers))
        resolved = resolve_settings(request)
        files = TrainingFiles.read(paths, to_paths(unlabeled), prompts, resolved, exclude)
        if for_answers:
            is_testable = any(len(images) > 1 for images in files.classes.values())
            resolved.get(OutputSettings).check_support(list(files.descriptions), is_testable)
        return cls(files, request, device, cache_directory)

    def create_builder(self, model: PathLike | None) -> PredictorBuilder:
        assert isinstance(self.origin, TrainingFiles)
        if model and not self.origin.classes:
            raise UsageError("--model needs support images. Class names alone use text_model.")
        precision = resolve_settings(self.request).get(OutputSettings).precision
        runtime, names_only = Runtime.choose(self.device, precision), not self.origin.classes
        builder = PredictorBuilder.create(
            self.request, model, runtime, self.cache_directory, names_only
        )
        warn_of_box_crops(builder.encoder.image_model.model.description)
        return builder

    def open_predictor(self, model: PathLike | None) -> Predictor:
        if isinstance(self.origin, TrainingFiles):
            return self.create_builder(model).fit(self.origin)[0]
        if model:
            raise _make_fixed_error("--model")
        predictor = load_predictor(self.origin, self.request, self.device, self.cache_directory)
        warn_of_box_crops(predictor.encoder.image_model.model.description)
        return predictor


def get_cache_directory(workspace: Workspace) -> Path:
    return workspace.root / "cache"


def warn_of_box_crops(model: ModelDescription) -> None:
    if model.trained_on_box_crops:
        log.warning(
            f"{model.label} was trained on images cropped to their bounding boxes. It is less "
            "accurate on whole photos: crop yours to the subject, or choose another --model."
        )


def _make_fixed_error(option: str) -> UsageError:
    return UsageError(f"{option} cannot change a predictor. Give it to `fscli fit` instead.")
