"""Archives give the images that they hold, and write nothing outside the workspace."""

import io
import os
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from fscli.errors import UsageError
from fscli.store.dry_run import DryRunWorkspace, NotCachedError
from tests import layouts
from tests.layouts import CLASS_SPLITS, make_pixels, read_class_splits, read_rows


def write_zip(path, name, content=b"x"):
    with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return path.with_suffix(".zip")


def write_tar(path, name, link=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
    with tarfile.open(path.with_suffix(".tar"), "w") as archive:
        archive.addfile(member, io.BytesIO())
    return path.with_suffix(".tar")


def test_archives_write_nothing_outside_their_directory(tmp_path, prepare, monkeypatch):
    monkeypatch.setattr("fscli.sources.archives.ALWAYS_ALLOWED_BYTES", 0)
    for source, cause in [
        (write_zip(tmp_path / "a", "../../../escaped"), "outside the extraction"),
        (write_tar(tmp_path / "b", str(tmp_path / "escaped")), "outside the extraction"),
        (write_tar(tmp_path / "c", "link", link=str(tmp_path)), "nor a link to one inside"),
        (write_zip(tmp_path / "d", "a/b.png", bytes(10**6)), "200 times its size"),
    ]:
        with pytest.raises(UsageError, match=cause):
            prepare(source)
    assert not (tmp_path / "escaped").exists()
    assert not any(path.is_dir() for path in (tmp_path / "runs" / "sources").iterdir())


@pytest.mark.parametrize(("kind", "length"), [("zip", 5000), ("gztar", 5000), ("tar", 8192)])
def test_an_archive_that_is_truncated_is_refused(tmp_path, prepare, kind, length):
    source = layouts.write_archive(layouts.write_class_directories(tmp_path / "set"), kind)
    os.truncate(source, length)
    with pytest.raises(UsageError, match="Cannot extract"):
        prepare(source)


@pytest.mark.parametrize("has_top_directory", [False, True])
def test_archives_named_after_splits_keep_those_splits(tmp_path, prepare, has_top_directory):
    root = layouts.write_split_directories(tmp_path / "set")
    expected = prepare(root).manifest["files"]
    for directory in list(root.iterdir()):
        arguments = (root, directory.name) if has_top_directory else (directory,)
        shutil.make_archive(root / directory.name.removeprefix("meta-"), "zip", *arguments)
        shutil.rmtree(directory)
    assert prepare(root).manifest["files"] == expected
    for name in ("train", "val"):
        shutil.unpack_archive(root / f"{name}.zip", root if has_top_directory else root / name)
    with pytest.raises(UsageError, match=r"test\.zip is not extracted"):
        prepare(root)


def test_tables_find_their_images_in_an_archive_beside_them(tmp_path, prepare):
    root = layouts.write_ravi_tables(tmp_path / "set")
    expected = prepare(root)
    layouts.write_archive(root / "images", "zip")
    shutil.rmtree(root / "images")
    assert prepare(root).path == expected.path
    assert prepare(root / "test.csv").summary["classes"] == {"novel": 2}


def test_a_changed_copy_in_the_workspace_is_extracted_again(tmp_path, prepare, workdir, caplog):
    archive = layouts.write_archive(layouts.write_class_directories(tmp_path / "set"), "zip")
    expected = prepare(archive)
    next(workdir.rglob("ant0.png")).unlink()
    assert prepare(archive).path == expected.path
    layouts.save_png(next(workdir.rglob("ant0.png")), make_pixels("other", 0))
    assert prepare(archive).path == expected.path
    with caplog.at_level("INFO", "fscli"):
        caplog.clear()
        prepare(archive)
    assert "images at" in caplog.text and "Extracting" not in caplog.text


def test_an_incomplete_copy_beside_its_archive_is_refused(tmp_path, prepare):
    root = layouts.write_class_directories(tmp_path / "downloads" / "set")
    layouts.write_archive(root, "gztar")
    assert prepare(root.parent).summary["images"] == 15
    shutil.rmtree(root / "dog")
    with pytest.raises(UsageError, match=r"3 of the 15 images in .*set\.tar\.gz are missing"):
        prepare(root.parent)


@pytest.mark.parametrize(
    ("name", "encoding", "default_name"),
    [("Möwe", "cp437", r"M\x94we"), ("表示", "cp932", r"\x95\\x8e\xa6"), ("Möwe", "utf-8", "Möwe")],
)
def test_zip_names_without_the_utf8_flag(tmp_path, prepare, name, encoding, default_name):
    # zipfile writes only ASCII and UTF-8, so a placeholder of the same length is replaced.
    placeholder = "X" * len(name.encode(encoding))
    root = layouts.write_class_directories(tmp_path / "set", [placeholder, "ant"], 1)
    archive = layouts.write_archive(root, "zip")
    content = archive.read_bytes()
    archive.write_bytes(content.replace(f"{placeholder}/".encode(), f"{name}/".encode(encoding)))
    assert read_class_splits(prepare(archive)).keys() == {default_name, "ant"}
    assert read_class_splits(prepare(archive, zip_encoding=encoding)).keys() == {name, "ant"}
    with pytest.raises(UsageError, match="not valid with zip_encoding=ascii"):
        prepare(archive, zip_encoding="ascii")
    with pytest.raises(UsageError, match="codec name"):
        prepare(archive, zip_encoding="ansi-ish")


def test_the_last_version_of_a_tar_member_counts_and_links_are_copies(tmp_path, prepare):
    root = layouts.write_class_directories(tmp_path / "set")
    (root / "bee" / "link.png").symlink_to("../cat/cat0.png")
    archive = layouts.write_archive(root, "tar")
    with tarfile.open(archive, "a") as tar_file:
        tar_file.add(
            layouts.save_png(root / "ant/ant0.png", make_pixels("new", 0)), "set/ant/ant0.png"
        )
    rows = read_rows(prepare(archive))
    assert len(rows) == 3 * len(CLASS_SPLITS) + 1
    assert np.array_equal(rows["ant/ant0.png"][2], make_pixels("new", 0))
    assert np.array_equal(rows["bee/link.png"][2], make_pixels("cat", 0))


def test_a_dry_run_extracts_and_records_nothing(tmp_path, prepare, workdir):
    archive = layouts.write_archive(layouts.write_class_directories(tmp_path / "set"), "zip")
    with pytest.raises(NotCachedError, match="not extracted"):
        prepare(archive, workdir=DryRunWorkspace(workdir))
    assert not workdir.exists()
    data = prepare(archive)
    for record in workdir.glob("sources/*.json"):
        record.unlink()
    assert prepare(archive, workdir=DryRunWorkspace(workdir)).path == data.path
    assert not list(workdir.glob("sources/*.json"))
