"""`report` and `compare` on what the stages store for folds, other protocols and imports."""

import h5py
import pytest

import fscli
from tests.conftest import QUICK, write_classes
from tests.reporting.synthetic_results import read_records, read_tables

SMALL_MODEL = QUICK | {"method": "baseline", "widths": [8, 8, 8, 8]}
FEW_EPISODES = {"episodes": 10, "queries": 3, "classifier": "prototype", "device": "cpu"}


def extract_features(source, holdout=0, **preparation):
    model = fscli.pretrain(
        fscli.prepare_data(source, **preparation), holdout=holdout, **SMALL_MODEL
    )
    return fscli.extract_features(model, device="cpu")


@pytest.mark.parametrize(
    "splits",
    [[{"seed": 0}, {"seed": 1}], [{"folds": 3, "fold": 0}, {"folds": 3, "fold": 1}]],
    ids=str,
)
def test_class_splits_are_pooled_and_paired(tmp_path, splits):
    source = write_classes(tmp_path / "toy", images=6)
    grid = FEW_EPISODES | {"classifier": ["prototype", "knn"]}
    results = [fscli.eval_episodes(extract_features(source, **split), **grid) for split in splits]
    (rows,) = read_tables([result for pair in results for result in pair])
    assert [row["1-shot"].endswith("2 class splits)") for row in rows] == [True, True]
    (comparison,) = fscli.compare(*zip(*results, strict=True))
    assert (comparison.scope, comparison.paired_seeds) == ("splits", True)


def test_each_protocol_has_its_own_tables_in_every_format(source, monkeypatch):
    features = extract_features(source, holdout=0.25)
    by_image = extract_features(source, split="by-image")
    results = fscli.eval_episodes(by_image, **FEW_EPISODES | {"queries": 1})
    results += fscli.eval_episodes(features, protocol="meta-dataset", episodes=10, device="cpu")
    for protocol in ("standard", "generalized"):
        results += fscli.eval_episodes(features, protocol=protocol, **FEW_EPISODES)
    assert [len(rows) for rows in read_tables(results, "summary,accuracy")] == 8 * [1]
    records = {(r["protocol"], r["data_split"]): r for r in read_records(results)}
    assert records["meta-dataset", "seeded"]["shots"] is None
    assert "split by image" in records["standard", "by-image"]["marks"]
    generalized = "(base {base_accuracy:.2f}, novel {novel_accuracy:.2f})"
    assert generalized.format(**records["generalized", "seeded"]) in fscli.report(results)
    monkeypatch.setattr("fscli.reporting.figures.chart.Chart.encode", lambda *_: b"")
    for format in ("latex", "html"):
        assert "variable-way meta-dataset, novel classes" in fscli.report(results, format=format)
    assert len(fscli.compare(results, results)) == 4


def test_imported_features_are_compared_with_ours_on_the_same_images(source, tmp_path):
    features = extract_features(source)
    with (
        h5py.File(features.path / "features.h5") as ours,
        h5py.File(tmp_path / "peer.h5", "w") as peer,
    ):
        for name in ("features", "labels", "class_names", "image_ids"):
            ours.copy(f"novel/{name}", peer.require_group("novel"), name)
    sides = [fscli.eval_episodes(f, **FEW_EPISODES)[0] for f in (features, tmp_path / "peer.h5")]
    assert [(r["Method"], r["Features"]) for r in read_tables(sides)[0]] == [
        ("baseline", ""),
        ("imported", "peer"),
    ]
    (comparison,) = fscli.compare(*sides)
    assert (comparison.difference, comparison.ci95, comparison.data) == (0, 0, "toy")
