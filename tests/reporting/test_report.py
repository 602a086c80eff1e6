"""`report` on results that the stages computed."""

import base64
import csv
import html
import io
import json
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from types import SimpleNamespace
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import fscli
from fscli.errors import UsageError
from fscli.reporting.comparisons import Comparison
from fscli.store.artifacts import Artifact
from tests.conftest import QUICK, ROOT, write_classes
from tests.feature_files import make_clusters, write_features
from tests.reporting.synthetic_results import read_records, read_tables
from tests.timm_models import write_timm

CLASS_NAMES = ["<b>", "=1+1", "a_b&c", "a|b", "$x^$"]
DATA_NAME = "=" + " ".join(CLASS_NAMES)
FEW_EPISODES = {"episodes": 40, "device": "cpu"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Two training seeds of one method, each scored with and without generated features."""
    root = tmp_path_factory.mktemp("report")
    source, split = write_classes(root / "images", classes=15), root / "split"
    directories = sorted(source.iterdir())
    for directory, name in zip(directories[10:], CLASS_NAMES, strict=True):
        directory.rename(source / name)
    names = [directory.name for directory in directories[:10]] + CLASS_NAMES
    split.mkdir()
    for index, part in enumerate(("base", "val", "novel")):
        (split / f"{part}.txt").write_text("\n".join(names[5 * index : 5 * index + 5]))
    common = {"workdir": root / "runs", "device": "cpu"}
    data = fscli.prepare_data(source, split=split, name=DATA_NAME, workdir=root / "runs")
    plain, generated = [], []
    for seed in (0, 1):
        model = fscli.pretrain(data, method="baseline", seed=seed, **QUICK | common)
        features = fscli.extract_features(model, **common)
        augmented = fscli.augment(features, method="noise", **common)
        grid = {"classifier": "prototype", "per_image": [0, 5], "generated_weight": "equal"}
        without, with_generated = fscli.eval_episodes(augmented, **grid | FEW_EPISODES | common)
        plain.append(without)
        generated.append(with_generated)
    artifacts = {"plain": plain, "generated": generated, "features": features, "data": data}
    return SimpleNamespace(**artifacts, workdir=root / "runs")


@pytest.fixture
def bare_features(tmp_path):
    return write_features(tmp_path / "mine.h5", make_clusters())


def count_accuracies(result, name="predictions"):
    with h5py.File(result.path / "episodes.h5") as file:
        return 100 * (file[name][:] == file["truth"][:]).mean(axis=(1, 2))


def read_figure_texts(page):
    drawings = (base64.b64decode(x) for x in re.findall(r'svg\+xml;base64,([^"]+)', page))
    return [" ".join(ElementTree.fromstring(svg).itertext()) for svg in drawings]


def test_rows_are_procedures_and_columns_are_shots(bare_features):
    grid = {"shots": [1, 5], "classifier": ["knn", "tim"]}
    results = fscli.eval_episodes(bare_features, **grid | FEW_EPISODES)
    knn1, tim1, knn5, tim5 = ("{accuracy:.2f} ± {ci95:.2f}".format(**r.summary) for r in results)
    text = fscli.report()
    assert text.startswith("mine, 5-way, novel classes\n")
    assert "40 episodes of seed 0 with 15 queries a class, from 6 classes" in " ".join(text.split())
    assert [re.split(r"\s{2,}", line) for line in text.split("\n\n")[1].splitlines()] == [
        ["Method", "Classifier", "Marks", "1-shot", "5-shot"],
        ["imported", "knn (l2)", "seen classes unknown", knn1, knn5],
        ["imported", "tim (l2)", "transductive, seen classes unknown", tim1, tim5],
    ]


def test_seeds_are_pooled(runs):
    means = [count_accuracies(result).mean() for result in runs.plain]
    interval = np.mean([result.summary["ci95"] for result in runs.plain])
    expected = f"{np.mean(means):.2f} ± {interval:.2f} (sd {np.std(means, ddof=1):.2f}, 2 seeds)"
    assert read_tables(runs.plain + runs.generated)[0][0]["1-shot"] == expected
    ((verdict,),) = read_tables(runs.generated, "verdict")
    for control in ("none", "noise"):
        gains = [
            count_accuracies(r) - count_accuracies(r, f"controls/{control}") for r in runs.generated
        ]
        assert verdict[f"Against {control}"].startswith(f"{np.mean(gains):+.2f} ±")
    (comparison,) = fscli.compare(runs.generated, runs.plain)
    assert comparison.paired_seeds
    assert f"{comparison.difference:+.2f} ± {comparison.ci95:.2f}" == verdict["Against none"]


def test_records_are_flat_and_one_for_each_result(runs):
    results = runs.plain + runs.generated
    records = {record["path"]: record for record in read_records(results)}
    rows = list(csv.DictReader(io.StringIO(fscli.report(results, format="csv"))))
    assert len(records) == len(rows) == 4
    assert sorted(record["row"] for record in records.values()) == [0, 0, 1, 1]
    for row in rows:
        record, result = records[row["path"]], Artifact.open(row["path"])
        assert not any(isinstance(value, dict | list) for value in record.values())
        assert record["accuracy"] == float(row["accuracy"]) == count_accuracies(result).mean()
        assert (record["method"], record["ways"], record["shots"]) == ("baseline", 5, 1)
        assert (record["seen_classes"], record["classes"], record["views"]) == (0, 5, 1)


def test_every_json_key_is_documented(runs):
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/reports.md").read_text("utf-8")))
    keys = {key for key in read_records(runs.generated)[0] if not key.startswith("settings.")}
    assert (keys | {field.name for field in fields(Comparison)}) - documented == set()


def test_every_backbone_kind_goes_through_every_format(
    runs, tmp_path, bare_features, cli, monkeypatch
):
    monkeypatch.setattr("fscli.reporting.figures.selection.MAX_SECTIONS", 1)
    timm_model = write_timm(tmp_path / "tiny-vit")
    resnet = {"backbone": "resnet12", "widths": [4, 4, 4, 4]}
    models = [
        fscli.pretrain(runs.data, method="baseline", **QUICK | settings)
        for settings in (resnet, {"backbone": str(timm_model)})
    ]
    features = [
        fscli.extract_features(m, data=runs.data, device="cpu") for m in (*models, timm_model)
    ]
    results = [runs.plain[0]]
    for source in (*features, bare_features):
        results += fscli.eval_episodes(source, classifier="prototype", **FEW_EPISODES)
    assert [(r["method"], r["backbone"], r["marks"]) for r in read_records(results)] == [
        ("baseline", "conv4", ""),
        ("baseline", "resnet12", ""),
        ("baseline", "tiny-vit", "outside weights"),
        ("frozen", "tiny-vit", "outside weights"),
        (None, None, "seen classes unknown"),
    ]
    for format in ("table", "md", "latex", "html", "csv"):
        text = cli("report", *results, "--format", format).out
        for accuracy in (result.summary["accuracy"] for result in results):
            assert (str(accuracy) if format == "csv" else f"{accuracy:.2f}") in text


def test_the_page_holds_every_figure(runs, tmp_path):
    output, directory = tmp_path / "new" / "page.html", tmp_path / "figures"
    page = fscli.report(runs.generated + runs.plain, output=output, figures=directory)
    assert output.read_text(encoding="utf-8") == page
    assert "<b>" not in page and "<script" not in page and "http" not in page.split("base64")[0]
    assert html.escape(DATA_NAME) in page
    methods, _, tsne, classes, confusions, _ = read_figure_texts(page)
    assert methods.count("baseline") == 1 and "without generated features" in methods
    assert all(name in text for name in CLASS_NAMES for text in (tsne, classes))
    assert any(f"{name} → " in confusions for name in CLASS_NAMES)
    for format, signature in (("pdf", b"%PDF"), ("png", b"\x89PNG")):
        files = list(directory.glob(f"*.{format}"))
        kinds = sorted(file.stem.split("-")[-2] for file in files)
        assert kinds == ["classes", "confusions", "count", "methods", "training", "tsne"]
        assert all(file.read_bytes().startswith(signature) for file in files)
    captions = (directory / "captions.txt").read_text("utf-8")
    assert all(f"{file.stem}: " in captions for file in files)


def test_captions_that_a_user_wrote_or_edited_are_kept(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("fscli.reporting.figures.selection.MAX_SECTIONS", 0)
    directory = tmp_path / "paper"
    for _ in range(2):
        fscli.report(runs.plain, figures=directory)
    (captions,) = directory.iterdir()
    edited = f"Figure 1: mine.\n{captions.read_text()}"
    captions.write_text(edited)
    for _ in range(2):
        fscli.report(runs.plain, figures=directory)
    assert sorted(file.name for file in directory.iterdir()) == ["captions-2.txt", "captions.txt"]
    assert captions.read_text() == edited


def test_missing_ancestors_leave_lines_in_place_of_figures(runs, tmp_path):
    result = runs.generated[0].path
    alone = shutil.copytree(result, tmp_path / "results" / result.name)
    page = fscli.report(alone, format="html")
    assert len(read_figure_texts(page)) == 3
    for line in ("No t-SNE map", "No thumbnails", "No training curve"):
        assert line in page

    with h5py.File(result / "episodes.h5") as file:
        classes, truth, predictions = (file[k][:] for k in ("classes", "truth", "predictions"))
        names = file["class_names"].asstr()[:]
    episode = np.arange(len(classes))[:, None, None]
    actual, predicted = classes[episode, truth], classes[episode, predictions]
    # With five novel classes, every episode holds every pair.
    rates = {(a, b): 100 * (predicted[actual == a] == b).mean() for a in range(5) for b in range(5)}
    a, b = max((pair for pair in rates if pair[0] != pair[1]), key=rates.get)
    assert html.escape(f"{names[a]} → {names[b]}: {rates[a, b]:.0f}%") in page


def test_figures_are_limited(runs, bare_features, monkeypatch):
    monkeypatch.setattr("fscli.reporting.figures.selection.MAX_SECTIONS", 1)
    monkeypatch.setattr("fscli.reporting.figures.selection.MAX_EMBEDDINGS", 0)
    results = [runs.generated[0], *fscli.eval_episodes(bare_features, **FEW_EPISODES)]
    page = fscli.report(results, format="html")
    assert len(read_figure_texts(page)) == 5
    assert "Only 0 of 1 t-SNE maps" in page and "Only the first 1 protocols" in page


def test_other_kinds_and_duplicates_are_skipped(runs, cli):
    paths = [runs.features, runs.plain[0], runs.plain[0]]
    outcome = cli("report", "-", "--format", "json", stdin="".join(f"{p}\n" for p in paths))
    assert [record["path"] for record in json.loads(outcome.out)] == [str(runs.plain[0])]


@pytest.mark.parametrize(
    ("name", "start"), [("a.JSON", "["), ("a.csv", "path,"), ("a.tex", "%"), ("a.txt", "=<b>")]
)
def test_the_suffix_decides_the_format_and_a_link_is_followed(runs, tmp_path, name, start):
    (tmp_path / name).symlink_to(tmp_path / "target")
    fscli.report(output=tmp_path / name, workdir=runs.workdir)
    assert (tmp_path / "target").read_text(encoding="utf-8").startswith(start)


def test_usage_errors_name_their_remedy(runs, tmp_path):
    file = tmp_path / "file"
    file.touch()
    for arguments, message in [
        ({"results": None}, "has no result. Run `fscli eval-episodes`"),
        ({"results": []}, "has no result"),
        ({"results": runs.features}, "of the kind 'features'. Give one that `fscli eval-episodes`"),
        ({"format": "htlm"}, "Did you mean 'html'"),
        ({"tables": "sumary"}, "Did you mean 'summary'"),
        ({"tables": "summary", "format": "csv"}, "--tables needs the format"),
        ({"output": tmp_path}, "is a directory"),
        ({"output": file / "a.md"}, "Give --output another path"),
        ({"figures": file}, "Give --figures another path"),
    ]:
        with pytest.raises(UsageError, match=message):
            fscli.report(**{"results": runs.plain} | arguments)


def test_text_formats_and_compare_import_nothing_heavy(runs):
    script = (
        "import sys, fscli\n"
        "for format in ('table', 'json', 'csv', 'md', 'latex'):\n"
        "    fscli.report(sys.argv[1:], format=format)\n"
        "fscli.compare(sys.argv[1:3], sys.argv[3:])\n"
        "print(sorted({'torch', 'matplotlib', 'rich', 'sklearn'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, *runs.generated, *runs.plain]
    assert subprocess.check_output(command).strip() == b"[]"
