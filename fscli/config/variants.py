"""Expanding a recipe's variants, grid, sweep and seeds into the pipelines that `run` executes."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from fscli.config.recipes import Axis, Recipe, Sections, merge_sections
from fscli.config.resolver import FlagValue
from fscli.errors import UsageError
from fscli.settings import Values, parse_list

MAX_VARIANTS = 10_000
POOLED_SEEDS = ("pretrain.seed", "augment.seed")
"""A sweep averages over these. The seed of the class split is not among them, since one split's
validation classes are another's novel classes."""
PROTOCOL_SETTINGS = {
    "prepare_data": ("source", "split", "seed", "folds", "fold", "rotations"),
    "extract_features": ("data",),
    "eval_episodes": (
        *("split", "ways", "shots", "queries", "imbalance", "episodes", "seed"),
        *("protocol", "exclude_copies"),
    ),
}
"""They decide the episodes, so scores that differ in them are not comparable."""


@dataclass(frozen=True)
class Variant:
    """One pass through the stages."""

    sections: Sections
    overrides: Sections
    """From the call. They beat `sections`."""
    sweep_id: str = ""
    """Equal among the variants that one sweep compares, and empty outside a sweep."""
    candidate: str = ""
    """The swept values. Variants of one candidate differ only in `POOLED_SEEDS`."""
    label: tuple[str, ...] = ()
    """The settings in which it differs from other variants."""

    def get_values(self) -> Values:
        return flatten_settings(merge_sections(self.sections, self.overrides))


def expand_variants(
    recipe: Recipe, overrides: Sections, source: str | os.PathLike[str] | None = None
) -> list[Variant]:
    """Variants × grid × sweep × seeds. `source` is for the variants that name none of their own."""
    listed = recipe.variants or (Recipe(),)
    axes = ((*recipe.grid, *recipe.sweep, *own.grid, *own.sweep) for own in listed)
    _check_count(sum(math.prod(map(len, own_axes)) for own_axes in axes))
    default: Sections = {"prepare_data": {"source": os.fspath(source)}} if source else {}
    variants, uses_source = {}, False
    for index, own in enumerate(listed):
        swept = _list_swept_names(recipe.sweep + own.sweep, recipe.grid + own.grid)
        for changes in _list_changes(recipe, own):
            sections, call = merge_sections(recipe.sections, changes), overrides
            if "source" not in changes.get("prepare_data", {}):
                call, uses_source = merge_sections(overrides, default), True
            for variant in _expand_seeds(Variant(sections, call)):
                values = variant.get_values()
                if swept:
                    fixed = [name for name in values if name not in (*swept, *POOLED_SEEDS)]
                    sweep_id = f"{index} {[(name, values[name]) for name in sorted(fixed)]}"
                    candidate = " ".join(_format_settings(values, swept))
                    variant = replace(variant, sweep_id=sweep_id, candidate=candidate)
                variants[repr((variant.sweep_id, list(sections), values))] = variant
                _check_count(len(variants))
    if source and not uses_source:
        raise UsageError(f"--source {source} has no effect: every variant names its own source.")
    return _add_labels(list(variants.values()))


def flatten_settings(sections: Sections) -> Values:
    return {
        f"{stage}.{name}": value.value if isinstance(value, FlagValue) else value
        for stage, section in sections.items()
        for name, value in section.items()
    }


def _format_settings(values: Values, names: Iterable[str]) -> tuple[str, ...]:
    parts = ((*name.split(".", 1), values[name]) for name in names if name in values)
    return tuple(f"{stage.replace('_', '-')}.{key}={_format_value(v)}" for stage, key, v in parts)


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    if isinstance(value, dict):
        return f"({' '.join(f'{key}={_format_value(item)}' for key, item in value.items())})"
    return value.__name__ if isinstance(value, type) else str(value)


def _list_changes(recipe: Recipe, own: Recipe) -> Iterator[Sections]:
    """A variant's own values beat those of the recipe's grid and sweep."""
    axes = (*recipe.grid, *recipe.sweep, [own.sections], *own.grid, *own.sweep)
    return (merge_sections(*point) for point in itertools.product(*axes))


def _list_swept_names(sweep: tuple[Axis, ...], grid: tuple[Axis, ...]) -> list[str]:
    def list_names(axes: tuple[Axis, ...]) -> list[str]:
        return list({name: 0 for a in axes for point in a for name in flatten_settings(point)})

    for name in list_names(sweep):
        stage, _, setting = name.partition(".")
        if name in list_names(grid):
            raise UsageError(f"'{name}' is in both 'grid' and 'sweep'. Keep one.")
        if name in POOLED_SEEDS or setting in PROTOCOL_SETTINGS.get(stage, ()):
            raise UsageError(
                f"'{name}' cannot be in 'sweep': it would select a seed or a test, not a better "
                "model. Move it to 'grid'."
            )
    return list_names(sweep)


def _expand_seeds(variant: Variant) -> Iterator[Variant]:
    """`pretrain.seed` may be a list, in the call or in the recipe."""
    layer = "overrides" if "seed" in variant.overrides.get("pretrain", {}) else "sections"
    sections = getattr(variant, layer)
    if "seed" not in sections.get("pretrain", {}):
        yield variant
        return
    for seed in split_seeds(sections["pretrain"]["seed"]):
        changed: Any = {layer: merge_sections(sections, {"pretrain": {"seed": seed}})}
        yield replace(variant, **changed)


def split_seeds(value: Any) -> list[Any]:
    """One value for each seed of a list such as `0,1,2`. Those of a flag remain flag values."""
    if isinstance(value, FlagValue):
        return [FlagValue(seed) for seed in split_seeds(value.value)]
    seeds = parse_list(value)
    if not seeds or len(set(map(str, seeds))) < len(seeds):
        raise UsageError(f"Bad value {value!r} for 'seed': expected distinct seeds, as in 0,1,2.")
    return seeds


def _add_labels(variants: list[Variant]) -> list[Variant]:
    rows = [variant.get_values() for variant in variants]
    names = dict.fromkeys(name for row in rows for name in row)
    varied = [name for name in names if any(row.get(name) != rows[0].get(name) for row in rows)]
    return [
        replace(variant, label=_format_settings(row, varied))
        for variant, row in zip(variants, rows, strict=True)
    ]


def _check_count(count: int) -> None:
    if count > MAX_VARIANTS:
        raise UsageError(
            f"The recipe has {count:,} variants or more; the limit is {MAX_VARIANTS:,}."
        )
