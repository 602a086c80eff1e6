"""Locks between jobs, which a killed job does not keep."""

import errno
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 60
UNSUPPORTED_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def make_lock(directory: Path, key: str) -> BaseFileLock:
    """The kernel's lock or, where there is no `flock` as on Lustre, a lease with a heartbeat.

    filelock's own fallback is a marker file, which outlives a job that is killed on another node.
    """
    directory.mkdir(parents=True, exist_ok=True)
    if supports_flock(directory):
        return FileLock(directory / key, fallback_to_soft=False)
    return SoftFileLease(directory / f"{key}.lease", lease_duration=LEASE_SECONDS)


def supports_flock(directory: Path) -> bool:
    try:
        with FileLock(directory / "probe", fallback_to_soft=False).acquire(blocking=False):
            return True
    except Timeout:
        return True
    except OSError as error:
        if error.errno not in UNSUPPORTED_ERRORS:
            raise
        return False
