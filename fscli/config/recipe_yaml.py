"""The YAML of a recipe file, as nested mappings and lists of text."""

import functools
from pathlib import Path
from typing import Any

import yaml

from fscli.errors import UsageError
from fscli.settings import normalize_keys

MAX_BYTES = 100_000


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text for pydantic, so `1e-3` is a number and `010` is ten."""

    def construct_document(self, node: yaml.Node) -> Any:
        @functools.cache
        def count_values(node: yaml.Node) -> int:
            if isinstance(node, yaml.MappingNode):
                return sum(count_values(value) for _, value in node.value)
            return sum(map(count_values, node.value)) if isinstance(node, yaml.SequenceNode) else 1

        if count_values(node) > MAX_BYTES:
            raise UsageError(f"its aliases expand to more than the limit of {MAX_BYTES:,} values.")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return normalize_keys(
            (self.construct_scalar(k), self.construct_object(v)) for k, v in node.value
        )


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"the file is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(path.read_bytes(), _TextLoader)
    except yaml.YAMLError as error:
        cause = str(error).replace('in "<byte string>", ', "at ")
        raise UsageError(
            f"it is not valid YAML: {cause}\nSave it as UTF-8, without tabs, no-break spaces or "
            "code fences, and quote any value that has ': ' in it."
        ) from None
    except RecursionError:
        raise UsageError("it is nested too deeply.") from None
