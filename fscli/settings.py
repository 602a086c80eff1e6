"""The base class of every stage's and component's settings, and the types of their fields."""

import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fscli.errors import UsageError

Values = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Added:
    """Marks a setting that earlier releases lacked, as in `Annotated[float, Added(0.0)]`.

    `neutral` is the value, as JSON holds it, that computes what those releases did. A stored model
    that lacks the setting loads with it, and at that value the setting is no part of an identity.
    """

    neutral: Any


class Options(BaseModel):
    """A group of settings. A field's docstring is its description in `fscli settings`."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        validate_default=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def get_neutral_values(cls) -> Values:
        """Of the settings that are marked `Added`."""
        return {
            field.alias or name: marker.neutral
            for name, field in cls.model_fields.items()
            for marker in field.metadata
            if isinstance(marker, Added)
        }

    def values(self) -> Values:
        return self.model_dump(mode="json", by_alias=True)


OptionsT = TypeVar("OptionsT", bound=Options)


def parse_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[] ").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple | range) else [value]


ListOf = Annotated[tuple[T, ...], BeforeValidator(parse_list)]
"""A list, one value, or text such as `1,5`."""

PathText = Annotated[
    str, BeforeValidator(lambda v: os.fspath(v) if hasattr(v, "__fspath__") else v)
]
"""Text, a path or an artifact."""

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Proportion = Annotated[float, Field(ge=0, le=1)]


def normalize_keys(pairs: Iterable[tuple[str, Any]]) -> Values:
    """Spell `Batch-Size` as `batch_size` and Python's `lambda_` as `lambda`. Drop None values."""
    values: Values = {}
    for key, value in pairs:
        name = key.strip().lower().replace("-", "_").rstrip("_")
        if name in values:
            raise UsageError(f"The setting '{name}' is given twice. Keep one.")
        values[name] = value
    return {name: value for name, value in values.items() if value is not None}


def build_options(model: type[OptionsT], values: Mapping[str, Any]) -> OptionsT:
    """Build `model` from those of the values that it has a field for."""
    try:
        return model(**{name: values[name] for name in model.names() if name in values})
    except ValidationError as error:
        first, *rest = error.errors()
        if not first["loc"]:  # From a validator of the whole model.
            raise UsageError(f"Bad settings: {first['msg']}.") from None
        name = first["loc"][0]
        # A list that lost a bad item is also reported as too short, which is no second reason.
        others = (e for e in rest if e["loc"][0] == name and e["type"] != "too_short")
        reasons = dict.fromkeys(e["msg"] for e in (first, *others))
        shown = reprlib.repr(values.get(str(name)))
        raise UsageError(f"Bad value {shown} for '{name}': {'; or '.join(reasons)}.") from None


def load_stored_options(model: type[OptionsT], stored: Mapping[str, Any], owner: str) -> OptionsT:
    """Build `model` from stored values alone, so that a changed default cannot alter them."""
    values = model.get_neutral_values() | dict(stored)
    if mismatched := sorted(values.keys() ^ set(model.names())):
        raise UsageError(
            f"The stored settings of {owner} do not match its code, in: {', '.join(mismatched)}. "
            "Use the code that made the artifact, or make the artifact again."
        )
    return build_options(model, values)
