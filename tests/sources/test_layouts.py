"""Each layout is recognized, and gives the right images, classes and splits."""

import io
import os
import shutil
import tomllib
from collections import Counter
from importlib import resources

import numpy as np
import pytest
from PIL import Image

from fscli.errors import UsageError
from fscli.sources.class_directories import list_class_images
from fscli.sources.directory_scan import list_image_files
from fscli.sources.splits import (
    apply_shipped_split,
    is_benchmark,
    load_listed_split,
    recognize_benchmark,
)
from tests import layouts
from tests.layouts import CLASS_SPLITS, make_pixels, read_class_splits, read_rows

CIFAR = sorted(load_listed_split("cifar-fs"))
PUBLISHED_NAMES = tomllib.loads((resources.files("fscli.sources") / "class_names.toml").read_text())
DOG = "n02089867-Walker_hound"
CUB, DOGS = (PUBLISHED_NAMES[name].split() for name in ("cub", "stanford-dogs"))


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
@pytest.mark.parametrize(
    "layout", ["split_directories", "label_table", "ravi_tables", "closer_look", "cub"]
)
def test_layouts_give_the_same_files_as_class_directories(tmp_path, prepare, layout, packing):
    lists = layouts.write_class_lists(tmp_path / "lists")
    expected = prepare(layouts.write_class_directories(tmp_path / "plain"), split=lists)
    source = getattr(layouts, f"write_{layout}")(tmp_path / "set")
    source = layouts.write_archive(tmp_path / "set", packing) if packing else source
    data = prepare(source, split=lists if layout == "cub" else None)
    assert data.summary["layout"] != "class folders"
    assert data.manifest["files"] == expected.manifest["files"]


@pytest.mark.parametrize("layout", [layouts.write_ren_pickles, layouts.write_rfs_pickles])
def test_mini_imagenet_pickles(tmp_path, prepare, layout):
    rows = list(read_rows(prepare(layout(tmp_path / "mini"))).values())
    assert [row[:2] for row in rows] == [(CLASS_SPLITS[c], c) for c, *_ in layouts.list_images()]
    assert np.array_equal([row[2] for row in rows], [row[2] for row in layouts.list_images()])


def test_cifar_python_files_merge_train_and_test(tmp_path, prepare):
    source = layouts.write_archive(layouts.write_cifar100(tmp_path / "cifar", CIFAR), "gztar")
    data = prepare(source)
    assert (data.label, data.summary["size"], data.summary["benchmark"]) == ("cifar-fs", 32, None)
    assert data.summary["classes"] == {"base": 64, "val": 16, "novel": 20}
    babies = [pixels for _, label, pixels in read_rows(data).values() if label == "baby"]
    assert np.array_equal(babies, [make_pixels("baby", n, 32) for n in (0, 1)])
    assert read_class_splits(data)["beaver"] == "val"
    assert read_class_splits(prepare(source, split="fc100"))["beaver"] == "novel"


def test_fc100_pickles_get_their_class_names(tmp_path, prepare):
    for split, stem in layouts.SPLIT_DIRECTORY_NAMES.items():
        labels = [n for n, name in enumerate(CIFAR) if load_listed_split("fc100")[name] == split]
        images = np.stack([make_pixels(CIFAR[label], 0) for label in labels])
        layouts.write_pickle(tmp_path / "fc" / f"{stem}.pickle", {"data": images, "labels": labels})
    data = prepare(tmp_path / "fc")
    assert data.summary["split"] == "fc100"
    assert all(np.array_equal(p, make_pixels(label, 0)) for _, label, p in read_rows(data).values())


def test_a_pickle_cannot_run_code(tmp_path, prepare):
    class MakesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    layouts.write_pickle(tmp_path / "set" / "train.pkl", {"data": MakesDirectory()})
    with pytest.raises(UsageError, match=r"asks to run \w+\.mkdir"):
        prepare(tmp_path / "set")
    assert not (tmp_path / "ran").exists()


def test_cub_trusts_its_index_and_crops(tmp_path, prepare, caplog):
    names = [f"{n:03d}.Bird" for n in range(1, 201)]
    root = layouts.write_cub(tmp_path / "CUB_200_2011" / "CUB_200_2011", names, image_count=1)
    layouts.save_png(root / "images" / names[0] / "copy_rgb.png", make_pixels("copy", 0))
    data = prepare(root.parent, crop=True, size=8)
    assert (data.label, data.summary["images"], data.summary["cropped"]) == ("cub", 200, True)
    assert [read_class_splits(data)[name] for name in names[:4]] == ["base", "val", "base", "novel"]
    assert np.array_equal(
        read_rows(data)["004.Bird/0040.png"][2], make_pixels(names[3], 0)[4:12, 2:10]
    )
    assert "copy_rgb.png" in caplog.text
    vtl = prepare(root, split="cub-vtl").summary
    assert (vtl["classes"], vtl["unused_classes"]) == ({"base": 100, "val": 20, "novel": 50}, 30)


def test_nabirds_splits_in_the_order_of_class_ids(tmp_path, prepare):
    names = [f"Eider {999 - n} (Adult, male)" for n in range(555)]
    data = prepare(layouts.write_cub(tmp_path / "nabirds", names, 1, first_id=456, hierarchy=True))
    assert data.summary["classes"] == {"base": 278, "val": 139, "novel": 138}
    assert read_class_splits(data)["0459.Eider 996 (Adult, male)"] == "novel"


def test_stanford_dogs_from_its_three_archives(tmp_path, prepare):
    root = tmp_path / "dogs"
    layouts.write_class_directories(
        root / "Images", [f"{n}-Shih-Tzu" for n in load_listed_split("stanford-dogs")], 1
    )
    (root / "Annotation" / "n02085620-Chihuahua").mkdir(parents=True)
    (root / "Annotation" / "n02085620-Chihuahua" / "n02085620_7").write_text("<annotation/>")
    for part in ("Images", "Annotation"):
        layouts.write_archive(root / part, "tar")
        shutil.rmtree(root / part)
    data = prepare(root)
    assert data.summary["layout"] == data.summary["split"] == "stanford-dogs"
    assert read_class_splits(data)["n02089867-Shih-Tzu"] == "novel"
    vtl = prepare(root, split="stanford-dogs-vtl")
    assert vtl.summary["classes"] == {"base": 70, "val": 20, "novel": 30}
    assert read_class_splits(vtl)["n02091134-Shih-Tzu"] == "val"


def test_mini_imagenet_directories_imply_their_split(tmp_path, prepare):
    data = prepare(
        layouts.write_class_directories(tmp_path / "mini", load_listed_split("mini-imagenet"), 1)
    )
    assert (data.label, read_class_splits(data)["n01930112"]) == ("mini-imagenet", "novel")


def test_omniglot_takes_both_zips_and_rotates_within_splits(tmp_path, prepare):
    root = layouts.write_omniglot_zips(tmp_path / "omniglot")
    splits = {"Greek/character01": "base", "Keble/character01": "novel"}
    lists = layouts.write_class_lists(tmp_path / "lists", splits)
    rows = read_rows(prepare(root / "images_background.zip", split=lists, rotations=True))
    assert len(rows) == 16
    upright = rows["Keble/character01/rot000/Keb0.png"][2]
    assert upright.shape == (28, 28, 3)
    for turns in range(4):
        split, _, pixels = rows[f"Keble/character01/rot{90 * turns:03d}/Keb0.png"]
        assert split == "novel" and np.array_equal(pixels, np.rot90(upright, turns))


def test_the_omniglot_split_divides_gurmukhi():
    splits = apply_shipped_split(
        "omniglot", [name.title() for name in load_listed_split("omniglot")]
    )
    assert Counter(splits.values()) == {"base": 1028, "val": 172, "novel": 423}
    assert (splits["Gurmukhi/Character41"], splits["Gurmukhi/Character42"]) == ("base", "novel")


def test_only_the_published_images_are_a_benchmark():
    assert is_benchmark("cifar-fs", "class folders", dict.fromkeys(CIFAR, 600))
    assert not is_benchmark("cifar-fs", "class folders", dict.fromkeys(CIFAR, 500))
    assert is_benchmark("cub", "cub", {"all": 11_788})
    assert not is_benchmark("cub", "class folders", {"all": 11_788})


def test_directories_skip_system_files_follow_links_and_name_what_is_left_out(tmp_path, caplog):
    root = layouts.write_class_directories(tmp_path / "set", ["ant"], image_count=1)
    for name in ("._ant0.png", ".ipynb_checkpoints/a.png", "Thumbs.db", "Z.PNG", "raw.cr2"):
        layouts.save_png(root / "ant" / name, make_pixels(name, 0))
    layouts.save_png(root / "loose.png", make_pixels("loose", 0))
    (root / "empty").mkdir()
    (root / "ant" / "loop").symlink_to(root)
    (root / "bee").symlink_to(
        layouts.write_class_directories(tmp_path / "far", ["bee"], image_count=1) / "bee"
    )
    ants, bees = [root / "ant" / "Z.PNG", root / "ant" / "ant0.png"], [root / "bee" / "bee0.png"]
    assert list_class_images(root) == {"ant": ants, "bee": bees}
    assert all(name in caplog.text for name in ("raw.cr2", "loose.png", "empty"))
    assert "Thumbs" not in caplog.text
    assert list_image_files(root) == [*ants, *bees, root / "loose.png"]


def test_class_lists_beside_the_images_are_the_sources_own_split(tmp_path, prepare):
    layouts.write_class_directories(tmp_path / "set" / "data")
    (tmp_path / "set" / "train.txt").write_text("ant/ant0.png\n")
    layouts.write_class_lists(tmp_path / "set" / "splits" / "mine")
    data = prepare(tmp_path / "set")
    assert (data.summary["split"], read_class_splits(data)) == ("own", CLASS_SPLITS)
    layouts.write_class_lists(tmp_path / "set" / "splits" / "other")
    with pytest.raises(UsageError, match="several sets of class lists"):
        prepare(tmp_path / "set")


def test_bertinettos_layout_is_cifar_fs(tmp_path, prepare):
    layouts.write_class_directories(tmp_path / "cifar100" / "data", CIFAR, 1)
    layouts.write_class_lists(
        tmp_path / "cifar100/splits/bertinetto", load_listed_split("cifar-fs")
    )
    for source in ("cifar100", "cifar100/data"):
        data = prepare(tmp_path / source)
        assert (data.summary["split"], read_class_splits(data)["baby"]) == ("cifar-fs", "novel")


@pytest.mark.parametrize(
    ("classes", "benchmark", "index", "split"),
    [
        (CUB, "cub", 3, "novel"),
        ([name[4:].replace("_", " ").lower() for name in CUB], "cub", 3, "novel"),
        (DOGS, "stanford-dogs", 0, "base"),
        ([name[10:].lower() for name in DOGS], "stanford-dogs", DOGS.index(DOG), "novel"),
        ([f"{number:04d}" for number in [*range(295, 849), 1010]], "nabirds", 1, "val"),
    ],
)
def test_a_benchmark_is_recognized_by_its_class_names(classes, benchmark, index, split):
    assert recognize_benchmark(classes) == benchmark
    assert apply_shipped_split(benchmark, classes)[classes[index]] == split
    assert recognize_benchmark(classes[1:]) is None
    assert recognize_benchmark([f"{n:03d}.Flower" for n in range(len(classes))]) is None


def test_cub_is_found_beside_its_masks_and_from_its_images_directory(tmp_path, prepare):
    root = layouts.write_cub(tmp_path / "set" / "CUB_200_2011")
    layouts.write_class_directories(tmp_path / "set" / "segmentations", image_count=1)
    expected = prepare(root, crop=True)
    assert prepare(root.parent, crop=True).path == expected.path
    assert prepare(root / "images", crop=True).path == expected.path
    (root / "images.txt").unlink()
    summary = prepare(root.parent).summary
    assert (summary["layout"], summary["images"]) == ("class folders", 15)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("image_class_labels.txt", "1 1\n", "1 2\n", "class 'bee', but .* that of 'ant'"),
        ("classes.txt", "1 ant\n2 bee", "1 bee\n2 ant", "class 'bee', but .* that of 'ant'"),
        ("images.txt", "2 ant/ant1.png\n", "", "ids that images.txt lacks: 2"),
        ("images.txt", "2 ant/ant1.png", "1 ant/ant1.png", "repeats the id 1"),
        ("images.txt", "ant/ant1.png", "ant/moved.png", "does not list 1 of .*ant1.png"),
    ],
)
def test_a_cub_index_that_disagrees_is_refused(tmp_path, prepare, name, old, new, message):
    root = layouts.write_cub(tmp_path / "cub")
    (root / name).write_text((root / name).read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(UsageError, match=message):
        prepare(root)


def test_stanford_dogs_is_cropped_to_its_largest_box(tmp_path, prepare):
    layouts.write_class_directories(tmp_path / "dogs" / "Images", [DOG], 1)
    corners = "<xmin>2</xmin><ymin>4</ymin><xmax>{}</xmax><ymax>11</ymax>"
    box = f"<object><bndbox>{corners}</bndbox></object>"
    annotation = tmp_path / "dogs" / "Annotation" / DOG / "n020"
    annotation.parent.mkdir(parents=True)
    annotation.write_text(f"<annotation>{box.format(3)}{box.format(9)}</annotation>")
    ((_, _, pixels),) = read_rows(prepare(tmp_path / "dogs", crop=True, size=8)).values()
    assert np.array_equal(pixels, make_pixels(DOG, 0)[4:12, 2:10])
    annotation.write_text("<annotation>")
    with pytest.raises(UsageError, match="Cannot read the boxes"):
        prepare(tmp_path / "dogs", crop=True)


def encode_png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return np.frombuffer(buffer.getvalue(), np.uint8).reshape(-1, 1)


@pytest.mark.parametrize("form", ["rfs", "ren-npz", "ren-png"])
def test_tiered_imagenet_gives_rgb_pixels_and_distinct_classes(tmp_path, prepare, form):
    root, expected = tmp_path / "tiered", []
    for split, stem in layouts.SPLIT_DIRECTORY_NAMES.items():
        pixels = np.stack([make_pixels(split, number) for number in range(3)])
        expected += zip([split] * 3, [f"{split}-00{n}" for n in (0, 0, 1)], pixels, strict=True)
        key = "labels" if form == "rfs" else "label_specific"
        layouts.write_pickle(root / f"{stem}_labels.pkl", {key: np.array([0, 0, 1])})
        if form == "ren-png":
            layouts.write_pickle(root / f"{stem}_images_png.pkl", list(map(encode_png, pixels)))
        else:
            np.savez(root / f"{stem}_images", images=pixels if form == "rfs" else pixels[..., ::-1])
    np.testing.assert_equal(list(read_rows(prepare(root)).values()), expected)


def test_split_directories_without_classes_are_not_classes(tmp_path, prepare):
    layouts.write_class_directories(tmp_path / "set", ["train", "valid", "test"], 1)
    with pytest.raises(UsageError, match="named after splits"):
        prepare(tmp_path / "set")


def test_list_class_images_pools_splits_and_honors_exclude(tmp_path):
    for split in ("train", "valid"):
        layouts.write_class_directories(tmp_path / "set" / split, ["ant", "bee", "unsorted"], 1)
    exclude = [tmp_path / "set/train/unsorted", tmp_path / "set/valid/unsorted/uns0.png"]
    assert list_class_images(tmp_path / "set", exclude) == {
        name: [tmp_path / "set" / split / name / f"{name}0.png" for split in ("train", "valid")]
        for name in ("ant", "bee")
    }


def test_a_fifo_is_reported_without_blocking(tmp_path, prepare):
    root = layouts.write_class_directories(tmp_path / "set")
    os.mkfifo(root / "ant" / "pipe.jpg")
    os.mkfifo(root / "labels.csv")
    with pytest.raises(UsageError, match=r"pipe\.jpg: not a regular file"):
        prepare(root)
