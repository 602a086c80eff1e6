"""What methods, backbones, augmenters and classifiers share: settings, and a code version."""

import os
import sys
import uuid
from pathlib import Path
from typing import Any

from fscli.errors import UsageError
from fscli.settings import Options, Values
from fscli.store.artifacts import compute_fingerprint, hash_file

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


class Component:
    Settings: type[Options] = Options
    """Its own settings, for `--set` and recipes."""
    revision = 1
    """Of a built-in component. Raising it invalidates the artifacts that the component made."""
    source_files: tuple[str | os.PathLike[str], ...] = ()
    """Other files that a plug-in's results depend on, relative to its own file."""
    check_settings: Values = {}
    """Its own settings for `check-component`, where the defaults are too slow for a tiny task."""
    capturable = False
    """Whether a plug-in's training step has no Python state, so a CUDA graph can replay it."""

    _source_hashes: dict[Path, str]

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Hash a plug-in's files when it is defined: a later edit is not the code that runs."""
        super().__init_subclass__(**keywords)
        file = get_source_file(cls)
        if file is None:  # As in a notebook, where any cell can change what the class computes.
            cls._source_hashes = {Path(cls.__name__): uuid.uuid4().hex}
        elif not file.is_relative_to(PACKAGE_DIRECTORY):
            paths = [file, *(file.parent / name for name in vars(cls).get("source_files", ()))]
            if missing := [str(path) for path in paths if not path.is_file()]:
                raise UsageError(f"source_files of {cls.__name__} names no file: {missing[0]}")
            cls._source_hashes = {path.resolve(): hash_file(path) for path in paths}

    @classmethod
    def get_source_hashes(cls) -> dict[Path, str]:
        """Of the plug-in classes among this class and its bases. Empty for a built-in one."""
        return {
            path: digest
            for base in cls.__mro__
            for path, digest in vars(base).get("_source_hashes", {}).items()
        }

    @classmethod
    def get_code_version(cls) -> Values:
        """What an artifact's identity holds of this code. Empty for a built-in at revision 1."""
        revisions = {base.__name__: vars(base).get("revision", 1) for base in cls.__mro__}
        version: Values = {name: number for name, number in revisions.items() if number != 1}
        if hashes := cls.get_source_hashes():
            version["source"] = compute_fingerprint(list(hashes.values()))
        return version


def get_source_file(cls: type) -> Path | None:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return Path(file).resolve() if file and Path(file).is_file() else None
