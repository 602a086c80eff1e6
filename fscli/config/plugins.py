"""Importing users' code. Only a call or a recipe leads here, never the content of an artifact."""

import os
import sys
import traceback
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from types import ModuleType

from fscli.config.component import Component, get_source_file
from fscli.config.recipes import RecipeLike, load_recipe
from fscli.errors import UsageError
from fscli.store.artifacts import PathLike, compute_fingerprint, hash_file

ENTRY_POINT_GROUPS = tuple(
    f"fscli.{kind}" for kind in ("methods", "backbones", "augmenters", "classifiers")
)

Plugins = PathLike | type | Iterable[PathLike | type] | None
"""Python files, names of installed packages, or component classes."""

loaded_classes: dict[tuple[str, str], type[Component]] = {}
"""By entry-point group and stored name. A class from a file has the group ''."""


def load_plugins(plugins: Plugins = None, recipe: RecipeLike = None) -> None:
    """Let artifacts use the code that `plugins`, $FSCLI_PLUGINS or the recipe's sections name."""
    given = [plugins] if isinstance(plugins, str | os.PathLike | type) else list(plugins or ())
    given += load_recipe(recipe).list_plugin_files()
    for plugin in [*filter(None, os.environ.get("FSCLI_PLUGINS", "").split(os.pathsep)), *given]:
        if isinstance(plugin, type):
            register_class(plugin)
        elif (file := split_reference(os.fspath(plugin))[0]).endswith(".py"):
            import_file(file)
        else:
            _load_package(os.fspath(plugin))


def split_reference(reference: str) -> tuple[str, str]:
    """`FILE.py:Class` as the file and the class name. Any other text has no class name."""
    file, separator, class_name = reference.rpartition(".py:")
    return (f"{file}.py", class_name) if separator else (reference, "")


def register_class(cls: type) -> str:
    """Return the name under which artifacts store `cls`. It holds no directory, which can move."""
    if not issubclass(cls, Component):
        raise UsageError(
            f"{cls.__name__} must subclass fscli's Method, Backbone, Augmenter or Classifier."
        )
    file = get_source_file(cls)
    name = f"{file.name if file else cls.__module__}:{cls.__name__}"
    loaded_classes["", name] = cls
    return name


def import_file(file: str) -> dict[str, type[Component]]:
    """Run a Python file, unless it has run unchanged, and register the components in it."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"The plug-in file {path} does not exist.")
    name = f"fscli_plugin_{compute_fingerprint(str(path))[:12]}"
    components = _find_components(sys.modules.get(name))
    hashes = {p: h for cls in components.values() for p, h in cls.get_source_hashes().items()}
    if not components or any(not p.is_file() or hash_file(p) != h for p, h in hashes.items()):
        for module_name, module in list(sys.modules.items()):
            if Path(getattr(module, "__dict__", {}).get("__file__") or "") in hashes:
                del sys.modules[module_name]
        components = _find_components(_execute_file(path, name))
    for cls in components.values():
        register_class(cls)
    return components


def _find_components(module: ModuleType | None) -> dict[str, type[Component]]:
    return {
        name: item
        for name, item in (vars(module) if module else {}).items()
        if isinstance(item, type) and issubclass(item, Component) and item.get_source_hashes()
    }


def _execute_file(path: Path, module_name: str) -> ModuleType:
    """Without the bytecode cache, which misses an edit of equal length within one second."""
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))  # As for a script, its neighbors can be imported.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module_name]
        frames = traceback.extract_tb(error.__traceback__)
        line = next((f", line {f.lineno}" for f in frames if f.filename == str(path)), "")
        raise UsageError(f"Cannot import {path}{line}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(path.parent))
        sys.dont_write_bytecode = wrote_bytecode
    return module


def load_entry_point(entry_point: metadata.EntryPoint) -> None:
    loaded_classes[entry_point.group, entry_point.name] = entry_point.load()


def _load_package(name: str) -> None:
    try:
        entry_points = metadata.distribution(name).entry_points
    except metadata.PackageNotFoundError:
        raise UsageError(
            f"--plugin {name} is neither a .py file nor an installed package."
        ) from None
    for entry_point in entry_points:
        if entry_point.group in ENTRY_POINT_GROUPS:
            load_entry_point(entry_point)
