import csv
import io
import re

import numpy as np
import pytest
from scipy import stats

import fscli
from tests.reporting.latex import compile_latex, needs_latex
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
    sample_accuracies,
)

HOSTILE_NAME = r"=<b> [a]_b&c a|b $x^$ 5% #1 \x {é} ~"
SIMPLESHOT = {"classifier": "simpleshot", "transform": "center+l2", "per_image": 0}


def format_paired(differences):
    return f"{differences.mean():+.2f} ± {1.96 * stats.sem(differences):.2f}"


def test_only_settings_that_differ_within_a_method_are_shown():
    models = [create_model("mfgn", lr=0.5, **{"lambda": value}) for value in (10, 0.4, 2)]
    results = [create_result(model) for model in (create_model("baseline", lr=1), *models)]
    assert [(row["Method"], row["Settings"]) for row in read_tables(results)[0]] == [
        ("baseline", ""),
        ("mfgn", "lambda=0.4"),
        ("mfgn", "lambda=2"),
        ("mfgn", "lambda=10"),
    ]
    assert "All rows: conv4, 10 epochs, classifier prototype (l2)." in read_text(results)


def test_single_seeds_are_paired_with_the_best_by_episode():
    results = create_seeds("a", [60]) + create_seeds("b", [63])
    expected = format_paired(sample_accuracies(60) - sample_accuracies(63))
    assert [row["1-shot"] for row in read_tables(results, "difference")[0]] == [expected, "best"]
    record = read_records(results)[0]
    assert "{best_difference:+.2f} ± {best_ci95:.2f}".format(**record) == expected


def test_the_verdict_covers_the_generator_seeds():
    gains = np.array([2.0, 1.8, 0.1, -0.1])
    results = [
        create_result(create_augmented(seed=seed), 60 + gain, controls=(60, 50))
        for seed, gain in enumerate(gains)
    ]
    assert [r.summary["verdict"]["outcome"] for r in results] == 2 * ["helped"] + 2 * ["no effect"]
    by_episode = np.mean([sample_accuracies(60 + g) for g in gains], axis=0) - sample_accuracies(60)
    interval = np.hypot(stats.t.ppf(0.975, 3) * stats.sem(gains), 1.96 * stats.sem(by_episode))
    ((row,),) = read_tables(results, "verdict")
    assert row["Against none"] == f"+0.95 ± {interval:.2f}"
    assert row["Outcome"] == "no measurable effect (4 generator seeds)"


@pytest.fixture
def two_data_sets():
    accuracies = {"a": [70, 71, 72], "b": [68, 72, 70], "c": [50, 51, 52]}
    dogs = create_data("dogs")
    results = [r for name, values in accuracies.items() for r in create_seeds(name, values)]
    results += create_seeds("a", [80, 81, 82], shots=5) + create_seeds("a", [40, 41, 42], dogs)
    results += create_seeds("c", [60], dogs, summary={"classes": 8})
    return [*results, create_result(create_frozen_features(), 95)]


def test_the_summary_has_methods_as_rows_and_highlights_ties(two_data_sets):
    (rows,) = read_tables(two_data_sets, "summary")
    single = f"**60.00 ± {two_data_sets[-2].summary['ci95']:.2f}†**"
    columns = ["Method", "Params", "Views", "Extra data", "Seeds", "birds 1-shot", "birds 5-shot"]
    assert [[row[name] for name in (*columns, "dogs 1-shot")] for row in rows[:3]] == [
        ["a", "113k", "1", "", "3", "**71.00 ± 1.00**", "81.00 ± 1.00", "41.00 ± 1.00"],
        ["b", "113k", "1", "", "3", "**70.00 ± 2.00**", "–", "–"],
        ["c", "113k", "1", "", "3/1", "51.00 ± 1.00", "–", single],
    ]
    assert [rows[3][name] for name in columns[:4]] == ["frozen", "5.7M", "1", "outside weights"]
    assert rows[3]["birds 1-shot"].startswith("95.00")


def test_text_reports_begin_with_the_summary_of_several_data_sets(two_data_sets):
    assert fscli.report(two_data_sets).startswith("Summary: 5-way, novel classes\n")
    assert "71.00 ± 1.00 *" in fscli.report(two_data_sets)
    assert "Summary" not in fscli.report(two_data_sets[:9])


def test_the_summary_names_what_differs_between_data_sets():
    dogs = create_features(
        create_model(data=create_data("dogs"), epochs=20, lr=2), None, {"views": 6}
    )
    results = [create_result(create_model(lr=1)), create_result(dogs)]
    assert read_tables(results, "summary")[0][0]["Views"] == "1/6"
    text = read_text(results, tables="summary")
    assert "10/20 epochs" in text and "these differ by data set: lr." in text


def test_rows_that_differ_only_in_epochs_stay_apart_in_the_summary():
    runs = [(data, epochs) for data in ("birds", "dogs") for epochs in (10, 20)]
    results = [create_result(create_model(data=create_data(d), epochs=e), 50 + e) for d, e in runs]
    rows = read_tables(results, "summary")[0]
    assert [(row["Epochs"], row["dogs 1-shot"].strip("*")[:2]) for row in rows] == [
        ("10", "60"),
        ("20", "70"),
    ]


def test_a_small_class_count_is_stated():
    small = create_result(summary={"classes": 8})
    assert "from 8 classes" in read_text(small) and "Only 8 novel classes" in read_text(small)
    assert "birds, 8 classes: 1-shot" in read_tables(small, "summary")[0][0]
    assert "Only" not in read_text(create_result(shots=5))


@pytest.mark.parametrize("format", ["table", "json", "csv", "md", "latex"])
def test_marks_are_in_every_format(format):
    init = create_model("baseline", create_data("cub"), train_on="base+val")
    model = create_model(init=init, summary={"outside_weights": True})
    features = create_features(model, summary={"seen_classes": {"val": 3}})
    summary = {"transductive": True, "cross_split_copies": 9, "images": 100}
    result = create_result(features, split="val", summary=summary)
    marks = "transductive, outside weights, base+val, trained on cub, 3 seen, val split, 9 copies"
    text = fscli.report(result, format=format)
    assert marks in text or (format == "latex" and all(f"{m}: " in text for m in marks.split(", ")))
    assert read_records(result)[0]["train_on"] == "base+val"


def test_seen_classes_of_imported_features_are_unknown():
    (record,) = read_records(create_result(create_imported_features("mine")))
    assert (record["seen_classes"], record["marks"]) == (None, "seen classes unknown")


def test_a_reconstruction_is_noted():
    results = [create_result(create_model(method)) for method in ("hgnn", "mattml", "feat")]
    for kind in ("accuracy", "summary"):
        assert "hgnn, mattml: our reconstruction" in read_text(results, tables=kind)
    assert [record["reconstruction"] for record in read_records(results)] == [False, True, True]


@pytest.mark.parametrize(
    ("changes", "figure"),
    [
        ({}, 65.78),
        ({"model": {"train_on": "base+val"}}, 66.13),
        ({"init": {"train_on": "base+val"}}, 66.13),
        ({"model": {"backbone": "resnet12"}}, 75.82),
        ({"model": {"method": "protonet"}, "result": {"per_image": 0, "shots": 5}}, 72.0),
        (
            {"model": {"method": "shot-free", "backbone": "resnet12"}, "result": {"per_image": 0}},
            69.2,
        ),
        (
            {"benchmark": "mini-imagenet", "model": {"method": "baseline"}, "result": SIMPLESHOT},
            49.69,
        ),
        (
            {
                "benchmark": "mini-imagenet",
                "model": {"method": "baseline"},
                "result": SIMPLESHOT | {"transform": "l2"},
            },
            None,
        ),
        ({"model": {"method": "r2d2"}, "result": {"per_image": 0}}, None),
        ({"model": {"method": "protonet"}}, None),
        ({"benchmark": None}, None),
        ({"benchmark": "cub-vtl"}, None),
        ({"model": {"summary": {"outside_weights": True}}}, None),
        ({"model": {"data": None}}, None),
        ({"init": {"data": None}}, None),
        ({"generator": "noise"}, None),
        ({"model": {"widths": [96, 192, 384, 512]}}, None),
        ({"result": {"per_image": 0}}, None),
        ({"result": {"shots": 5}}, None),
        ({"result": {"classifier": "svm"}}, None),
        ({"result": {"transform": "none"}}, None),
        ({"result": {"ways": 20}}, None),
        ({"result": {"split": "val"}}, None),
        ({"result": {"imbalance": 2}}, None),
        ({"result": {"protocol": "generalized"}}, None),
    ],
    ids=str,
)
def test_published_figures_show_only_for_the_same_protocol(changes, figure):
    data = create_data("cifar", summary={"benchmark": changes.get("benchmark", "cifar-fs")})
    init = create_model(**{"data": data} | changes["init"]) if "init" in changes else None
    model = create_model(
        **{"method": "mfgn", "data": data, "init": init} | changes.get("model", {})
    )
    source, settings = create_features(model, data), changes.get("result", {})
    if "per_image" not in settings:
        source = create_augmented(source, changes.get("generator", "mfgn"))
    result = create_result(source, **settings)
    assert read_records(result)[0]["published"] == figure
    assert read_tables(result)[0][0].get("Published") == (figure and f"{figure:.2f}")


def test_names_stay_text():
    data = create_data(HOSTILE_NAME)
    results = [create_result(create_model(data=data, backbone=name)) for name in ("a|b", "conv4")]
    record = next(csv.DictReader(io.StringIO(fscli.report(results, format="csv"))))
    assert record["data"] == f"'{HOSTILE_NAME}"
    assert r"=\<b\> \[a\]\_b\&c a\|b \$x^\$" in fscli.report(results, format="md")
    assert read_tables(results)[0][0]["Backbone"] == r"a\|b"
    assert (
        r"=\textless{}b\textgreater{} {[}a{]}\_b\&c a\textbar{}b \$x\textasciicircum{}\$ 5\%"
        in fscli.report(results, format="latex")
    )


@needs_latex
def test_the_latex_compiles_and_fits_the_line(two_data_sets, tmp_path):
    model = create_model("[mine]_x.py:*", create_data(HOSTILE_NAME))
    results = [*two_data_sets, create_result(create_augmented(model), 61, controls=(60, 59))]
    text = fscli.report(results, format="latex", tables="summary,accuracy,verdict,difference")
    assert r"\textbf{71.00 $\pm$ 1.00}" in text and r"\multicolumn{2}{c}{birds}" in text
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{text}\\end{{document}}", encoding="utf-8")
    overflows = re.findall(r"Overfull \\hbox \((\d+)", compile_latex(tmp_path))
    assert max(map(int, overflows), default=0) < 30
