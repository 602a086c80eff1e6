"""Listing and extracting the members of one tar or zip file."""

import gzip
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from fscli.errors import UsageError
from fscli.runtime.progress import log

_UTF8_FLAG = 0x800
_ARCHIVE_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, FileExistsError, NotADirectoryError, IsADirectoryError),
)


@dataclass(frozen=True)
class ArchiveMember:
    path: PurePosixPath
    """Relative, without `..`."""
    size: int
    extract: Callable[[Path], object]
    """Writes the member to `path` under the given directory, whose subdirectories must exist."""


def check_encoding(name: str | None) -> str | None:
    """Raise `ValueError` unless `name` is None or a text encoding."""
    try:
        "a".encode(name or "utf-8")
    except LookupError:
        raise ValueError("expected a Python codec name, such as cp437, cp932 or gbk") from None
    return name


@contextmanager
def open_archive(archive: Path, zip_encoding: str | None) -> Iterator[Iterator[ArchiveMember]]:
    """The file members in archive order. A damaged or unsafe archive raises `UsageError`."""
    try:
        if archive.suffix.lower() in (".zip", ".npz"):
            with zipfile.ZipFile(archive, metadata_encoding=zip_encoding) as zip_file:
                yield _iterate_zip(zip_file, zip_encoding)
        else:
            with tarfile.open(archive) as tar_file:
                yield _iterate_tar(tar_file)
    except UnicodeDecodeError:
        raise UsageError(
            f"The member names of {archive} are not valid with zip_encoding="
            f"{zip_encoding or 'utf-8'}. Set the encoding of the system that wrote it."
        ) from None
    except _ARCHIVE_ERRORS as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise UsageError(
            f"Cannot extract {archive}: {reason}.\n"
            "Download it again, or extract it yourself and give the directory."
        ) from None


def _iterate_zip(zip_file: zipfile.ZipFile, encoding: str | None) -> Iterator[ArchiveMember]:
    def extract(info: zipfile.ZipInfo, path: PurePosixPath, directory: Path) -> None:
        _copy_to_new_file(zip_file.open(info), directory / path)

    escaped_names = []
    for info in zip_file.infolist():
        raw_name = info.orig_filename.partition("\0")[0]
        # macOS writes UTF-8 without the flag, so the default cannot be the format's cp437.
        is_decoded = encoding or info.flag_bits & _UTF8_FLAG
        name_bytes = raw_name.encode("utf-8" if is_decoded else "cp437")
        # The second byte of a GBK or Shift JIS character can be that of a backslash.
        name_bytes = name_bytes if b"/" in name_bytes else name_bytes.replace(b"\\", b"/")
        name = name_bytes.decode(errors="backslashreplace")
        if name.encode() != name_bytes:
            escaped_names.append(name)
        if not name.endswith("/"):
            path = _parse_member_name(name)
            yield ArchiveMember(path, info.file_size, partial(extract, info, path))
    if escaped_names:
        log.warning(
            f"Names in {zip_file.filename} are not UTF-8, so their bytes are escaped: "
            f"{escaped_names[0]}. For readable names, set zip_encoding (cp437, gbk, cp932...)."
        )


def _iterate_tar(tar_file: tarfile.TarFile) -> Iterator[ArchiveMember]:
    """Links become copies of their targets, so that nothing is ever written through one."""

    def copy_link_target(info: tarfile.TarInfo, path: PurePosixPath, directory: Path) -> None:
        _copy_to_new_file(tar_file.extractfile(info), directory / path)

    for info in tar_file:
        if info.isdir():
            continue
        path = _parse_member_name(info.name)
        if info.isfile():
            extract = partial(tar_file.extract, info, set_attrs=False, filter="data")
            yield ArchiveMember(path, info.size, extract)
        else:
            size = _get_link_target_size(tar_file, info)
            yield ArchiveMember(path, size, partial(copy_link_target, info, path))
    # tarfile takes a file that is truncated at or inside a header for a complete one.
    tar_file.fileobj.seek(tar_file.offset)
    if tar_file.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.TarError("it is truncated or damaged")


def _get_link_target_size(tar_file: tarfile.TarFile, info: tarfile.TarInfo) -> int:
    try:
        return tar_file.extractfile(info).raw.size  # type: ignore[union-attr]
    except (KeyError, AttributeError):
        raise tarfile.TarError(f"'{info.name}' is no file, nor a link to one inside it") from None


def _parse_member_name(name: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if PureWindowsPath(name).drive or path.is_absolute() or ".." in path.parts:
        raise tarfile.TarError(f"'{name}' would be written outside the extraction directory")
    return path


def _copy_to_new_file(content: IO[bytes] | None, path: Path) -> None:
    assert content is not None
    with content, path.open("xb") as file:
        shutil.copyfileobj(content, file)
