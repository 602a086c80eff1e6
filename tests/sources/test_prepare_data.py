"""The prepare-data stage: its payload, identity, errors, workers and resumption."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fscli
from fscli.errors import FscliError, UsageError
from fscli.images import pack
from fscli.images.near_duplicates import compute_hashes, match_hashes
from fscli.images.originals import Originals, get_recipe_settings
from fscli.images.store import ImageStore
from fscli.images.workers import WorkerPool
from fscli.sources.payload import read_notes
from fscli.store.artifacts import Artifact
from fscli.store.workspace import Workspace
from tests import layouts
from tests.conftest import ROOT
from tests.layouts import CLASS_SPLITS, make_pixels, read_class_splits, read_rows


@pytest.fixture
def source(tmp_path):
    return layouts.write_class_directories(tmp_path / "Animals")


def test_rows_are_ordered_by_split_class_and_id(tmp_path, prepare, source):
    splits = {"émeu": "base", "bee": "base", "dog": "val", "ant": "novel"}
    data = prepare(source, split=layouts.write_class_lists(tmp_path / "lists", splits))
    expected = layouts.list_images(["bee", "émeu", "dog", "ant"])
    assert list(read_rows(data)) == [f"{label}/{name}" for label, name, _ in expected]
    assert np.array_equal(np.load(data.file("images.npy")), [pixels for *_, pixels in expected])
    assert read_class_splits(data) == splits
    assert (data.label, data.summary["size"], data.summary["split"]) == ("animals", 16, "lists")
    assert read_notes(data)["unused_classes"] == ["cat"]


def test_other_shapes_are_resized_whole_with_antialiasing(prepare, source):
    pixels = np.zeros((168, 672, 3), np.uint8)
    pixels[:, :336:2] = 200
    layouts.save_png(source / "dog" / "wide.png", pixels)
    small = read_rows(prepare(source))["dog/wide.png"][2]
    assert small.shape == (84, 84, 3)
    assert np.all(small[:, 2:40] == 100) and np.all(small[:, 44:] == 0)


@pytest.mark.parametrize(
    ("count", "sizes"), [(4, [4]), (10, [5, 5]), (12, [2, 5, 5]), (50, [32, 8, 10])]
)
def test_a_seeded_split_leaves_five_ways(tmp_path, prepare, count, sizes):
    data = prepare(
        layouts.write_class_directories(tmp_path / "set", map(str, range(count)), image_count=1)
    )
    assert list(data.summary["classes"].values()) == sizes


def test_identity_follows_content_and_not_location(tmp_path, prepare):
    source = layouts.write_class_directories(tmp_path / "set", "abcdefghij", image_count=1)
    first = prepare(source)
    moved = source.rename(tmp_path / "moved")
    assert prepare(moved, size=16).path == first.path
    assert Originals(first).available
    assert read_class_splits(prepare(moved, seed=1)) != read_class_splits(first)
    layouts.save_png(moved / "a" / "a0.png", make_pixels("other", 0))
    assert prepare(moved).path != first.path


def test_pooled_splits_keep_files_of_one_name(tmp_path, prepare):
    for number, part in enumerate(("train", "test")):
        layouts.save_png(tmp_path / "set" / part / "ant" / "1.png", make_pixels("ant", number))
    with pytest.raises(UsageError, match=r"(?s)'ant' \(base and novel\).*--split seeded"):
        prepare(tmp_path / "set")
    ids = list(read_rows(prepare(tmp_path / "set", split="seeded")))
    assert ids == ["ant/test/ant/1.png", "ant/train/ant/1.png"]


def test_unreadable_files_are_all_named_and_can_be_skipped(tmp_path, prepare, source):
    clean = np.load(prepare(source).file("images.npy"))
    (source / "ant" / "empty.jpg").touch()
    (source / "dog" / "cut.png").write_bytes((source / "dog" / "dog0.png").read_bytes()[:200])
    message = r"(?s)empty\.jpg: empty.*cut\.png: .*truncated.*--skip-unreadable"
    with pytest.raises(UsageError, match=message):
        prepare(source)
    assert len(Workspace(tmp_path / "runs").artifacts()) == 1
    data = prepare(source, skip_unreadable=True)
    assert list(read_notes(data)["skipped"]) == ["ant/empty.jpg", "dog/cut.png"]
    assert np.array_equal(np.load(data.file("images.npy")), clean)
    assert np.array_equal(Originals(data).open(14, 16), clean[14])
    with pytest.raises(UsageError, match=message):
        prepare(source)


def test_duplicates_are_kept_and_listed(tmp_path, prepare, source):
    Image.open(source / "ant" / "ant0.png").save(source / "dog" / "copy.bmp")
    data = prepare(source, split=layouts.write_class_lists(tmp_path / "lists"))
    assert read_notes(data)["duplicates"] == [["ant/ant0.png", "dog/copy.bmp"]]
    assert (data.summary["images"], data.summary["duplicates_across_splits"]) == (16, 1)
    store = ImageStore(data)
    assert np.flatnonzero(store.duplicate_groups == 0).tolist() == [0, 9]
    assert np.array_equal(store.perceptual_hashes, compute_hashes(store.pixels))


def test_a_format_1_artifact_has_hashes_too():
    (path,) = (ROOT / "tests/workspace-v1/data").iterdir()
    store = ImageStore(Artifact.open(path))
    assert match_hashes(store.perceptual_hashes, compute_hashes(store.pixels[:3]))[:3].all()
    assert store.duplicate_groups.shape == (len(store.pixels),)


def test_only_files_that_decode_differently_change_the_identity_of_release_0_3(prepare, source):
    assert prepare(source).manifest["id"][:10] == "3f52ab142f"
    Image.new("RGBA", (16, 16)).save(source / "ant" / "alpha.png")
    assert prepare(source).provenance.data.code == {"decoder": 2}


def test_the_recorded_settings_remake_the_artifact(tmp_path, prepare, source, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layouts.write_class_lists(tmp_path / "lists")
    data = prepare("Animals", split="lists", size=8)
    settings = get_recipe_settings(data)
    assert settings == {"source": str(source), "split": str(tmp_path / "lists"), "size": 8}
    assert prepare(**settings).path == data.path


def test_usage_errors_name_their_cause(tmp_path, prepare, source):
    (tmp_path / "empty").mkdir()
    twice = layouts.write_class_lists(tmp_path / "twice")
    (twice / "val.txt").write_text("ant\n")
    for path, settings, message in [
        (None, {}, "Give a source"),
        (tmp_path / "gone", {}, "does not exist"),
        (tmp_path / "empty", {}, "has no images"),
        (source / "ant", {}, "no class directories"),
        (source / "ant" / "ant0.png", {}, "not a source"),
        (source, {"split": "cifarfs"}, "Did you mean 'cifar-fs'"),
        (source, {"split": "cifar-fs"}, r"lacks \(99 of 100\)"),
        (source, {"split": "cub"}, "exactly 200 classes"),
        (source, {"split": twice}, r"'ant' \(base and val\)"),
        (source, {"crop": True}, "bounding_boxes.txt"),
        (source, {"size": 5000}, "1024"),
        (source, {"sise": 32}, "Did you mean 'size'"),
    ]:
        with pytest.raises(UsageError, match=message):
            prepare(path, **settings)
    assert not (tmp_path / "runs").exists()


def test_originals_survive_a_move_and_notice_a_change(tmp_path, prepare):
    archive = layouts.write_archive(layouts.write_cub(tmp_path / "cub"), "zip")
    name = prepare(archive, crop=True, rotations=True, size=32).path.name
    moved = (tmp_path / "runs").rename(tmp_path / "moved")
    originals = Originals(Artifact.open(moved / "data" / name))
    assert originals.available
    assert np.array_equal(originals.open(3, 224), np.rot90(make_pixels("ant", 0)[4:12, 2:10]))
    layouts.save_png(next(moved.rglob("ant0.png")), make_pixels("other", 0))
    with pytest.raises(UsageError, match="has changed"):
        originals.open(3, 224)
    shutil.rmtree(moved / "sources")
    assert not Originals(Artifact.open(moved / "data" / name)).available


def test_the_demo_comes_from_a_recipe_and_never_varies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fscli.sources.demo.IMAGES_PER_CLASS", 3)
    (tmp_path / "recipe.yaml").write_text("prepare_data:\n  source: demo\n")
    data = fscli.prepare_data(recipe="recipe.yaml", workdir="runs")
    assert data.summary["classes"] == {"base": 48, "val": 16, "novel": 16}
    assert fscli.prepare_data("demo", workdir="runs").path == data.path
    assert not Originals(data).available


# Unguarded, as users write scripts. It stops for good once four images are on disk.
SCRIPT = """
import sys, time, fscli
from fscli.images import pack

def write_then_stop(path, content, write=pack.write_atomically):
    write(path, content)
    if content.startswith(b"[4,"):
        print("torch" in sys.modules, flush=True)
        time.sleep(60)

pack.CHUNK_IMAGES, pack.MIN_CHUNKS_PER_WORKER, pack.SECONDS_BETWEEN_CHECKPOINTS = 2, 1, 0
pack.count_usable_cores, pack.write_atomically = lambda: 2, write_then_stop
fscli.prepare_data(sys.argv[1], workdir=sys.argv[2])
"""


def test_a_killed_run_leaves_no_workers_and_resumes(tmp_path, prepare, source, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", source, tmp_path / "runs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"False\n"
        job.send_signal(signal.SIGKILL)
        # The workers share these pipes, so `communicate` returns only when they have exited.
        assert b"Traceback" not in job.communicate(timeout=30)[1]
    with next((tmp_path / "runs").rglob("scratch/images.npy")).open("ab") as file:
        file.write(b"half a row")
    expected = fscli.prepare_data(source, workdir=tmp_path / "other")
    decoded, render = [], pack.render_rows
    monkeypatch.setattr(pack, "render_rows", lambda e, size: decoded.extend(e) or render(e, size))
    assert prepare(source).manifest["files"] == expected.manifest["files"]
    assert len(decoded) == 3 * len(CLASS_SPLITS) - 4


def test_the_death_of_a_worker_is_a_clear_error():
    with WorkerPool(2) as pool, pytest.raises(FscliError, match="was terminated"):
        list(pool.map(os._exit, [1]))


def test_a_workspace_inside_the_source_is_no_class(source):
    layouts.save_png(source / "runs" / "figures" / "curve.png", make_pixels("curve", 0))
    data = fscli.prepare_data(source, workdir=source / "runs")
    assert read_class_splits(data).keys() == CLASS_SPLITS.keys()
