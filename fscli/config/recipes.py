"""Recipes: YAML files with a section of settings for each stage."""

import os
import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fscli.config.recipe_yaml import read_yaml
from fscli.errors import UsageError, make_unknown_name_error
from fscli.settings import Values, normalize_keys, parse_list

STAGES = ("prepare_data", "pretrain", "extract_features", "augment", "eval_episodes")
INPUT_KEYS = {
    "pretrain": ("data",),
    "extract_features": ("model", "data"),
    "augment": ("features",),
    "eval_episodes": ("features",),
}
"""The keys of a section that name an input in place of the previous stage's artifact."""
RECIPE_KEYS = ("description", "extends", "until", "variants", "grid", "sweep")
COMPONENT_KEYS = ("method", "backbone", "init", "classifier")
PLUGIN_REFERENCE = re.compile(r"(?P<file>.+\.py)(:\w+)?")

_IN_WHEEL = Path(__file__).parents[1] / "shipped_recipes"
SHIPPED = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "recipes"

Sections = dict[str, Values]
"""Settings by stage."""
Axis = list[Sections]
"""The alternatives along one dimension of a grid or a sweep."""


@dataclass(frozen=True)
class Recipe:
    """A single stage reads its own section. The other fields are for `run`."""

    description: str = ""
    sections: Sections = field(default_factory=dict)
    variants: tuple["Recipe", ...] = ()
    grid: tuple[Axis, ...] = ()
    sweep: tuple[Axis, ...] = ()
    last_stage: str = STAGES[-1]

    def list_plugin_files(self) -> list[str]:
        """The Python files that its sections name as components."""
        values = (s.get(key, ()) for s in self.sections.values() for key in COMPONENT_KEYS)
        matches = (PLUGIN_REFERENCE.fullmatch(str(item)) for v in values for item in parse_list(v))
        return [match["file"] for match in matches if match]


RecipeLike = Recipe | str | os.PathLike[str] | None


def find_shipped_recipes() -> dict[str, Path]:
    paths = sorted(SHIPPED.rglob("*.yaml"))
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in paths}


def merge_sections(*layers: Sections) -> Sections:
    """Later layers win. A section that is present stays so, even if it is empty."""
    return {
        stage: {name: value for layer in layers for name, value in layer.get(stage, {}).items()}
        for stage in STAGES
        if any(stage in layer for layer in layers)
    }


def group_by_stage(settings: Mapping[str, Any]) -> Sections:
    """Sort names such as `pretrain.epochs` into sections."""
    sections: Sections = {}
    for key, value in normalize_keys(settings.items()).items():
        stage, dot, name = key.partition(".")
        if not dot:
            raise UsageError(f"The setting '{key}' needs its stage, as in pretrain.{key}.")
        sections.setdefault(_parse_stage(stage), {})[name] = value
    return sections


def split_inputs(recipe: RecipeLike, stage: str) -> tuple[Recipe, Values]:
    """The recipe without the `INPUT_KEYS` of one stage's section, and the values of those."""
    loaded = load_recipe(recipe)
    section = dict(loaded.sections.get(stage, {}))
    inputs = {key: section.pop(key) for key in INPUT_KEYS.get(stage, ()) if key in section}
    for key, value in inputs.items():
        if not isinstance(value, str):
            raise UsageError(f"'{key}' must be a path here. Only `fscli run` takes a mapping.")
    return replace(loaded, sections=loaded.sections | {stage: section}), inputs


def load_recipe(recipe: RecipeLike, _children: tuple[Path, ...] = ()) -> Recipe:
    """Read a shipped recipe by its name, or a YAML file."""
    if recipe is None or isinstance(recipe, Recipe):
        return recipe or Recipe()
    path = _locate_recipe(os.fspath(recipe), _children[-1].parent if _children else Path())
    if path in _children:
        raise UsageError(f"The recipe {path} extends itself.")
    try:
        return _parse_recipe(path, _children)
    except UsageError as error:
        raise UsageError(f"In the recipe {path}: {error}") from None


def _locate_recipe(name: str, directory: Path) -> Path:
    path = directory / Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if name in (shipped := find_shipped_recipes()):
        return shipped[name]
    if path.suffix.lower() in (".yaml", ".yml"):
        raise UsageError(f"The recipe file {path} does not exist.")
    raise make_unknown_name_error("recipe", name, shipped)


def _parse_recipe(path: Path, children: tuple[Path, ...]) -> Recipe:
    content = _require_mapping(read_yaml(path), "the file")
    if not content:
        raise UsageError("the file has no settings.")
    for key in content:
        if key not in RECIPE_KEYS and key.partition(".")[0] not in STAGES:
            raise make_unknown_name_error("section", key, (*STAGES, *RECIPE_KEYS))
    parent = load_recipe(_pop_text(content, "extends") or None, (*children, path))
    description = _pop_text(content, "description")
    last_stage = _parse_stage(_pop_text(content, "until") or STAGES[-1])
    variants = content.pop("variants", None) or []
    if not isinstance(variants, list):
        raise UsageError("'variants' must be a list.")
    own = _parse_variant(content, path.parent)
    return replace(
        own,
        description=description,
        sections=merge_sections(parent.sections, own.sections),
        variants=tuple(_parse_variant(variant, path.parent) for variant in variants),
        last_stage=last_stage,
    )


def _parse_variant(content: Any, directory: Path) -> Recipe:
    values = dict(_require_mapping(content, "each variant"))
    grid, sweep = (_parse_axes(values.pop(key, ""), key, directory) for key in ("grid", "sweep"))
    return Recipe(sections=_parse_sections(values, directory), grid=grid, sweep=sweep)


def _parse_sections(content: Values, directory: Path) -> Sections:
    """`content` has sections, or names such as `pretrain.epochs`."""
    empty: Sections = {stage: {} for stage in STAGES if stage in content}
    sections = empty | group_by_stage(_flatten_sections(content))
    return {stage: _locate_plugins(values, directory) for stage, values in sections.items()}


def _flatten_sections(content: Values) -> Values:
    pairs = [(key, value) for key, value in content.items() if key not in STAGES]
    for stage in (key for key in content if key in STAGES):
        section = _require_mapping(content[stage], f"'{stage}'")
        pairs += [(f"{stage}.{name}", value) for name, value in section.items()]
    return normalize_keys(pairs)


def _parse_axes(content: Any, name: str, directory: Path) -> tuple[Axis, ...]:
    """A setting with a list of values is an axis, and so is a stage with a list of sections."""
    axes: Values = {}
    for key, value in _require_mapping(content, f"'{name}'").items():
        entries = {key: value} if isinstance(value, list) else _flatten_sections({key: value})
        axes = normalize_keys([*axes.items(), *entries.items()])
    for key, values in axes.items():
        if not parse_list(values):
            raise UsageError(f"'{key}' in '{name}' has no values. Expected a list, as in [1, 2].")
    return tuple(
        [_parse_sections({key: value}, directory) for value in parse_list(values)]
        for key, values in axes.items()
    )


def _locate_plugins(section: Values, directory: Path) -> Values:
    """A plug-in file is relative to the recipe if it is there, else to the working directory."""

    def locate_file(reference: Any) -> Any:
        match = PLUGIN_REFERENCE.fullmatch(str(reference))
        is_adjacent = match and (directory / match["file"]).is_file()
        return str(directory / reference) if is_adjacent else reference

    located = dict(section)
    for key, value in section.items():
        if isinstance(value, dict):
            located[key] = _locate_plugins(value, directory)
        elif key == "classifier":
            located[key] = [locate_file(item) for item in parse_list(value)]
        elif key in COMPONENT_KEYS:
            located[key] = locate_file(value)
    return located


def _parse_stage(name: str) -> str:
    if (stage := name.strip().lower().replace("-", "_")) not in STAGES:
        raise make_unknown_name_error("stage", name, STAGES)
    return stage


def _require_mapping(value: Any, subject: str) -> Values:
    if value and not isinstance(value, dict):
        received = reprlib.repr(value)
        raise UsageError(f"{subject} must hold lines of the form 'name: value', not {received}.")
    return value or {}


def _pop_text(content: Values, key: str) -> str:
    value = content.pop(key, "")
    if not isinstance(value, str):
        raise UsageError(f"'{key}' must be text.")
    return value
