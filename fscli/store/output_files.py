"""Writing a file at a path that the user chose, which may be a link, a device or private."""

import os
import stat
from pathlib import Path

from fscli.errors import UsageError
from fscli.store.artifacts import PathLike
from fscli.store.atomic_writes import replace_atomically


def prepare_output_directory(path: PathLike, option: str) -> Path:
    """Create the directory, or refuse it before any long work. `option` names it in errors."""
    directory = Path(path).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot create the directory {directory}: {error.strerror}. "
            f"Give {option} another path."
        ) from None
    if not os.access(directory, os.W_OK):
        raise UsageError(f"The directory {directory} is not writable. Give {option} another path.")
    return directory


def prepare_output_file(path: PathLike, option: str = "--output") -> Path:
    """Create the file's directory, or refuse the path before any long work."""
    file = Path(path).expanduser()
    target = Path(os.path.realpath(file))
    if file.is_dir():
        raise UsageError(f"{file} is a directory. Give {option} the name of a file.")
    if not file.exists():
        if target.is_symlink():
            raise UsageError(f"{file} is a loop of symbolic links. Give {option} another path.")
        prepare_output_directory(target.parent, option)
    elif not os.access(file, os.W_OK):
        raise UsageError(f"{file} is not writable. Give {option} another path.")
    return file


def write_output_file(path: Path, content: bytes) -> None:
    """As a shell's `>` does, and atomically wherever that keeps the links, the owner and mode."""
    target = Path(os.path.realpath(path))
    status = path.stat() if path.exists() else None
    if status and not _is_replaceable(target, status):
        path.write_bytes(content)
        return
    with replace_atomically(target) as temporary:
        temporary.touch(0o600 if status else 0o666)
        if status:
            os.chown(temporary, -1, status.st_gid)
            temporary.chmod(stat.S_IMODE(status.st_mode))
        temporary.write_bytes(content)


def _is_replaceable(target: Path, status: os.stat_result) -> bool:
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_nlink == 1
        and status.st_uid == os.geteuid()
        and status.st_gid in (os.getegid(), *os.getgroups())
        and os.access(target.parent, os.W_OK)
    )
