"""All ways, Meta-Dataset's variable episodes and generalized few-shot."""

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid

import fscli
from fscli.classifiers._interface import Episodes, load_classifier
from fscli.evaluation.results import read_accuracies
from fscli.evaluation.variable_episodes import sample_variable_episodes
from fscli.images.sampling import select_training_rows
from fscli.images.store import ImageStore
from tests.conftest import QUICK
from tests.feature_files import make_clusters, read_result_arrays, write_features


def split_flat(arrays, name, offsets):
    return np.split(arrays[name], arrays[f"{offsets}_offsets"][1:-1])


def test_all_ways_is_the_class_count_of_the_split(cli, tmp_path):
    path = write_features(tmp_path / "mine.h5", make_clusters((8, 3, 7)))
    arguments = ("eval-episodes", path, "--episodes", 4, "--transform", "auto", "--json")
    (result,) = cli(*arguments, "--ways", "all,7").records
    assert (result["ways"], result["classes"]) == (7, 7)
    assert (np.sort(read_result_arrays(result["path"])["classes"]) == np.arange(7)).all()


def test_variable_episodes_follow_the_rules_of_meta_dataset():
    sizes = np.r_[9, np.linspace(30, 400, 59).astype(int)]
    labels = np.random.default_rng(0).permutation(np.arange(60).repeat(sizes))
    arrays = vars(sample_variable_episodes(labels, 300, seed=0))
    names = zip(
        ("classes", "support", "support_ways", "query", "truth"),
        ("class", "support", "support", "query", "query"),
        strict=True,
    )
    for classes, support, ways, query, truth in zip(
        *(split_flat(arrays, *n) for n in names), strict=True
    ):
        assert (labels[support] == classes[ways]).all() and (labels[query] == classes[truth]).all()
        assert len({*support, *query}) == len(support) + len(query)
        assert np.bincount(truth).tolist() == [4 if 0 in classes else 10] * len(set(classes))
        assert len(set(ways)) == len(classes) and len(support) <= 500
    way_counts, support_sizes = np.diff(arrays["class_offsets"]), np.diff(arrays["support_offsets"])
    assert (way_counts.min(), way_counts.max()) == (5, 50)
    assert way_counts.mean() == pytest.approx(27.5, abs=2)
    assert support_sizes.min() < 50 and np.median(support_sizes) > 450
    shots = np.bincount(labels[arrays["support"]]) / np.bincount(arrays["classes"])
    assert np.corrcoef(shots, sizes)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["ridge", "soft-kmeans"])
def test_padded_variable_episodes_are_scored_as_each_is_alone(name):
    splits = make_clusters((8, 6, 7), signal=0.5)
    settings = {"protocol": "meta-dataset", "episodes": 12, "transform": "none"}
    (result,) = fscli.eval_episodes(splits, classifier=name, **settings)
    arrays, features = read_result_arrays(result), torch.tensor(splits["novel"]["features"])
    accuracies, classifier = [], load_classifier(name)()
    for support, ways, query, truth in zip(
        *(split_flat(arrays, key, "support") for key in ("support", "support_ways")),
        *(split_flat(arrays, key, "query") for key in ("query", "truth")),
        strict=True,
    ):
        labels = torch.tensor(ways).long()[None]
        rows = features[support][None], labels, torch.ones(labels.shape), features[query][None]
        predictions = classifier(Episodes(*rows, int(ways.max()) + 1))[0].argmax(-1).numpy()
        accuracies.append(100 * (predictions == truth).mean())
    np.testing.assert_allclose(read_accuracies(result), accuracies)
    assert result.summary["accuracy"] == pytest.approx(np.mean(accuracies))
    assert (result.summary["ways"], result.provenance.evaluation.protocol) == (None, "meta-dataset")


def test_generalized_episodes_match_a_nearest_centroid_over_all_classes():
    splits = make_clusters(signal=0.7)
    base, novel = splits["base"], splits["novel"]
    base["trained"] = trained = np.arange(240) % 30 < 22
    settings = {"classifier": "euclidean", "transform": "none", "shots": 3, "episodes": 10}
    (result,) = fscli.eval_episodes(splits, protocol="generalized", **settings)
    arrays, accuracies = read_result_arrays(result), []
    assert not trained[arrays["base_query"]].any()
    for support, query, base_query in zip(
        *(arrays[k] for k in ("support", "query", "base_query")), strict=True
    ):
        oracle = NearestCentroid().fit(
            np.r_[novel["features"][support.ravel()], base["features"][trained]],
            np.r_[np.arange(5).repeat(3), 5 + base["labels"][trained]],
        )
        novel_accuracy = oracle.score(novel["features"][query.ravel()], np.arange(5).repeat(15))
        base_accuracy = oracle.score(base["features"][base_query], 5 + base["labels"][base_query])
        accuracies.append((100 * novel_accuracy, 100 * base_accuracy))
    summary, harmonic_means = result.summary, 2 / (1 / np.array(accuracies)).sum(axis=1)
    np.testing.assert_allclose(read_accuracies(result), harmonic_means)
    assert summary["accuracy"] == pytest.approx(harmonic_means.mean())
    assert [summary["novel_accuracy"], summary["base_accuracy"]] == pytest.approx(
        np.mean(accuracies, 0)
    )


@pytest.mark.parametrize("protocol", ["meta-dataset", "generalized"])
def test_generated_features_and_their_controls_work_under_each_protocol(protocol):
    splits = make_clusters()
    splits["base"]["trained"] = np.zeros(240, bool)
    augmented = fscli.augment(splits, method="noise", sigma=5)
    settings = {"protocol": protocol, "episodes": 6, "transform": "auto", "per_image": [0, 2]}
    plain, generated = fscli.eval_episodes(augmented, generated_weight=0.75, **settings)
    np.testing.assert_array_equal(read_accuracies(generated, "none"), read_accuracies(plain))
    assert generated.summary["verdict"]["outcome"] == "hurt"
    assert generated.summary["episodes_id"] == plain.summary["episodes_id"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--protocol", "generalized"), "--set holdout=0.1"),
        (("--protocol", "generalized", "--split", "base"), "needs --split novel or val"),
        (("--protocol", "meta-dataset", "--shots", 5), "Omit --shots"),
        (("--protocol", "meta-dataset", "--classifier", "head"), "equally many support images"),
    ],
)
def test_a_protocol_that_cannot_run_is_refused(cli, features, arguments, message):
    assert message in cli("eval-episodes", features, *arguments, code=2).err


def test_generalized_base_queries_are_the_holdout_of_training(data):
    model = fscli.pretrain(data, method="baseline", holdout=0.2, widths=[4] * 4, **QUICK)
    features = fscli.extract_features(model, device="cpu")
    (result,) = fscli.eval_episodes(features, protocol="generalized", episodes=20, classifier="knn")
    store = ImageStore(data)
    trained = select_training_rows(store, "base", 0.2)
    held_out = np.setdiff1d(np.arange(len(store.splits["base"].labels)), trained)
    assert np.unique(read_result_arrays(result)["base_query"]).tolist() == held_out.tolist()
