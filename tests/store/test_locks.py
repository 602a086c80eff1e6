"""Locks and flushes on file systems other than a local Linux one."""

import errno
import fcntl
import os

import pytest
from filelock import Timeout

from fscli.store import locks
from fscli.store.atomic_writes import write_atomically


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.6)


def test_without_flock_a_live_job_keeps_its_lock_and_a_killed_one_does_not(tmp_path, without_flock):
    with locks.make_lock(tmp_path, "key") as held:
        with pytest.raises(Timeout):
            locks.make_lock(tmp_path, "key").acquire(timeout=1)
        marker = (tmp_path / "key.lease").read_bytes()
    assert not held.is_locked
    # What a kill leaves. Its process ID is alive, as it may be on another node.
    (tmp_path / "key.lease").write_bytes(marker)
    with locks.make_lock(tmp_path, "key").acquire(timeout=20) as taken_over:
        assert taken_over.is_locked


def test_only_writable_descriptors_are_flushed(tmp_path, monkeypatch):
    """Windows refuses the others."""
    modes = []
    monkeypatch.setattr(os, "fsync", lambda fd: modes.append(fcntl.fcntl(fd, fcntl.F_GETFL)))
    write_atomically(tmp_path / "file", b"content")
    assert [mode & os.O_ACCMODE for mode in modes] == [os.O_RDWR]
