"""The seeded split, its folds, and the split by image."""

from collections import Counter

import pytest
from PIL import Image

from fscli.errors import UsageError
from fscli.images.source_images import SourceImage
from fscli.sources.random_splits import split_classes, split_fold, split_images
from fscli.store.artifacts import SPLITS, Artifact
from tests import layouts


def name_classes(sizes):
    return {f"class{index}": size for index, size in enumerate(sizes)}


def list_sizes(class_sizes, assignment, split):
    return sorted(size for name, size in class_sizes.items() if assignment[name] == split)


@pytest.mark.parametrize(
    ("sizes", "val", "novel"),
    [
        ([30] * 40 + [4] * 10, [30] * 8, [30] * 10),
        ([30] * 12 + [4] * 88, [30] * 5, [30] * 7),
        ([30] * 5 + [8] * 5 + [1] * 10, [8] * 5, [30] * 5),
        ([10] * 15 + [4] * 5, [10] * 5, [10] * 5),
        ([30] * 5 + [4], [], [30] * 5),
        ([30] * 4 + [4], [], [4] + [30] * 4),
        ([30] * 3 + [1], [], [30] * 3),
    ],
)
def test_small_classes_go_to_base(sizes, val, novel):
    class_sizes = name_classes(sizes)
    for seed in range(10):
        assignment = split_classes(class_sizes, seed)
        assert list_sizes(class_sizes, assignment, "val") == val
        assert list_sizes(class_sizes, assignment, "novel") == novel


def test_the_split_of_equal_classes_is_that_of_release_0_3():
    assignment = split_classes(dict.fromkeys("abcdefghijklmn", 3), 0)
    assert "".join(assignment[name][0] for name in "abcdefghijklmn") == "vnbnbvbbnnvvvn"


@pytest.mark.parametrize(
    ("sizes", "folds", "counts"),
    [([30] * 40 + [4] * 3, 4, [26, 7, 10]), ([30] * 15, 3, [5, 5, 5]), ([30] * 6, 3, [4, 0, 2])],
)
def test_each_large_class_is_novel_in_exactly_one_fold(sizes, folds, counts):
    class_sizes = name_classes(sizes)
    assignments = [split_fold(class_sizes, 0, folds, fold) for fold in range(folds)]
    novel = Counter(name for a in assignments for name in a if a[name] == "novel")
    assert novel == Counter(name for name, size in class_sizes.items() if size == 30)
    for assignment in assignments:
        assert [len(list_sizes(class_sizes, assignment, split)) for split in SPLITS] == counts


def test_folds_through_the_command_line(tmp_path, cli):
    source = layouts.write_class_directories(tmp_path / "set", "abcdef", 2)
    (plain,) = cli("prepare-data", source, "--json").records
    folds = [
        cli("prepare-data", source, "--folds", 2, "--fold", n, "--json").records[0] for n in (0, 1)
    ]
    assert [(r["folds"], r["fold"]) for r in (plain, *folds)] == [(None, None), (2, 0), (2, 1)]
    assert len({record["source_id"] for record in (plain, *folds)}) == 1
    first, second = (layouts.read_class_splits(Artifact.open(r["path"])) for r in folds)
    assert all({first[name], second[name]} == {"base", "novel"} for name in "abcdef")
    for flags, message in [
        (("--folds", 2, "--fold", 2), "fold=2; expected 0 to 1"),
        (("--fold", 1), "expected the setting folds"),
        (("--folds", 4), "needs at least 8 classes"),
        (("--folds", 2, "--split", "cub"), "needs split=seeded"),
    ]:
        assert message in cli("prepare-data", source, *flags, code=2).err


@pytest.mark.parametrize(
    ("own_splits", "counts"),
    [
        ([None] * 200, [128, 32, 40]),
        ([None] * 59, [19, 20, 20]),
        ([None] * 4, [2, 1, 1]),
        (["base"] * 200 + ["novel"] * 7, [168, 32, 7]),
    ],
)
def test_images_are_split_within_each_class(own_splits, counts):
    images = [
        SourceImage(label, "", split, id=f"{label}/{index}")
        for label in "ab"
        for index, split in enumerate(own_splits)
    ]
    split_images(images, [-1] * len(images), 0)
    actual = Counter((image.label, image.split) for image in images)
    assert [actual[label, split] for label in "ab" for split in SPLITS] == 2 * counts
    assert all(image.split == "novel" for image in images[200 : len(own_splits)])


def test_a_split_by_image_keeps_copies_together(tmp_path, prepare):
    source = layouts.write_class_directories(tmp_path / "set", ["ant", "bee"], 6)
    for path in list(source.glob("*/*.png")):
        Image.open(path).save(f"{path}.jpg", quality=90, subsampling=0)
    data = prepare(source, split="by-image", size=16)
    summary, rows = data.summary, layouts.read_rows(data)
    assert (summary["split"], summary["classes"]) == ("by-image", dict.fromkeys(SPLITS, 2))
    assert (summary["duplicates"], summary["duplicates_across_splits"]) == (12, 0)
    other_rows = layouts.read_rows(prepare(source, split="by-image", size=16, seed=1))
    assert any(rows[image_id][0] != other_rows[image_id][0] for image_id in rows)
    layouts.write_class_directories(source, ["cat"], 2)
    with pytest.raises(UsageError, match=r"3 distinct images .* cat \(2\)"):
        prepare(source, split="by-image")
