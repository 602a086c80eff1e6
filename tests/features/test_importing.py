"""Features from other tools and from memory, each in the layout of its own writer."""

import os
import pickle
from collections import defaultdict

import h5py
import numpy as np
import pytest
import torch

import fscli
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.features.importing import resolve_features
from fscli.store.workspace import Workspace
from tests.feature_files import make_clusters, read_result_arrays, write_features

SPLITS = make_clusters()
FEATURES, LABELS = SPLITS["novel"]["features"], SPLITS["novel"]["labels"]


def import_splits(source):
    return FeatureSet(resolve_features(Workspace(), source, "features")).splits


def assert_splits_equal(actual, expected):
    assert list(actual) == list(expected)
    for name, split in actual.items():
        np.testing.assert_array_equal(split.features, expected[name]["features"])
        np.testing.assert_array_equal(split.labels, expected[name]["labels"])


def write_closer_look(directory, name, features, labels):
    with h5py.File(directory / f"baseline_{name}_400.hdf5", "w") as file:
        file["all_feats"] = np.pad(features, ((0, 40), (0, 0)))
        file["all_labels"] = np.pad(4 * labels + 3, (0, 40)).astype(np.int32)
        file["count"] = np.array([len(labels)], np.int32)


def write_s2m2(directory, name, features, labels):
    vectors = defaultdict(list)
    for vector, label in zip(features, labels + 8, strict=True):
        vectors[label.item()].append(vector)
    (directory / f"{name}_features.plk").write_bytes(pickle.dumps(vectors))


def write_npy_pair(directory, name, features, labels):
    np.save(directory / f"{name}_features.npy", features.astype(np.float64))
    np.save(directory / f"{name}_labels.npy", labels)


def write_npy_by_class(directory, name, features, labels):
    np.save(directory / f"{name}.npy", features.reshape(-1, 30, 12))


def write_npz(directory, name, features, labels):
    alias = {"base": "train", "novel": "test"}.get(name, name)
    np.savez(
        directory / f"{alias}.npz", features=features, labels=np.array(list("abcdefgh"))[labels]
    )


def write_torch_dict(directory, name, features, labels):
    content = {"feats": torch.tensor(features, requires_grad=True), "labels": torch.tensor(labels)}
    torch.save(content, directory / f"resnet-{name}.pt")


def write_torch_pair(directory, name, features, labels):
    torch.save((torch.tensor(features), labels.tolist()), directory / f"{name}.pth")


@pytest.mark.parametrize(
    "write",
    [
        write_closer_look,
        write_s2m2,
        write_npy_pair,
        write_npy_by_class,
        write_npz,
        write_torch_dict,
        write_torch_pair,
    ],
)
def test_one_file_a_split_is_read_alone_and_as_a_directory(tmp_path, write):
    write(tmp_path, "novel", FEATURES, LABELS)
    assert_splits_equal(import_splits(min(tmp_path.iterdir())), {"novel": SPLITS["novel"]})
    for name in ("base", "val"):
        write(tmp_path, name, SPLITS[name]["features"], SPLITS[name]["labels"])
    assert_splits_equal(import_splits(tmp_path), SPLITS)


@pytest.mark.parametrize("separator", "/_")
def test_one_npz_file_holds_all_splits(cli, tmp_path, separator):
    arrays = {f"{s}{separator}{k}": v for s, split in SPLITS.items() for k, v in split.items()}
    np.savez(tmp_path / "mine.npz", **arrays)
    assert_splits_equal(import_splits(tmp_path / "mine.npz"), SPLITS)
    (result,) = cli("eval-episodes", tmp_path / "mine.npz", "--episodes", 4, "--json").records
    assert (result["classes"], result["seen_classes"]["novel"]) == (6, None)


def test_an_easy_tensor_is_split_by_its_benchmark_and_an_ambiguous_one_is_refused(tmp_path):
    tensor = torch.arange(100.0)[:, None, None].expand(100, 3, 4)
    for name in ("minifeatures1.pt11", "mine.pt"):
        torch.save(tensor, tmp_path / name)
    splits = import_splits(tmp_path / "minifeatures1.pt11")
    classes = {name: split.features.unique().tolist() for name, split in splits.items()}
    assert classes == {"base": [*range(64)], "val": [*range(64, 80)], "novel": [*range(80, 100)]}
    with pytest.raises(UsageError, match="does not say which of them are novel"):
        import_splits(tmp_path / "mine.pt")


class MakesDirectory:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".plk", lambda path, value: path.write_bytes(pickle.dumps({0: [value]}))),
        (".pt", lambda path, value: torch.save({"features": value}, path)),
        (".npy", lambda path, value: np.save(path, np.array([value]))),
        (".npz", lambda path, value: np.savez(path, features=np.array([value]))),
    ],
)
def test_loading_runs_no_code(cli, tmp_path, suffix, save):
    save(tmp_path / f"novel{suffix}", MakesDirectory(tmp_path / "marker"))
    assert "Cannot read" in cli("eval-episodes", tmp_path / f"novel{suffix}", code=2).err
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("novel.npy", FEATURES, "has no labels: got (180, 12)"),
        ("base_to_novel.npy", FEATURES.reshape(6, 30, 12), "several splits: base, novel"),
    ],
)
def test_an_incomplete_or_ambiguous_file_is_refused(cli, tmp_path, name, content, message):
    np.save(tmp_path / name, content)
    assert message in cli("eval-episodes", tmp_path / name, code=2).err


def test_in_memory_features_give_the_result_of_their_file_and_are_cached_by_content(tmp_path):
    pairs = {k: (torch.tensor(v["features"]), v["labels"].tolist()) for k, v in SPLITS.items()}
    sources = write_features(tmp_path / "mine.h5", SPLITS), SPLITS, pairs
    settings = {"episodes": 10, "generated_weight": 0.5, "transform": "center+l2"}
    results = [
        fscli.eval_episodes(fscli.augment(s, method="noise"), **settings)[0] for s in sources
    ]
    for result in results[1:]:
        np.testing.assert_equal(read_result_arrays(result), read_result_arrays(results[0]))
    first, second = (fscli.eval_episodes(pairs, episodes=4) for _ in range(2))
    pairs["novel"][0][0, 0] += 1
    assert first == second != fscli.eval_episodes(pairs, episodes=4)


def test_a_file_that_this_process_has_open_is_read(tmp_path):
    artifact = resolve_features(Workspace(), SPLITS, "features")
    with h5py.File(artifact.path / "features.h5"):
        (expected,) = fscli.eval_episodes(artifact, episodes=4)
    with h5py.File(tmp_path / "mine.h5", "w") as file:
        file["novel/features"], file["novel/labels"] = FEATURES, LABELS
        (actual,) = fscli.eval_episodes(tmp_path / "mine.h5", episodes=4)
        file["novel/features"][0, 0] += 1
        assert fscli.eval_episodes(tmp_path / "mine.h5", episodes=4) != [actual]
    assert actual.summary["accuracy"] == expected.summary["accuracy"]


def test_features_with_our_image_ids_pair_with_ours_in_any_row_order(features, shared_workdir):
    with h5py.File(features.file("features.h5")) as file:
        order = np.random.default_rng(0).permutation(len(file["novel/labels"]))
        arrays = {
            "features": file["novel/features"][:][order],
            "labels": 99 - file["novel/labels"][:][order],
            "image_ids": [f"/data/images/{i}" for i in file["novel/image_ids"].asstr()[:][order]],
        }
    settings = {"episodes": 6, "transform": "l2", "workdir": shared_workdir}
    relabeled = arrays | {"labels": np.roll(arrays["labels"], 1)}
    (own,), (imported,), (other,) = (
        fscli.eval_episodes(source, **settings)
        for source in (features, {"novel": arrays}, {"novel": relabeled})
    )
    assert own.summary["episodes_id"] == imported.summary["episodes_id"]
    assert own.summary["episodes_id"] != other.summary["episodes_id"]
    np.testing.assert_equal(read_result_arrays(imported), read_result_arrays(own))
    assert imported.provenance.count_seen_classes("novel") is None


def test_two_tools_pair_only_if_both_name_the_same_images():
    def count_episode_ids(**arrays):
        splits = ({"novel": {"features": FEATURES + k, "labels": LABELS} | arrays} for k in (0, 1))
        return len({fscli.eval_episodes(s, episodes=2)[0].summary["episodes_id"] for s in splits})

    assert count_episode_ids(image_ids=[f"{row}.jpg" for row in range(180)]) == 1
    assert count_episode_ids() == 2
