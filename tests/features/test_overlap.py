"""Seen classes, copies and cross-domain evaluation, from images to results."""

import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

import fscli
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.features.overlap import match_class_names
from fscli.images.store import ImageStore
from tests.conftest import QUICK, ROOT
from tests.feature_files import read_result_arrays

EPISODES = {"ways": 3, "queries": 3, "episodes": 20, "device": "cpu"}
TRAINING = QUICK | {"method": "baseline", "widths": [4] * 4, "batch_size": 8}


def make_image(class_seed, number):
    rngs = np.random.default_rng([class_seed]), np.random.default_rng([class_seed, number + 1])
    pixels = np.mean([rng.uniform(0, 255, (4, 4, 3)) for rng in rngs], axis=0).astype(np.uint8)
    return Image.fromarray(pixels).resize((16, 16), Image.Resampling.BICUBIC)


def write_split(directory, first_seed, names=None):
    """Three classes of eight images. By default their names are numbers."""
    for seed, name in enumerate(names or range(first_seed, first_seed + 3), first_seed):
        (directory / str(name)).mkdir(parents=True)
        for number in range(8):
            make_image(seed, number).save(directory / str(name) / f"{number}.png")


def prepare_splits(root, workdir=None, **first_seeds):
    for split, first_seed in first_seeds.items():
        write_split(root / split, first_seed)
    return fscli.prepare_data(root, workdir=workdir)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    root = tmp_path_factory.mktemp("overlap")
    data = prepare_splits(root / "images", root / "runs", train=0, val=10, test=20)
    return fscli.pretrain(data, workdir=root / "runs", **TRAINING)


def extract_features(model, data, **settings):
    return fscli.extract_features(model, data=data, device="cpu", **settings)


@pytest.mark.parametrize(
    ("name", "other", "is_match"),
    [
        ("chihuahua", "n02085620-Chihuahua", True),
        ("n02085620", "n02085620-Chihuahua", True),
        ("Black-footed albatross", "001.Black_footed_Albatross", True),
        ("麻雀", "麻雀", True),
        ("54-Ξ", "67-ξ", False),
        ("Boeing 737", "Boeing 747", False),
        *((name, name, False) for name in ("0", "class_12", "c1", "character01/rot090")),
    ],
)
def test_class_names_match_if_they_mean_one_class(name, other, is_match):
    assert bool(match_class_names([name], [other])) == is_match


def test_seen_classes_are_judged_by_content_over_the_whole_lineage(model, tmp_path):
    write_split(tmp_path / "renamed/test", 1, ["x", "y", "z"])  # Training has the seeds 0 to 2.
    write_split(tmp_path / "numbered/test", 50, ["0", "1", "2"])
    make_image(0, 0).resize((40, 40)).save(tmp_path / "numbered/test/0/copy.jpg", quality=95)
    renamed, numbered = (fscli.prepare_data(tmp_path / n, size=16) for n in ("renamed", "numbered"))
    other = prepare_splits(tmp_path / "other", train=30)
    child = fscli.pretrain(other, init=model, **TRAINING)
    for data, seen, copies in ((renamed, 2, 16), (numbered, 0, 1)):
        (result,) = fscli.eval_episodes(extract_features(child, data), **EPISODES)
        assert result.provenance.count_seen_classes("novel") == seen
        assert result.provenance.evaluation.cross_split_copies == copies


def test_without_the_training_data_seen_classes_are_unknown_and_nothing_is_fitted(tmp_path):
    data = prepare_splits(tmp_path / "source", train=0, val=10)
    model = fscli.pretrain(data, **TRAINING)
    shutil.rmtree(data.path)
    features = extract_features(model, prepare_splits(tmp_path / "target", train=30, test=40))
    assert features.provenance.count_seen_classes("novel") is None
    with pytest.raises(UsageError, match=r"training data.*fit_on=target"):
        fscli.eval_episodes(features, transform="center+l2", **EPISODES)


def test_a_copy_of_a_support_image_is_never_its_query(model, tmp_path):
    write_split(tmp_path / "images/test", 40)
    for number in range(4):
        copy = make_image(40, number).resize((40, 40))
        copy.save(tmp_path / f"images/test/40/{number}.jpg", quality=95)
    features = extract_features(model, fscli.prepare_data(tmp_path / "images", size=16))
    with h5py.File(features.file("features.h5")) as file:
        stems = np.array([image_id[:-4] for image_id in file["novel/image_ids"].asstr()[:]])

    def count_leaks(result):
        arrays = read_result_arrays(result)
        return (stems[arrays["support"]] == stems[arrays["query"]]).sum()

    (default,), (allowed,) = (
        fscli.eval_episodes(features, exclude_copies=value, **EPISODES) for value in (None, False)
    )
    assert count_leaks(default) == 0 < count_leaks(allowed)
    assert [r.summary["copies_allowed"] for r in (default, allowed)] == [False, True]
    assert default.summary["episodes_id"] != allowed.summary["episodes_id"]


def test_cross_domain_results_ignore_the_targets_base_and_val_classes_by_default(model, tmp_path):
    own = FeatureSet(fscli.extract_features(model, device="cpu")).splits
    results = {"source": [], "target": []}
    for seed in (30, 60):
        data = prepare_splits(tmp_path / str(seed), train=seed, val=seed + 10, test=90)
        features = extract_features(model, data)
        for name in ("base", "val"):
            stored = FeatureSet(features).splits[f"source_{name}"]
            np.testing.assert_array_equal(stored.features, own[name].features)
        for domain, fit_on in (("source", None), ("target", "target")):
            augmented = fscli.augment(features, method="dc", per_image=2, fit_on=fit_on)
            settings = {"classifier": "prototype", "generated_weight": 0.5, "fit_on": fit_on}
            transforms = ["auto", "whiten+center"]
            results[domain] += fscli.eval_episodes(
                augmented, transform=transforms, **settings, **EPISODES
            )
    source, target = ([read_result_arrays(r)["predictions"] for r in results[d]] for d in results)
    np.testing.assert_array_equal(source[:2], source[2:])
    assert (target[1] != target[3]).any()
    for domain, found in results.items():
        assert {r.provenance.evaluation.tuned_on_target for r in found} == {domain == "target"}


def test_training_val_classes_that_are_the_targets_novel_ones_are_not_tuned_on(model, tmp_path):
    features = extract_features(model, prepare_splits(tmp_path / "target", test=10))
    assert set(FeatureSet(features).splits) == {"novel", "source_base"}


def test_a_split_by_image_has_only_seen_classes_and_still_tunes_on_val(tmp_path, caplog):
    write_split(tmp_path / "images", 0)
    data = fscli.prepare_data(tmp_path / "images", split="by-image")
    features = extract_features(fscli.pretrain(data, **TRAINING), data)
    with caplog.at_level("INFO", "fscli"):
        (result,) = fscli.eval_episodes(features, transform="auto", **EPISODES | {"queries": 1})
    assert result.provenance.count_seen_classes("novel") == 3
    assert "The validation classes select" in caplog.text


def test_features_of_format_1_get_their_copies_from_their_data(tmp_path, monkeypatch):
    copy = shutil.copytree(ROOT / "tests/workspace-v1", tmp_path / "old")
    (features,) = copy.glob("features/*")
    settings = {"queries": 3, "episodes": 50, "device": "cpu"}
    (plain,) = fscli.eval_episodes(features, **settings)
    pair_rows = property(lambda store: np.arange(len(store.pixels)) // 2)
    monkeypatch.setattr(ImageStore, "duplicate_groups", pair_rows)
    (separated,) = fscli.eval_episodes(features, **settings)
    start = ImageStore(plain.ancestor("data")).splits["novel"].start
    for result, has_leaks in ((plain, True), (separated, False)):
        arrays = read_result_arrays(result)
        support, query = ((start + arrays[key]) // 2 for key in ("support", "query"))
        assert (support == query).any() == has_leaks


def test_a_subset_of_splits_and_base_images_has_the_same_features(model):
    full = FeatureSet(fscli.extract_features(model, device="cpu")).splits
    subset = fscli.extract_features(model, splits="base,novel", max_base_per_class=2, device="cpu")
    assert subset.summary["images"] == {"base": 6, "novel": 24}
    base = FeatureSet(subset).splits["base"]
    np.testing.assert_allclose(base.features, full["base"].features[::4], atol=1e-2, rtol=1e-2)
    assert base.labels.tolist() == [0, 0, 1, 1, 2, 2]
