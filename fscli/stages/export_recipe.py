"""`show --as-recipe`: the settings and the recipe that remake an artifact."""

import json

import yaml

from fscli.config.recipes import PLUGIN_REFERENCE
from fscli.errors import UsageError
from fscli.images.originals import get_recipe_settings
from fscli.settings import Values
from fscli.store.artifacts import PRODUCING_COMMANDS, Artifact, PathLike

DERIVED_SETTINGS = {"features": ("pixels",), "model": ("architecture", "arguments")}
"""Stored among the settings, but filled in from the inputs."""


def export_recipe(path: PathLike) -> str:
    """The YAML of a recipe with which `run` makes this artifact and all that it came from."""
    artifact = Artifact.open(path)
    if artifact.kind == "predictor" or is_imported(artifact):
        raise UsageError(f"No recipe makes {artifact.path}: `run` neither fits nor imports.")
    builder = _RecipeBuilder()
    builder.add_artifact(artifact)
    content: Values = {"description": f"Remakes {artifact.path.name}"}
    if artifact.kind != "result":
        content["until"] = PRODUCING_COMMANDS[artifact.kind]
    content |= {
        c: builder.sections[c] for c in PRODUCING_COMMANDS.values() if c in builder.sections
    }
    version = artifact.manifest["versions"]["fscli"]
    comments = [f"The artifact was made by fscli {version}.", *dict.fromkeys(builder.comments)]
    text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)
    return "".join(f"# {' '.join(comment.split())}\n" for comment in comments) + text


def is_imported(artifact: Artifact) -> bool:
    return artifact.kind == "features" and "data" not in artifact.manifest["inputs"]


def get_call_settings(artifact: Artifact) -> Values:
    """The stored settings, as its stage takes them. Inputs that are artifacts are left out."""
    settings = dict(artifact.settings)
    if artifact.kind == "data":
        if settings["split"] in ("own", "lists"):  # These describe a split, and name none.
            del settings["split"]
        settings |= get_recipe_settings(artifact) or {}
    if artifact.kind != "model" or settings["backbone"] == "pretrained":
        for name in DERIVED_SETTINGS.get(artifact.kind, ()):
            settings.pop(name, None)
    if artifact.kind == "features" and "model" in artifact.manifest["inputs"]:
        del settings["size"]
    if weights := _get_outside_weights(artifact):
        settings["backbone" if artifact.kind == "model" else "model"] = weights
    shadowed = {name.partition(".")[2] for name in settings if "." in name}
    return {
        _qualify_name(artifact, name) if name in shadowed else name: value
        for name, value in settings.items()
        if value is not None
    }


def _qualify_name(artifact: Artifact, name: str) -> str:
    """A stored bare name belongs to the first scope that has it: stage, method, then backbone."""
    if artifact.kind == "model" and f"method.{name}" not in artifact.settings:
        architecture = json.loads(artifact.file("architecture.json").read_bytes())
        if name in architecture["method_settings"]:
            return f"method.{name}"
    return f"stage.{name}"


def _get_outside_weights(artifact: Artifact) -> str | None:
    """Format 1 has only the model's name, which is taken for timm's."""
    if "weights" in artifact.summary:
        return artifact.summary["weights"]
    model, inputs = artifact.provenance.model, artifact.manifest["inputs"]
    is_first = artifact.kind in ("model", "features") and not inputs.keys() & {"model", "init"}
    return f"timm/{model.backbone}" if is_first and model and model.outside_weights else None


class _RecipeBuilder:
    def __init__(self) -> None:
        self.sections: dict[str, Values] = {}
        self.comments: list[str] = []
        self._data_digest: str | None = None

    def add_artifact(self, artifact: Artifact) -> None:
        section = self._make_section(artifact)
        self.sections[PRODUCING_COMMANDS[artifact.kind]] = section
        if artifact.kind == "data" and "source" not in section:
            self.comments.append("The source is not recorded. Give it with --source.")

    def _make_section(self, artifact: Artifact) -> Values:
        section, inputs = get_call_settings(artifact), artifact.manifest["inputs"]
        for role in ("method", "backbone", "classifier"):
            if match := PLUGIN_REFERENCE.fullmatch(str(section.get(role))):
                self.comments.append(f"Keep the plug-in {match['file']} beside this recipe.")
        if "model" in inputs and artifact.kind == "features":
            self.add_artifact(artifact.input("model"))
        if "data" in inputs and artifact.kind in ("model", "features"):
            section |= self._add_data(artifact.input("data"))
        if "init" in inputs:
            section["init"] = self._make_section(artifact.input("init"))
        if artifact.kind in ("augmented", "result"):
            features = artifact.input("augmented" if "augmented" in inputs else "features")
            if is_imported(features):
                return section | {"features": str(features)}
            self.add_artifact(features)
        return section

    def _add_data(self, data: Artifact) -> Values:
        """The first data is the recipe's own. Any other is named by the section that uses it."""
        if get_recipe_settings(data) is None:
            return {"data": str(data)}
        if self._data_digest is None:
            self._data_digest = data.digest
            self.add_artifact(data)
        return {} if data.digest == self._data_digest else {"data": get_call_settings(data)}
