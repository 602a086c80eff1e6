"""Components by name: a built-in one's module, an entry point, or `FILE.py:Class`.

`register` takes what a call names, and may import a user's code. `load` takes what an artifact
stores, and imports only built-in components.
"""

import ast
import functools
import importlib
import os
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NoReturn

from fscli.config import plugins
from fscli.errors import UsageError, make_unknown_name_error

ComponentLike = str | os.PathLike[str] | type
"""A name from `fscli list`, `FILE.py:Class`, or a class."""


@functools.cache
def _list_builtin_files(package: str) -> dict[str, Path]:
    (directory,) = importlib.import_module(package).__path__
    paths = sorted(Path(directory).glob("[a-z]*.py"))
    return {path.stem.replace("_plus", "+").replace("_", "-"): path for path in paths}


@dataclass(frozen=True)
class Registry:
    """The modules of `package` whose names do not begin with an underscore, and plug-ins."""

    package: str
    noun: str

    def get_builtin_files(self) -> dict[str, Path]:
        return _list_builtin_files(self.package)

    def names(self) -> list[str]:
        """Of the built-in components and the installed ones."""
        return list(self.get_builtin_files() | self._get_entry_points())

    def get_summary(self, name: str) -> str:
        """The first line of a built-in component's docstring, read without importing torch."""
        if name not in self.get_builtin_files():
            return f"From the package {self._get_package_name(name)}."
        source = self.get_builtin_files()[name].read_text(encoding="utf-8")
        return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]

    def register(self, reference: ComponentLike) -> str:
        """Import the component that a call names, and return the name that artifacts store."""
        if isinstance(reference, type):
            return self._register_class(reference)
        name = os.fspath(reference).strip()
        file, class_name = plugins.split_reference(name)
        if file.endswith(".py"):
            return self._register_class(self._select_class(file, class_name))
        if name not in self.get_builtin_files():
            if name not in self._get_entry_points():
                raise make_unknown_name_error(self.noun, name, self.names())
            plugins.load_entry_point(self._get_entry_points()[name])
            self._check_base(self.load(name))
        return name

    def can_load(self, name: str) -> bool:
        return name in self.get_builtin_files() or self._find_plugin(name) is not None

    def load(self, name: str) -> Any:
        """The class of a built-in component, or of a plug-in that a call has named."""
        files = self.get_builtin_files()
        if name not in files:
            return self._find_plugin(name) or self._refuse_import(name)
        module = importlib.import_module(f"{self.package}.{files[name].stem}")
        (found,) = (
            item
            for item in vars(module).values()
            if isinstance(item, type)
            and item.__module__ == module.__name__
            and issubclass(item, self.get_base_class())
        )
        return found

    def get_base_class(self) -> type:
        return getattr(importlib.import_module(f"{self.package}._interface"), self.noun.title())

    def _get_entry_points(self) -> dict[str, metadata.EntryPoint]:
        return {entry.name: entry for entry in metadata.entry_points(group=self.package)}

    def _get_package_name(self, name: str) -> str | None:
        entry_point = self._get_entry_points().get(name)
        return entry_point.dist.name if entry_point and entry_point.dist else None

    def _find_plugin(self, name: str) -> type | None:
        return plugins.loaded_classes.get(("" if ":" in name else self.package, name))

    def _refuse_import(self, name: str) -> NoReturn:
        if ":" in name:
            file = name.rpartition(":")[0]
            cure = f"the file {file}. If you trust that file, add --plugin PATH/TO/{file}"
        elif package := self._get_package_name(name):
            cure = f"the package {package}. Add --plugin {package}"
        else:
            cure = f"a package with the entry point {self.package}:{name}. Install it, and add "
            cure += "--plugin PACKAGE"
        raise UsageError(
            f"An artifact was made with the {self.noun} {name}, and needs {cure} (`plugins=` in "
            "Python). An artifact never imports code by itself."
        )

    def _select_class(self, file: str, class_name: str) -> type:
        found = plugins.import_file(file)
        if class_name in found:
            return found[class_name]
        names = [name for name, cls in found.items() if issubclass(cls, self.get_base_class())]
        if not class_name and len(names) == 1:
            return found[names[0]]
        raise UsageError(
            f"Expected {file}:CLASS with a subclass of fscli.{self.noun.title()}, but got the "
            f"class '{class_name}'. The file defines: {', '.join(names) or 'none'}."
        )

    def _register_class(self, cls: type) -> str:
        self._check_base(cls)
        package, _, module = cls.__module__.rpartition(".")
        builtin = {path.stem: name for name, path in self.get_builtin_files().items()}
        if package == self.package and module in builtin:
            return builtin[module]
        return plugins.register_class(cls)

    def _check_base(self, cls: type) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self.get_base_class())):
            name = getattr(cls, "__name__", cls)
            raise UsageError(f"The {self.noun} {name} must subclass fscli.{self.noun.title()}.")
