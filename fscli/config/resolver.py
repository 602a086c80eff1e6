"""The one resolver: from layers of values to validated settings, each with its origin.

A setting belongs to a scope: `stage` for a stage's own, or a component's role, such as `method`.
`method.margin` always works, and a bare `margin` works where only one scope has it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fscli.config.component import Component
from fscli.config.recipes import RecipeLike, load_recipe
from fscli.errors import UsageError, make_unknown_name_error
from fscli.settings import Options, OptionsT, Values, build_options, normalize_keys

STAGE_SCOPE = "stage"


@dataclass(frozen=True)
class FlagValue:
    """The value of a command-line flag. It beats `--set`, and always means the stage's setting."""

    value: Any


class Layer(NamedTuple):
    """Values from one origin. Unless `strict`, unknown names are skipped, as for defaults."""

    origin: str
    values: Mapping[str, Any]
    strict: bool = False


@dataclass(frozen=True)
class Request(Mapping[str, Any]):
    """What a call asked of one stage. As a mapping, each name has the value of its last layer."""

    layers: tuple[Layer, ...] = ()

    @classmethod
    def collect(cls, stage: str, recipe: RecipeLike, settings: Mapping[str, Any]) -> "Request":
        """The recipe's section, under the call's keywords or `--set` values, under its flags."""
        pairs = ((k.replace("-", "_").removeprefix(f"{stage}."), v) for k, v in settings.items())
        given = normalize_keys(pair for pair in pairs if pair[1] is not None)
        section = load_recipe(recipe).sections.get(stage, {})
        flags = {k: v.value for k, v in (section | given).items() if isinstance(v, FlagValue)}
        layers = (
            Layer(origin, {k: v for k, v in values.items() if not isinstance(v, FlagValue)}, True)
            for origin, values in (("recipe", section), ("call", given))
        )
        return cls((*layers, Layer("flag", flags, strict=True)))

    def _merge(self) -> Values:
        return {
            name.removeprefix(f"{STAGE_SCOPE}."): value
            for layer in self.layers
            for name, value in layer.values.items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._merge()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._merge())

    def __len__(self) -> int:
        return len(self._merge())

    def replace_values(self, **values: Any) -> "Request":
        """With other values for those of the names that were given, at the same origins."""
        layers = (
            layer._replace(values={k: values.get(k, v) for k, v in layer.values.items()})
            for layer in self.layers
        )
        return replace(self, layers=tuple(layers))


class Setting(NamedTuple):
    name: str
    """Bare, unless an earlier scope has the same name."""
    value: Any
    origin: str
    description: str


@dataclass(frozen=True)
class Resolved:
    stage_options: dict[type[Options], Options]
    component_options: dict[str, Options]
    """By scope."""
    settings: list[Setting]
    neutral_values: Values
    code: Values
    """The code version of each component that has one."""

    def get(self, model: type[OptionsT]) -> OptionsT:
        options = self.stage_options[model]
        assert isinstance(options, model)
        return options

    @property
    def values(self) -> Values:
        """All the settings, flat, as a manifest stores them."""
        return {setting.name: setting.value for setting in self.settings}

    @property
    def origins(self) -> dict[str, str]:
        return {setting.name: setting.origin for setting in self.settings}


def resolve(
    request: Request,
    models: Sequence[type[Options]],
    components: Mapping[str, type[Component]] | None = None,
    *,
    defaults: Sequence[Layer] = (),
    overrides: Sequence[Layer] = (),
    also_valid: Sequence[str] = (),
) -> Resolved:
    """Resolve a stage's `models` and the settings of its `components`, which are keyed by scope.

    Later layers win: `defaults`, then the request, then `overrides`. Requested names in
    `also_valid` are skipped, as they are meant for another component of a list.
    """
    components = components or {}
    groups = [(STAGE_SCOPE, model) for model in models]
    groups += [(scope, component.Settings) for scope, component in components.items()]
    scopes_by_name: dict[str, list[str]] = {}
    for scope, model in groups:
        for name in model.names():
            scopes_by_name.setdefault(name, []).append(scope)

    values: dict[str, Values] = {scope: {} for scope, _ in groups}
    origins: dict[tuple[str, str], str] = {}
    for layer in (*defaults, *request.layers, *overrides):
        for (scope, name), value in _qualify_names(layer, scopes_by_name, also_valid).items():
            values[scope][name], origins[scope, name] = value, layer.origin

    code = {scope: component.get_code_version() for scope, component in components.items()}
    resolved = Resolved({}, {}, [], {}, {scope: v for scope, v in code.items() if v})
    for scope, model in groups:
        options = build_options(model, values[scope])
        if scope == STAGE_SCOPE:
            resolved.stage_options[model] = options
        else:
            resolved.component_options[scope] = options
        neutral_values, fields = model.get_neutral_values(), model.model_fields.values()
        for (name, value), field in zip(options.values().items(), fields, strict=True):
            key = name if scopes_by_name[name][0] == scope else f"{scope}.{name}"
            description = " ".join((field.description or "").split())
            origin = origins.get((scope, name), "default")
            resolved.settings.append(Setting(key, value, origin, description))
            if name in neutral_values:
                resolved.neutral_values[key] = neutral_values[name]
    return resolved


def _qualify_names(
    layer: Layer, scopes_by_name: dict[str, list[str]], also_valid: Sequence[str]
) -> dict[tuple[str, str], Any]:
    qualified = {}
    for key, value in layer.values.items():
        prefix, _, name = key.rpartition(".")
        scopes = [scope for scope in scopes_by_name.get(name, ()) if prefix in ("", scope)]
        if not scopes:
            if layer.strict and name not in also_valid:
                valid = (f"{s}.{n}" if prefix else n for n, v in scopes_by_name.items() for s in v)
                raise make_unknown_name_error("setting", key, {*valid, *also_valid})
            continue
        if len(scopes) > 1 and layer.strict and layer.origin != "flag":
            choices = " or ".join(f"{scope}.{name}" for scope in scopes)
            raise UsageError(f"The setting '{name}' is ambiguous. Write {choices}.")
        if (scopes[0], name) in qualified:
            raise UsageError(f"The setting '{scopes[0]}.{name}' is given twice. Keep one.")
        qualified[scopes[0], name] = value
    return qualified
