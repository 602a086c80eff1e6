import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch.nn.functional as F
from sklearn.svm import LinearSVC

import fscli
from fscli.classifiers import CLASSIFIERS
from fscli.classifiers._interface import load_classifier
from fscli.errors import UsageError
from fscli.features.format import FeatureSet
from fscli.inference import lazy_model
from tests.conftest import DEVICES, QUICK
from tests.inference.inputs import COLORS, NEW_LABELS, list_labels, read_rows, write_images

pytestmark = pytest.mark.usefixtures("images")
NAMES = [name for name in CLASSIFIERS.names() if load_classifier(name).takes_features]
TRANSDUCTIVE = [name for name in NAMES if load_classifier(name).transductive]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("classifier", NAMES)
def test_every_classifier_labels_from_uneven_classes(tiny, classifier, device):
    answers = fscli.predict(
        "new", support="support", model=tiny, classifier=classifier, top_k=9, device=device
    )
    assert [a.label for a in answers] == NEW_LABELS
    for answer in answers:
        assert Path(answer.nearest).parent.name == answer.label
        assert answer.transductive == (classifier in TRANSDUCTIVE)
        confidences = [guess.confidence for guess in answer.top]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) == pytest.approx(1, abs=1e-3)


def test_the_three_formats_agree(predict):
    records = predict("new", "--top-k", 2, "--format", "json").records
    csv = predict("new", "--top-k", 2, "--format", "csv")
    header, *lines = (line.split() for line in predict("new", "--top-k", 2).out.splitlines())
    columns = ["path", "label", "confidence", "nearest", "similarity", "label_2", "confidence_2"]
    assert header == list(read_rows(csv)[0]) == columns
    assert len(records) == 6
    for record, row, line in zip(records, read_rows(csv), lines, strict=True):
        second = record["top"][1]
        values = [*(record[name] for name in columns[:5]), second["label"], second["confidence"]]
        assert list(row.values()) == list(map(str, values))
        assert line == [value if isinstance(value, str) else f"{value:.2f}" for value in values]
    assert predict("new", "--top-k", 2, "--output", "labels.csv").out == ""
    assert Path("labels.csv").read_text() == csv.out


def test_files_directories_and_stdin_keep_their_order(predict):
    outcome = predict("new/red/1.png", "-", "new/blue", "--format=csv", stdin="new/green/0.png\n")
    paths = ["new/red/1.png", "new/green/0.png", "new/blue/0.png", "new/blue/1.png"]
    assert [row["path"] for row in read_rows(outcome)] == paths


def test_an_answer_does_not_depend_on_the_other_images(predict):
    write_images("pool", COLORS["green"], 12, seed=2)
    (alone,) = predict("new/red/1.png", "--unlabeled=pool", "--format=json").records
    together = predict("new", "--unlabeled=pool", "--format=json").records[-1]
    assert alone["label"] == "red"
    assert alone["confidence"] == pytest.approx(together["confidence"], abs=2e-4)


def test_our_model_gives_the_labels_of_scikit_learn_on_extracted_features(model, source):
    novel = FeatureSet(fscli.extract_features(model, precision="fp32")).splits["novel"]
    unit, known = F.normalize(novel.features, dim=1), np.arange(len(novel.labels)) % 21 < 3
    for name in novel.class_names:
        shutil.copytree(source / name, Path("all", name))
        Path("few", name).mkdir(parents=True)
        for path in sorted(Path("all", name).iterdir())[:3]:
            path.rename(Path("few", name, path.name))
    answers = fscli.predict("all", support="few", model=model, classifier="svm", precision="fp32")
    oracle = LinearSVC(tol=1e-8).fit(unit[known], novel.labels[known]).predict(unit[~known])
    assert [a.label for a in answers] == [novel.class_names[label] for label in oracle]
    cosines = (unit[~known] @ unit[known].T).amax(dim=1)
    assert [a.similarity for a in answers] == pytest.approx(cosines.tolist(), abs=1e-4)


@pytest.mark.parametrize("method", ["mfgn", "vtl"])
def test_generated_features_are_added_only_on_request(data, model, tiny, monkeypatch, method):
    if method != "mfgn":
        model = fscli.pretrain(data, method=method, **QUICK)
    lda, weights = load_classifier("lda"), []
    fit = lda.fit
    monkeypatch.setattr(lda, "fit", lambda self, e: weights.append(e.weights[0]) or fit(self, e))
    fscli.predict("new", support="support", model=model)
    assert len(weights[-1]) == 9
    first, cached = (
        fscli.predict("new", support="support", model=model, generated_weight=0.25) for _ in "12"
    )
    assert first == cached
    assert len(weights[-1]) > 9
    assert float(weights[-1][9:].sum() / weights[-1].sum()) == pytest.approx(0.25)
    with pytest.raises(UsageError, match="tiny has none"):
        fscli.predict("new", support="support", model=tiny, generated_weight=0.25)


def test_the_default_model_is_dinov2_at_224_px_and_opens_only_for_new_images(tiny, monkeypatch):
    requests, open_model = [], lazy_model.open_model
    monkeypatch.setattr(
        lazy_model,
        "open_model",
        lambda name, runtime, size: requests.append((name, size)) or open_model(tiny, runtime),
    )
    assert fscli.predict("new", support="support") == fscli.predict("new", support="support")
    assert requests == [("timm/vit_small_patch14_dinov2.lvd142m", 224)]


def test_unknown_is_for_images_unlike_any_class(predict):
    write_images("odd", (250, 250, 250), 1)
    arguments = "odd", "support/red/0.png", "--format=json"
    assert list_labels(predict(*arguments))[0] in COLORS
    for option in ("--unknown", "--false-rejection-rate=0.01"):
        assert list_labels(predict(*arguments, option)) == ["unknown", "red"]


def test_unknown_works_with_a_single_class(predict):
    for name in ("green", "red"):
        shutil.rmtree(Path("support", name))
    outcome = predict("new", "--false-rejection-rate=0.001", "--format=json")
    assert list_labels(outcome) == ["blue"] * 2 + ["unknown"] * 4


def test_prediction_sets_need_enough_images(predict):
    assert "needs 9 support images" in predict("new", "--coverage=0.9", code=2).err
    rows = read_rows(predict("new", "--coverage=0.8", "--format=csv"))
    assert [row["prediction_set"] for row in rows] == NEW_LABELS


def test_leave_one_out_finds_a_mislabeled_image(predict):
    Path("support/blue/4.png").rename("support/green/4.png")
    (check,) = predict("--format", "json").records
    assert check["accuracy"] == 100 * 7 / 8
    assert check["confusions"] == [{"folder": "green", "label": "blue", "photos": 1}]
    wrong = [r["path"] for r in read_rows(predict("--format", "csv")) if r["label"] != r["folder"]]
    assert wrong == ["support/green/4.png"]
    outcome = predict()
    assert "87.5% of 8 photos" in outcome.out
    assert outcome.out.split()[-3:] == ["green", "blue", "1"]
    assert "one photo cannot be tested" in outcome.err


def test_one_image_a_class_labels_but_cannot_be_tested(predict):
    for path in Path("support").glob("*/[1-9].png"):
        path.unlink()
    assert list_labels(predict("new", "--format=json")) == NEW_LABELS
    assert "two or more photos" in predict(code=2).err
    assert "two or more photos" in predict("new", "--unknown", code=2).err


@pytest.mark.parametrize("classifier", TRANSDUCTIVE[:1])
def test_transduction_is_marked_and_needs_enough_images(cli, predict, decoded, classifier):
    for paths in (["new/red/0.png"], []):
        assert "is transductive" in predict(*paths, "--classifier", classifier, code=2).err
    assert "is transductive" in cli("fit", "support", "--classifier", classifier, code=2).err
    assert not decoded
    outcome = predict("new", "--classifier", classifier, "--format", "csv")
    assert {row["transductive"] for row in read_rows(outcome)} == {"yes"}
    assert "is transductive" in outcome.err


def test_test_data_compares_models_by_class(predict, model):
    Path("new/red/1.png").rename("new/green/red.png")
    shutil.copy("support/blue/0.png", "new/blue/copy.png")
    outcome = predict("--test-data=new", "--model", model, "--format=json")
    report, other = outcome.records
    assert "also in the support (1)" in outcome.err
    assert (report["model"], other["model"], report["photos"]) == ("tiny", model.label, 6)
    assert report["accuracy"] == pytest.approx(100 * 5 / 6)
    assert [c["accuracy"] for c in report["classes"]] == pytest.approx([100, 200 / 3, 100])
    assert report["balanced_accuracy"] == pytest.approx(800 / 9)
    assert report["confusions"] == [{"folder": "green", "label": "red", "photos": 1}]
    assert report["calibration_error"] == pytest.approx(abs(report["confidence"] - 500 / 6))
    rows = [line.split() for line in predict("--test-data=new", "--model", model).out.splitlines()]
    assert rows[1][:3] == ["tiny", "6", "83.3"]
    assert ["Class", "photos", "tiny", model.label] in rows
    write_images("new/white", (250, 250, 250), 1)
    assert "support lacks: white" in predict("--test-data=new", code=2).err
    (report,) = predict("--test-data=new", "--unknown", "--format=json").records
    assert (report["classes"][-1]["name"], report["classes"][-1]["accuracy"]) == ("unknown", 100)


def test_names_stay_text(predict):
    Path("support/blue").rename("support/=1+1")
    Path("support/green").rename('support/Zaunkönig, "鷦鷯"')
    Path("support/red").rename("support/a\r=cmd\x1b[2J")
    shutil.copy("new/red/0.png", os.fsdecode(b"@caf\xe9.png"))
    paths = "new/blue/0.png", "new/green/0.png", os.fsdecode(b"@caf\xe9.png")
    rows = read_rows(predict(*paths, "--format", "csv"))
    assert [row["label"] for row in rows] == ["'=1+1", 'Zaunkönig, "鷦鷯"', "a\r=cmd\x1b[2J"]
    assert rows[2]["path"] == "'@caf\\udce9.png"
    assert predict(*paths, "--format", "json").records[0]["label"] == "=1+1"
    assert not {"\r", "\x1b"} & set(predict(*paths).out)


@pytest.mark.parametrize(
    ("paths", "settings", "message"),
    [
        ("absent.jpg", {}, "absent.jpg does not exist"),
        ("empty", {}, "holds no images"),
        ([], {}, "is empty"),
        ("new", {"support": "absent"}, "absent does not exist"),
        ("new", {"support": "support/red"}, "no class directories"),
        ("new", {"support": "single"}, "two or more classes"),
        ("new", {"support": None}, "There are no classes"),
        ("new", {"model": "resnet18"}, "timm/NAME"),
        ("new", {"model": ["a", "b"]}, "Only --test-data"),
        ("new", {"classifier": "svn"}, "Did you mean 'svm'"),
        ("new", {"classifier": "head"}, "takes no features"),
        ("new", {"topk": 2}, "Did you mean 'top_k'"),
        ("new", {"top_k": 0}, "Bad value 0"),
        ("new", {"test_data": "new"}, "not both"),
        ("new", {"symlink": True}, "needs --output-dir"),
        ("new", {"output": "new/red/0.png"}, "no known format"),
        ("new", {"unlabeled": "new"}, "at least 12 images; it has 6"),
    ],
)
def test_usage_errors_come_before_any_work(tiny, workdir, paths, settings, message):
    Path("empty").mkdir()
    write_images("single/red", COLORS["red"], 2)
    with pytest.raises(UsageError, match=message):
        fscli.predict(paths, **{"support": "support", "model": tiny} | settings)
    assert not workdir.exists()
