"""Listing the files and images in directories."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from fscli.errors import UsageError, format_truncated_list
from fscli.runtime.progress import log

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif"),
    *(".heic", ".heif", ".hif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_SYSTEM_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def is_image(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    """Whether a file or directory name is hidden, or one that an operating system adds."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def normalize_name(name: str) -> str:
    """NFC text for a name: macOS decomposes accents, and Linux allows any bytes."""
    if name.isascii():
        return name
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", text)


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """The subdirectories and the regular files directly in `directory`, sorted."""
    entries = _scan_directory(directory)
    return [Path(e) for e in entries if e.is_dir()], [Path(e) for e in entries if e.is_file()]


def walk_files(directory: str | Path, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file under `directory`, as `str`: a `Path` for each of a million takes seconds."""
    real_path = os.path.realpath(directory)
    # A symbolic link to an ancestor, or to a directory that contains one, is a cycle.
    if any(Path(ancestor).is_relative_to(real_path) for ancestor in ancestors):
        return
    for entry in _scan_directory(directory):
        if entry.is_dir():
            yield from walk_files(entry.path, (*ancestors, real_path))
        else:
            yield entry.path


def find_first_image(directory: Path) -> str | None:
    return next(filter(is_image, walk_files(directory)), None)


def list_image_files(directory: Path) -> list[Path]:
    """The images at any depth under `directory`, sorted."""
    return [Path(path) for path in list_images_by_directory([directory])[0]]


def list_images_by_directory(
    directories: Sequence[Path], ancestors: tuple[str, ...] = ()
) -> list[list[str]]:
    """The images under each directory, with one warning for all their other files."""
    file_lists = [list(walk_files(directory, ancestors)) for directory in directories]
    other_files = [path for paths in file_lists for path in paths if not is_image(path)]
    warn_ignored("files without an image extension", other_files)
    return [list(filter(is_image, paths)) for paths in file_lists]


def warn_ignored(description: str, items: Sequence[object]) -> None:
    if items:
        log.warning(f"Ignoring {description} ({len(items):,}): {format_truncated_list(items)}")


def _scan_directory(directory: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible = [entry for entry in entries if not is_hidden(entry.name)]
    except OSError as error:
        raise UsageError(f"Cannot list the directory {directory}: {error.strerror}.") from None
    return sorted(visible, key=lambda entry: entry.name)
