"""Results share a row only if their whole lineage differs in nothing but seeds."""

import json
import shutil

import numpy as np
import pytest

import fscli
from fscli.store.artifacts import Artifact, compute_fingerprint
from tests.conftest import ROOT
from tests.reporting.synthetic_results import (
    create_augmented,
    create_data,
    create_features,
    create_frozen_features,
    create_imported_features,
    create_model,
    create_result,
    create_seeds,
    read_records,
    read_tables,
    read_text,
)


def score_on_birds(model):
    return create_features(model, create_data())


def code(index, scope):
    return {"code": {scope: {"source": f"version {index}"}}}


# Each takes 0 or 1, which changes the lineage as well as the seed.
DIFFERENT_LINEAGES = {
    "setting": lambda i: create_model(seed=i, lr=0.1 + i),
    "mapping-valued setting": lambda i: create_model(seed=i, arguments={"depth": [i]}),
    "setting that one lacks": lambda i: create_model(seed=i, **{"margin": 1} if i else {}),
    "method's code": lambda i: create_model(seed=i, plan=code(i, "method")),
    "revision": lambda i: create_model(seed=i, plan={"code": {"method": i and {"Mine": 2}}}),
    "data of one name": lambda i: score_on_birds(
        create_model(data=create_data(images=f"{i}"), seed=i)
    ),
    "data's size": lambda i: score_on_birds(create_model(data=create_data(size=84 + i), seed=i)),
    "data's split": lambda i: score_on_birds(create_model(data=create_data(seed=i), seed=i)),
    "init or none": lambda i: create_model(seed=i, init=create_model("baseline") if i else None),
    "init's setting": lambda i: create_model(seed=i, init=create_model("baseline", epochs=1 + i)),
    "init's code": lambda i: create_model(seed=i, init=create_model(plan=code(i, "method"))),
    "data of init's init": lambda i: create_model(
        seed=i, init=create_model(init=create_model(data=create_data("dogs", images=f"{i}")))
    ),
    "outside weights": lambda i: create_model(
        seed=i,
        summary={"frozen_model": {"backbone": "vit", "parameters": 1}},
        plan={"content": f"weights {i}"},
    ),
    "frozen weights": lambda i: create_frozen_features(f"weights {i}"),
    "imported file": lambda i: create_imported_features(f"file{i}"),
    "extraction": lambda i: create_features(create_model(seed=i), flip=bool(i)),
    "generator's setting": lambda i: create_augmented(seed=i, steps=i),
    "generator's code": lambda i: create_augmented(seed=i, plan=code(i, "method")),
}
REPLICATES = {
    "2 seeds": [
        lambda i: create_model(seed=i),
        lambda i: create_model(seed=i, init=create_model("baseline", seed=i)),
        lambda i: create_model(seed=i, init=create_model("baseline")),
        lambda i: create_model(init=create_model("baseline", seed=i)),
        lambda i: create_model(seed=i, plan={"execution": {"hardware": f"GPU {i}"}}),
        lambda i: create_augmented(create_model(seed=i), seed=i),
    ],
    "2 generator seeds": [lambda i: create_augmented(seed=i)],
    "2 class splits": [
        lambda i: create_model(data=create_data(seed=i)),
        lambda i: create_model(data=create_data(seed=0, folds=2, fold=i), seed=i),
    ],
}


@pytest.mark.parametrize("name", DIFFERENT_LINEAGES)
def test_other_lineages_get_rows_with_distinct_labels(name):
    results = [create_result(DIFFERENT_LINEAGES[name](i), 60 + 10 * i) for i in (0, 1)]
    for kind, column in (("accuracy", "1-shot"), ("summary", "birds 1-shot")):
        (rows,) = read_tables(results, kind)
        assert sorted(row.pop(column).strip("*")[:5] for row in rows) == ["60.00", "70.00"]
        assert rows[0] != rows[1] and "superseded" not in str(rows)


@pytest.mark.parametrize(("count", "create"), [(k, f) for k, v in REPLICATES.items() for f in v])
def test_replicates_share_a_cell(count, create):
    results = [create_result(create(i), 60 + 10 * i) for i in (0, 1)]
    interval = np.mean([result.summary["ci95"] for result in results])
    ((row,),) = read_tables(results)
    assert row["1-shot"] == f"65.00 ± {interval:.2f} (sd 7.07, {count})"


def test_generator_seeds_of_one_model_are_one_training_seed():
    runs = [(0, 0, 60), (0, 1, 61), (0, 2, 62), (1, 0, 71)]
    results = [create_result(create_augmented(create_model(seed=m), seed=g), a) for m, g, a in runs]
    cell = read_tables(results)[0][0]["1-shot"]
    assert cell.startswith("66.00") and cell.endswith("(sd 7.07, 2 seeds, 4 runs)")


def test_a_forced_repeat_is_not_another_seed():
    results = create_seeds("protonet", [60, 62])
    repeat = create_result(create_model(plan={"force": True}), 66)
    repeat.manifest["created"] = "2100"
    current, earlier = read_tables([*results, repeat])[0]
    assert current["1-shot"].startswith("64.00") and "2 seeds" in current["1-shot"]
    assert (earlier["Settings"], earlier["1-shot"][:5]) == ("superseded=1", "60.00")
    assert len(read_tables([*results, repeat], "summary")[0]) == 1
    records = read_records([*results, repeat])
    assert [r["path"] for r in records if r["superseded"]] == [str(results[0])]


def test_a_forced_repeat_with_another_generator_seed_is_not_a_training_seed():
    models = create_model(), create_model(plan={"force": True})
    results = [create_result(create_augmented(m, seed=i), 60 + i) for i, m in enumerate(models)]
    assert "2 generator seeds" in read_tables(results)[0][0]["1-shot"]


def test_the_evaluation_revision_separates_only_results_on_the_same_images():
    revised = {"plan": {"code": {"eval-episodes": 2}}}
    first, second = (create_model(data=create_data(seed=seed)) for seed in (0, 1))
    old = create_result(first)
    assert "2 class splits" in read_tables([old, create_result(second, **revised)])[0][0]["1-shot"]
    new = create_result(first, 70, summary={"episodes_id": "without copies"}, **revised)
    assert [(row["Settings"], row["1-shot"][:2]) for row in read_tables([old, new])[0]] == [
        ("eval-episodes.revision=1", "60"),
        ("eval-episodes.revision=2", "70"),
    ]
    assert [row["1-shot"] for row in read_tables([old, new], "difference")[0]] == ["–", "best"]
    assert len(read_tables([old, new], "summary")[0]) == 2


def test_means_over_different_sets_of_splits_never_share_a_table():
    splits = [create_data(seed=seed) for seed in (0, 1)]
    results = [create_result(create_model(data=data)) for data in splits]
    results.append(create_result(create_model("baseline", splits[0])))
    assert [[row["Method"] for row in table] for table in read_tables(results)] == [
        ["baseline"],
        ["protonet"],
    ]
    assert "birds (2 class splits), 5-way" in read_text(results)


@pytest.mark.parametrize(
    "change",
    [
        *({name: 4} for name in ("ways", "queries", "imbalance")),
        {"split": "val"},
        {"protocol": "generalized"},
        {"protocol": "meta-dataset", "ways": None, "shots": None, "queries": None},
        {"summary": {"copies_allowed": True, "episodes_id": "other"}, "exclude_copies": False},
        {"data": {"split": "by-image"}},
    ],
    ids=str,
)
def test_a_changed_protocol_never_shares_a_row(change):
    data = create_data(**change.get("data", {}))
    changed = create_result(create_model(data=data, seed=1), 70, **change)
    results = [create_result(), changed]
    for kind in ("accuracy", "summary"):
        assert [len(table) for table in read_tables(results, kind)] == [1, 1]
    assert all(record["best_path"] == record["path"] for record in read_records(results))


def test_other_episodes_and_other_images_of_one_name_get_their_own_tables():
    other_images = create_result(create_model(data=create_data(images="others")))
    results = [create_result(), create_result(seed=1), other_images]
    assert [len(table) for table in read_tables(results)] == [1, 1, 1]
    assert f"birds [images {other_images.summary['images_id'][:6]}]" in read_text(results)
    assert len(set(read_tables(results, "summary")[0][0]) - {"Method", "Params", "Views"}) == 4


def test_use_of_the_target_classes_keeps_rows_apart():
    models = [create_model(data=create_data("dogs"), seed=seed) for seed in (0, 1)]
    results = [
        create_result(score_on_birds(model), summary={"tuned_on_target": bool(index)})
        for index, model in enumerate(models)
    ]
    marks = [row["Marks"] for row in read_tables(results)[0]]
    assert marks == ["trained on dogs", "trained on dogs, tuned on target"]


@pytest.fixture
def old_workspace(tmp_path):
    return shutil.copytree(ROOT / "tests/workspace-v1", tmp_path / "old")


def copy_old_run(workspace, **training):
    """Repeat the stored chain from the model to the result, with other training settings."""
    parent = None
    for kind in ("models", "features", "augmented", "results"):
        source = min((workspace / kind).iterdir())
        target = shutil.copytree(source, f"{source}-copy")
        manifest = Artifact.open(source).manifest
        manifest["id"] += "copy"
        manifest["summary"]["about"]["training"].update(training)
        if parent is None:
            manifest["settings"].update(training)
        else:
            path = f"../../{parent.path.parent.name}/{parent.path.name}"
            manifest["inputs"][parent.kind].update(digest=parent.digest, path=path)
            manifest["content"] = parent.digest if kind == "features" else ""
        text = json.dumps(manifest | {"checksum": compute_fingerprint(manifest)})
        (workspace / target / "manifest.json").write_text(text)
        parent = Artifact.open(target)


@pytest.mark.parametrize(("training", "row_count"), [({"seed": 1}, 1), ({"seed": 1, "lr": 1}, 2)])
def test_format_1_results_pool_by_their_lineage(old_workspace, training, row_count):
    copy_old_run(old_workspace, **training)
    (rows,) = read_tables(sorted(old_workspace.glob("results/*")))
    assert len(rows) == row_count and ("2 seeds" in rows[0]["1-shot"]) == (row_count == 1)


def test_format_1_results_of_unknown_lineage_do_not_pool(old_workspace):
    copy_old_run(old_workspace, seed=1)
    shutil.rmtree(old_workspace / "models")
    assert len(read_tables(sorted(old_workspace.glob("results/*")))[0]) == 2


def test_a_setting_at_its_neutral_value_pools_with_its_absence():
    old, new = create_result(), create_result(create_model(seed=1, added=0), 70)
    new.manifest["provenance"]["model"]["neutral_settings"] = ["added"]
    assert "2 seeds" in fscli.report([old, Artifact(new.path, new.manifest)])
