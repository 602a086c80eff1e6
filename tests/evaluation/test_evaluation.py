"""Transforms, results and the verdict."""

import h5py
import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

import fscli
from fscli.classifiers import _math
from fscli.evaluation import pipeline
from fscli.evaluation.transforms import Transform
from fscli.evaluation.tuning import select_candidate
from fscli.evaluation.verdict import compare_with_controls
from fscli.features.format import FeatureSplit
from fscli.methods._interface import load_method
from tests.conftest import DEVICES, QUICK
from tests.feature_files import make_clusters, read_result_arrays, write_features


@pytest.fixture
def feature_file(tmp_path):
    return write_features(tmp_path / "mine.h5", make_clusters())


def test_transforms_against_numpy():
    base, x = (
        make_clusters(spread=np.linspace(0.2, 3, 12))["base"],
        np.random.default_rng(0).normal(size=(4, 12)),
    )
    split = FeatureSplit({"features": torch.tensor(base["features"])}, base["labels"], [])

    def actual(name):
        return Transform.fit(name, lambda: split, torch.device("cpu"))(
            torch.tensor(x).float()
        ).numpy()

    def apply_signed_root(values):
        return np.sign(values) * np.sqrt(np.abs(values))

    centered = apply_signed_root(x) - apply_signed_root(base["features"]).mean(0)
    unit = centered / np.linalg.norm(centered, axis=1, keepdims=True)
    np.testing.assert_allclose(actual("power+center+l2"), unit, atol=1e-5)
    within = np.mean([np.cov(rows.T, bias=True) for rows in np.split(base["features"], 8)], axis=0)
    metric = np.linalg.inv(within / within.diagonal().mean() + np.eye(12))
    np.testing.assert_allclose(actual("whiten") @ actual("whiten").T, x @ metric @ x.T, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_anyone_can_audit_a_result(cli, feature_file, device):
    arguments = (
        "--shots",
        3,
        "--episodes",
        30,
        "--classifier",
        "svm",
        "--device",
        device,
        "--json",
    )
    (result,) = cli("eval-episodes", feature_file, *arguments).records
    stored, x = read_result_arrays(result["path"]), make_clusters()["novel"]["features"]
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    expected = [
        LinearSVC(tol=1e-8).fit(x[s.ravel()], np.arange(5).repeat(3)).predict(x[q.ravel()])
        for s, q in zip(stored["support"], stored["query"], strict=True)
    ]
    assert (np.reshape(expected, (30, 5, 15)) == stored["predictions"]).mean() >= 0.995
    accuracies = 100 * (stored["predictions"] == np.arange(5)[:, None]).mean(axis=(1, 2))
    assert result["accuracy"] == pytest.approx(accuracies.mean())
    assert result["ci95"] == pytest.approx(1.96 * accuracies.std(ddof=1) / 30**0.5)


def test_simpleshot_centers_on_the_base_classes_by_default():
    splits = make_clusters()
    (result,) = fscli.eval_episodes(splits, classifier="simpleshot", episodes=10)
    stored = read_result_arrays(result)
    x = splits["novel"]["features"] - splits["base"]["features"].mean(0)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    differences = x[stored["query"]][..., None, :] - x[stored["support"][:, None, None, :, 0]]
    assert (np.linalg.norm(differences, axis=-1).argmin(-1) == stored["predictions"]).all()


def test_a_recipe_names_the_features(feature_file, tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text(f"eval-episodes: {{features: {feature_file}, episodes: 4}}")
    assert fscli.eval_episodes(recipe=recipe) == fscli.eval_episodes(feature_file, episodes=4)


def test_the_memory_budget_changes_no_prediction(feature_file, tmp_path, monkeypatch):
    augmented = fscli.augment(feature_file, method="noise", device="cpu")
    settings = {"episodes": 80, "classifier": "logreg", "generated_weight": 0.5, "device": "cpu"}
    (whole,) = fscli.eval_episodes(augmented, **settings)
    monkeypatch.setitem(pipeline.BATCH_BYTES, "cpu", 1)
    monkeypatch.setattr(pipeline, "MAX_TABLE_BYTES", 0)
    (single,) = fscli.eval_episodes(augmented, workdir=tmp_path / "other", **settings)
    np.testing.assert_equal(read_result_arrays(whole), read_result_arrays(single))


def test_a_grid_shares_its_episodes_and_its_controls(cli, feature_file):
    augmented = cli("augment", feature_file, "--method", "vtl", "--set", "variance=posterior").out
    grid = ("--shots", "1,2", "--classifier", "knn,tim", "--per-image", "0,3", "--episodes", 8)
    options = ("--generated-weight", "equal", "--json")
    results = cli("eval-episodes", "-", *grid, *options, stdin=augmented).records
    cells = [(r["shots"], r["classifier"], r["per_image"], r["transductive"]) for r in results]
    assert cells == [(s, c, n, c == "tim") for s in (1, 2) for c in ("knn", "tim") for n in (0, 3)]
    assert len({r["episodes_id"] for r in results}) == 2
    plain, generated = (read_result_arrays(r["path"]) for r in results[:2])
    assert (generated["support"] == plain["support"]).all()
    assert (generated["controls/none"] == plain["predictions"]).all()
    verdict = results[1]["verdict"]
    assert verdict["none"]["difference"] == pytest.approx(
        results[1]["accuracy"] - results[0]["accuracy"]
    )


@pytest.mark.parametrize(("weight", "share"), [(0.25, 0.25), ("equal", 5 / 6)])
def test_the_weight_is_the_generated_share_of_a_prototype(feature_file, weight, share):
    augmented = fscli.augment(feature_file, method="noise")
    settings = {"classifier": "euclidean", "transform": "none", "generated_weight": weight}
    stored = read_result_arrays(fscli.eval_episodes(augmented, shots=2, episodes=10, **settings)[0])
    with h5py.File(augmented.file("generated.h5")) as file:
        x = make_clusters()["novel"]["features"]
        mixed = (1 - share) * x + share * file["novel/generated"][:].mean(1)
    prototypes = mixed[stored["support"]].mean(2)[:, None, None]
    nearest = np.linalg.norm(x[stored["query"]][..., None, :] - prototypes, axis=-1).argmin(-1)
    assert (nearest == stored["predictions"]).all()


def test_without_the_verdict_the_same_predictions_have_no_controls(cli, feature_file):
    augmented = fscli.augment(feature_file, method="noise")
    (with_verdict,), (single,) = (
        fscli.eval_episodes(augmented, episodes=20, generated_weight="equal", verdict=verdict)
        for verdict in (True, False)
    )
    assert single.summary["accuracy"] == with_verdict.summary["accuracy"]
    assert single.summary["verdict"] is None
    assert "Against noise" in cli("report", with_verdict).out
    assert "Against noise" not in cli("report", single).out


def test_the_transform_is_chosen_on_validation_classes_alone(tmp_path):
    def get_choice(name, splits):
        path = write_features(tmp_path / name, splits)
        (auto,) = fscli.eval_episodes(path, episodes=50, transform="auto")
        (named,) = fscli.eval_episodes(path, episodes=50, transform=auto.summary["transform"])
        assert (
            read_result_arrays(auto)["predictions"] == read_result_arrays(named)["predictions"]
        ).all()
        return auto.summary["transform"]

    def add_nuisance_direction(*names):
        """One direction swamps the others, within each class of these splits."""
        splits, rng = make_clusters(), np.random.default_rng(0)
        for name in names:
            column = splits[name]["features"][:, 0]
            column += rng.normal(0, 3 * column.std(), len(column))
        return splits

    assert get_choice("a.h5", add_nuisance_direction("base", "val")) == "l2+center+whiten+l2"
    assert "whiten" not in get_choice("b.h5", add_nuisance_direction("base", "novel"))
    for missing in ("base", "val"):
        splits = {k: v for k, v in add_nuisance_direction("base", "val").items() if k != missing}
        assert get_choice(f"no-{missing}.h5", splits) == "l2"


def test_the_weight_is_chosen_on_validation_classes_alone(tmp_path):
    # The "posterior mean" leads to the class mean on novel classes, and far astray on val.
    splits = make_clusters()
    for name, split in splits.items():
        means = split["features"].reshape(-1, 30, 12).mean(1).repeat(30, axis=0)
        split["mean"] = means - split["features"] if name == "novel" else 300 * split["mean"]
        split["logvar"][:] = -20

    def get_choice(name):
        augmented = fscli.augment(
            write_features(tmp_path / name, splits), method="vtl", variance="posterior"
        )
        (result,) = fscli.eval_episodes(
            augmented, episodes=200, classifier="euclidean", transform="none"
        )
        return result.summary["weight"], result.summary["verdict"]["outcome"]

    assert get_choice("a.h5") == (0, "unused")
    del splits["val"]
    assert get_choice("b.h5") == ("equal", "helped")


def test_auto_keeps_the_simpler_choice_unless_the_paired_gain_exceeds_its_interval():
    baseline, noise = np.linspace(20, 80, 100), np.tile([-10.0, 10.0], 50)  # ci95 of noise: 1.97

    def select(**gains):
        accuracies = {"plain": baseline} | {name: baseline + gain for name, gain in gains.items()}
        return select_candidate([["plain"], ["a", "b"], ["complex"]], accuracies.get)

    assert select(a=noise + 1.9, b=0, complex=noise + 1.95) == "plain"
    assert select(a=noise + 2, b=noise + 2.1, complex=-noise + 5) == "b"
    assert select(a=noise + 1.9, b=0, complex=0.1) == "complex"


def test_auto_gives_no_weight_to_generated_features_that_are_only_noise(feature_file):
    augmented = fscli.augment(feature_file, method="noise", sigma=0.05)
    results = (fscli.eval_episodes(augmented, episodes=40, seed=seed)[0] for seed in range(4))
    assert [result.summary["weight"] for result in results] == [0] * 4


def test_only_results_that_differ_from_format_1_have_a_new_identity(feature_file):
    plain, tuned = fscli.eval_episodes(feature_file, episodes=4, transform=["l2", "auto"])
    assert plain.provenance.evaluation.code == {}
    assert {"exclude_copies", "fit_on"}.isdisjoint(plain.settings)
    assert tuned.provenance.evaluation.code == {"eval-episodes": 2}


def test_a_result_of_a_head_depends_on_the_models_code(data, monkeypatch):
    model = fscli.pretrain(data, method="r2d2", widths=[4] * 4, shots=1, queries=1, **QUICK)
    features = fscli.extract_features(model, device="cpu")
    settings = {"classifier": ["head", "knn"], "episodes": 2, "device": "cpu"}
    head, knn = fscli.eval_episodes(features, **settings)
    monkeypatch.setattr(load_method("r2d2"), "revision", 99)
    new_head, new_knn = fscli.eval_episodes(features, **settings)
    assert (new_head.path == head.path, new_knn.path == knn.path) == (False, True)


def test_large_episodes_are_scored_in_chunks_with_the_same_predictions(feature_file, monkeypatch):
    settings = {"shots": 5, "episodes": 5, "classifier": ["prototype", "euclidean"]}
    expected = fscli.eval_episodes(feature_file, **settings)
    monkeypatch.setattr(pipeline, "MAX_QUERY_ELEMENTS", 100)
    monkeypatch.setattr(_math, "MAX_DENSE_LABELS", 1)
    monkeypatch.setattr(_math, "CHUNK_ROWS", 7)
    actual = fscli.eval_episodes(feature_file, force=True, **settings)
    np.testing.assert_equal(*([read_result_arrays(r) for r in side] for side in (actual, expected)))


@pytest.mark.parametrize(
    ("actual", "noise", "outcome"),
    [(9, 5, "helped"), (9, 9, "like noise"), (5, 5, "no effect"), (2, 5, "hurt")],
)
def test_the_verdict_outcome(actual, noise, outcome):
    controls = {"none": np.full(20, 50.0), "noise": np.full(20, 10.0 * noise)}
    verdict = compare_with_controls(np.full(20, 10.0 * actual), controls, unused=False)
    assert verdict["outcome"] == outcome
    assert verdict["none"] == {"accuracy": 50, "difference": 10 * (actual - 5), "ci95": 0}


def make_invalid_splits(**changes):
    return {
        "novel": {k: v for k, v in (make_clusters()["novel"] | changes).items() if v is not None}
    }


@pytest.mark.parametrize(
    ("splits", "arguments", "message"),
    [
        (
            make_invalid_splits(features=np.where(np.arange(180)[:, None] == 7, np.nan, 1)),
            (),
            "Row 7 of 'features'",
        ),
        (make_invalid_splits(labels=None), (), "no array named 'labels'"),
        (make_invalid_splits(labels=np.arange(10)), (), "differ in their number of rows"),
        (make_invalid_splits(labels=np.linspace(0, 1, 180)), (), "must be whole numbers"),
        (make_invalid_splits(class_names=[b"a"]), (), "outside its 'class_names'"),
        ({"test": make_clusters()["novel"]}, (), "no group named base, val or novel"),
        (make_invalid_splits(), ("--transform", "center"), "needs the base split"),
        (make_invalid_splits(), ("--split", "val"), "needs the val split"),
        (make_invalid_splits(), ("--ways", 7), "needs 7 classes, but the novel split has 6"),
        (make_invalid_splits(), ("--shots", "1,20"), "need 35 images of each class"),
        (make_invalid_splits(), ("--per-image", 2), "Run `fscli augment --per-image 2`"),
        (make_invalid_splits(), ("--classifier", "head"), "no model of ours"),
        (make_invalid_splits(), ("--classifier", "svn"), "Did you mean 'svm'"),
        (make_invalid_splits(), ("--transform", "centre"), "Did you mean 'center'"),
        (make_invalid_splits(), ("--classifier", "knn", "--set", "c=2"), "Unknown setting 'c'"),
        (make_invalid_splits(), ("--episodes", 10**7), "less than or equal to 1000000"),
        (make_invalid_splits(), ("--episodes", 10**6, "--shots", 400), "past the limit"),
        (
            make_invalid_splits(),
            ("--ways", 1000, "--shots", 500, "--classifier", "svm"),
            "ways × rows",
        ),
        (make_invalid_splits(labels=np.arange(180) // 179), ("--ways", 2), "add images"),
    ],
)
def test_mistakes_are_named_and_leave_no_result(cli, tmp_path, workdir, splits, arguments, message):
    path = write_features(tmp_path / "bad.h5", splits)
    assert message in cli("eval-episodes", path, *arguments, code=2).err
    assert not list(workdir.glob("results/*")) + list(workdir.glob("unfinished/*"))
