import os
import stat
from pathlib import Path

import pytest

from fscli.errors import UsageError
from fscli.store.output_files import prepare_output_file, write_output_file


def write(path, content=b"new"):
    write_output_file(prepare_output_file(path), content)


@pytest.mark.parametrize("target_exists", [True, False])
def test_a_symbolic_link_is_written_through(tmp_path, target_exists):
    link, target = tmp_path / "link.md", tmp_path / "paper" / "table.md"
    link.symlink_to(target)
    if target_exists:
        write(target, b"old")
    write(link)
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_hard_links_stay_linked(tmp_path):
    write(tmp_path / "a", b"old")
    (tmp_path / "b").hardlink_to(tmp_path / "a")
    write(tmp_path / "a")
    assert (tmp_path / "b").read_bytes() == b"new"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_the_mode_is_kept(tmp_path, mode):
    file = tmp_path / "table.md"
    file.write_text("old")
    file.chmod(mode)
    write(file)
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", mode)


def test_a_new_file_follows_the_umask(tmp_path):
    write(tmp_path / "ours")
    (tmp_path / "plain").touch()
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_special_file_is_written_and_not_replaced(tmp_path):
    os.mkfifo(fifo := tmp_path / "pipe")
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(fifo)
        assert reader.read() == b"new"
    assert fifo.is_fifo()


def test_a_failed_write_keeps_the_old_content(tmp_path, monkeypatch):
    def write_half(path, content):
        path.write_text("ne")
        raise OSError(28, "No space left on device")

    write(file := tmp_path / "table.md", b"old")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(OSError, match="No space"):
        write(file)
    assert list(tmp_path.iterdir()) == [file] and file.read_bytes() == b"old"


def test_unusable_paths_are_refused(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for name, message in [(".", "is a directory"), ("file/a", "Cannot create"), ("loop", "loop")]:
        with pytest.raises(UsageError, match=f"{message}.*Give --output"):
            prepare_output_file(tmp_path / name)
