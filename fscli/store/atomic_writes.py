"""Writing files so that a kill or a full disk never leaves half of one."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fscli.runtime.progress import log

CHECKSUM_BYTES = 4


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR)  # Windows refuses to flush a read-only descriptor.
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Give a temporary path to write, which replaces `path` only once complete."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content)


def write_with_checksum(path: Path, content: bytes) -> None:
    """Keep unfinished work with a checksum, since no manifest vouches for it yet."""
    write_atomically(path, content + compute_checksum(content))


def read_with_checksum(path: Path) -> bytes | None:
    """None if the work must be done again, as after a copy of the workspace was interrupted."""
    if not path.exists():
        return None
    stored = path.read_bytes()
    content = stored[:-CHECKSUM_BYTES]
    if stored[-CHECKSUM_BYTES:] != compute_checksum(content):
        log.warning(f"{path} is damaged, so its work is done again.")
        return None
    return content


def compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)
