"""Copying or linking images into one subdirectory per class. Nothing is moved or overwritten."""

import filecmp
import itertools
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from fscli.inference.predictions import Answer
from fscli.store.artifacts import compute_fingerprint

UNSAFE_CHARACTERS = re.compile(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|]')
MAX_NAME_BYTES = 200


def sort_into_classes(answers: Iterable[Answer], output_directory: Path, symlink: bool) -> None:
    for answer in answers:
        directory = output_directory / get_directory_name(answer.label)
        directory.mkdir(exist_ok=True)
        _add_file(Path(answer.path), directory, symlink)


def get_directory_name(label: str) -> str:
    """One path component: a label from a table can be any text, such as `../x`."""
    name = UNSAFE_CHARACTERS.sub(lambda match: f"%{ord(match[0]):02X}", label)
    return name if len(name.encode()) <= MAX_NAME_BYTES else _add_suffix(name, label)


def _add_suffix(name: str, *key: object) -> str:
    stem = name.encode(errors="surrogateescape")[:MAX_NAME_BYTES].decode(errors="ignore")
    return f"{stem}-{compute_fingerprint(*key)[:8]}"


def _add_file(source: Path, directory: Path, symlink: bool) -> None:
    """Under another name if a different file has its own. A second run adds nothing."""
    resolved = source.resolve()
    renamed = (
        _add_suffix(source.stem, str(resolved), n) + source.suffix for n in itertools.count()
    )
    for name in itertools.chain([source.name], renamed):
        target = directory / name
        try:
            return target.symlink_to(resolved) if symlink else _copy_exclusively(source, target)
        except FileExistsError:
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                return None
    return None


def _copy_exclusively(source: Path, target: Path) -> None:
    target.touch(exist_ok=False)
    try:
        shutil.copy2(source, target)
    except BaseException:
        target.unlink()
        raise
