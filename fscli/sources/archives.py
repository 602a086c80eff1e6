"""Extracting archives into the workspace, once and atomically, and verifying extracted copies."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from fscli.errors import UsageError, format_truncated_list
from fscli.runtime.progress import log
from fscli.sources.archive_formats import open_archive
from fscli.sources.directory_scan import is_hidden, is_image, walk_files, warn_ignored
from fscli.sources.listing import parse_split_suffix
from fscli.store.artifacts import compute_fingerprint, hash_file
from fscli.store.atomic_writes import write_atomically
from fscli.store.dry_run import NotCachedError

ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar|tar\.gz|tar\.bz2|tar\.xz)$", re.IGNORECASE)
MAX_EXPANSION = 200
"""Times the archive's size. Images hardly compress, so more than this is a decompression bomb."""
ALWAYS_ALLOWED_BYTES = 2**28

_OMNIGLOT_ARCHIVES = ("images_background.zip", "images_evaluation.zip")


def find_archives(files: Sequence[Path]) -> list[Path]:
    archives = [file for file in files if ARCHIVE_SUFFIX.search(file.name) and file.is_file()]
    if len(archives) == 1 and archives[0].name in _OMNIGLOT_ARCHIVES:
        # Omniglot's split cuts across its two archives, so either one stands for both.
        return [path for path in map(archives[0].with_name, _OMNIGLOT_ARCHIVES) if path.is_file()]
    return archives


def get_archive_stem(archive: Path) -> str:
    return ARCHIVE_SUFFIX.sub("", archive.name)


class ArchiveExtractor:
    def __init__(self, cache_directory: Path, zip_encoding: str | None, dry_run: bool) -> None:
        self._cache_directory, self._zip_encoding = cache_directory, zip_encoding
        self._dry_run = dry_run
        self._extracted: dict[tuple[Path, ...], Path] = {}

    def extract(self, archives: Sequence[Path]) -> Path:
        """The directory with the members of all `archives`.

        Of several archives, one that is named after a split gets that split's subdirectory.
        """
        key = tuple(archives)
        if key not in self._extracted:
            splits = {a: parse_split_suffix(get_archive_stem(a)) for a in archives}
            subdirectories = {a: split if split and key[1:] else "" for a, split in splits.items()}
            self._extracted[key] = self._get_or_extract(subdirectories)
        return self._extracted[key]

    def check_extracted_copy(self, archive: Path) -> None:
        """Refuse an incomplete copy beside `archive`, as an interrupted `unzip` leaves it."""
        try:
            with open_archive(archive, self._zip_encoding) as members:
                sizes = {m.path: m.size for m in members if is_image(m.path.name)}
        except UsageError:
            warn_ignored("unreadable archives beside the image directories", [archive])
            return
        sizes = {path: size for path, size in sizes.items() if not any(map(is_hidden, path.parts))}
        for root in (archive.with_name(get_archive_stem(archive)), archive.parent):
            actual_sizes = {path: _get_file_size(f"{root}/{path}") for path in sizes}
            if any(size is not None for size in actual_sizes.values()):
                if differing := [path for path in sizes if actual_sizes[path] != sizes[path]]:
                    raise UsageError(
                        f"{len(differing):,} of the {len(sizes):,} images in {archive} are missing "
                        f"from {root} or differ in size: {format_truncated_list(differing, 3)}.\n"
                        "Extract it again or give the archive as SOURCE. If you changed the "
                        "images on purpose, move the archive to another directory."
                    )
                return
        warn_ignored("archives beside the image directories", [archive] if sizes else [])

    def _get_or_extract(self, subdirectories: dict[Path, str]) -> Path:
        prefix = self._zip_encoding or ""
        digests = sorted(prefix + name + hash_file(a) for a, name in subdirectories.items())
        directory = self._cache_directory / compute_fingerprint(digests)[:16]
        if _is_intact(directory):
            return directory
        if self._dry_run:
            raise NotCachedError("the archive is not extracted yet")
        self._cache_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory.with_suffix(".lock")):
            if _is_intact(directory):
                return directory
            partial = directory.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                owners: dict[Path, Path] = {}
                for archive, name in subdirectories.items():
                    self._extract_archive(archive, partial / name, owners)
                shutil.rmtree(directory, ignore_errors=True)
                partial.rename(directory)
                write_atomically(directory.with_suffix(".stat"), _fingerprint_files(directory))
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        return directory

    def _extract_archive(self, archive: Path, directory: Path, owners: dict[Path, Path]) -> None:
        """`owners` maps each image that has been extracted to its archive."""
        log.info(f"Extracting {archive.name}")
        remaining_bytes = max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.stat().st_size)
        with open_archive(archive, self._zip_encoding) as members:
            for member in members:
                remaining_bytes -= member.size
                if remaining_bytes < 0:
                    raise UsageError(
                        f"{archive} expands past the limit of {MAX_EXPANSION} times its size. "
                        "If you trust it, extract it yourself and give the directory."
                    )
                target = directory / member.path
                if is_image(target) and owners.setdefault(target, archive) != archive:
                    raise UsageError(
                        f"{owners[target]} and {archive} both contain '{member.path}'. "
                        "Give one of them as SOURCE."
                    )
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)  # After `tar -u`, the last version counts.
                member.extract(directory)


def _is_intact(directory: Path) -> bool:
    """Whether no file was added, deleted or modified since the extraction."""
    record = directory.with_suffix(".stat")
    exists = directory.is_dir() and record.is_file()
    return exists and record.read_bytes() == _fingerprint_files(directory)


def _fingerprint_files(directory: Path) -> bytes:
    start = len(os.fspath(directory))
    stats = ((path[start:], os.lstat(path)) for path in walk_files(directory))
    return compute_fingerprint([(name, s.st_size, s.st_mtime_ns) for name, s in stats]).encode()


def _get_file_size(path: str) -> int | None:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (a Path for each image is slow)
    except OSError:
        return None
