"""Statistical properties, on generated features."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fscli.classifiers._interface import load_classifier
from fscli.inference.calibration import find_set_threshold
from fscli.inference.selection import select_informative, select_representatives
from fscli.inference.support_set import SupportSet
from tests.inference.inputs import (
    create_fitter,
    fit_features,
    label_features,
    make_clusters,
    measure_accuracy,
    measure_rejection,
)


@pytest.mark.parametrize("classifier", ["lda", "svm", "euclidean"])
@pytest.mark.parametrize("signal", [0, 0.4, 2])
def test_confidence_follows_accuracy_from_chance_to_certainty(signal, classifier):
    rows = make_clusters(signal, 50)
    predictor = fit_features(rows[:, :10], create_fitter(rows[0], classifier=classifier))
    answers = label_features(predictor, rows[:, 10:])
    confidence = np.mean([answer.confidence for answer in answers])
    assert confidence == pytest.approx(measure_accuracy(answers), abs=0.06)


def test_prediction_sets_have_their_coverage():
    rows = make_clusters(0.4, 70)
    answers = label_features(fit_features(rows[:, :20], coverage=0.9), rows[:, 20:])
    assert measure_accuracy(answers) < 0.8
    assert np.mean([a.path in a.prediction_set for a in answers]) == pytest.approx(0.9, abs=0.04)
    assert find_set_threshold(torch.arange(1, 20) / 32, 0.9) == 2 / 32


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_false_rejection_rate_holds(rate):
    rows = make_clusters(2, 65)
    predictor = fit_features(rows[:, :25], unknown=True, false_rejection_rate=rate)
    assert measure_rejection(label_features(predictor, rows[:, 25:])) == pytest.approx(
        rate, rel=0.5
    )
    assert measure_rejection(label_features(predictor, make_clusters(2, 9, seed=1))) > 0.95


def test_few_images_of_one_class_are_not_rejected_too_often():
    classes = make_clusters(2, 30, ways=25)[:, None]
    answers = [label_features(fit_features(c[:, :4], unknown=True), c[:, 4:]) for c in classes]
    assert np.mean(list(map(measure_rejection, answers))) <= 0.05


def test_a_large_class_neither_takes_nor_rejects_the_images_of_small_ones():
    shares, rejections = [], []
    for seed in range(5):
        rows = make_clusters(0.6, 70, ways=5, seed=seed, shared=1)
        support = [rows[0, :40], *rows[1:, :1]]
        shares += [a.label == "0" for a in label_features(fit_features(support), rows[:, 40:])]
        rejections += label_features(fit_features(support, unknown=True), rows[1:, 40:])
    assert np.mean(shares) == pytest.approx(0.2, abs=0.06)
    assert measure_rejection(rejections) < 0.12


def test_a_fold_holds_out_whole_groups_and_every_class_stays():
    labels, groups = torch.tensor([0, 0, 0, 0, 1, 1, 2, 2]), torch.tensor([0, 1, 0, 3, 4, 4, 6, 7])
    folds = list(SupportSet(torch.eye(8), labels, groups).iterate_folds())
    assert [rows.tolist() for rows, _ in folds] == [[0, 2, 6], [1, 7], [3]]
    for rows, rest in folds:
        assert rest.counts.all()
        assert not rest.features[:, rows].any()


def test_a_transductive_classifier_is_calibrated_among_the_queries(monkeypatch):
    rows, kind, queries = make_clusters(1, 5), load_classifier("soft-kmeans"), []
    fit, query = kind.fit, rows[:, 2:].flatten(0, 1)
    monkeypatch.setattr(kind, "fit", lambda self, e: queries.append(e.query[0]) or fit(self, e))
    features = rows[:, :2].flatten(0, 1)
    support = SupportSet(features, torch.arange(20).repeat_interleave(2), torch.arange(40))
    fitter = create_fitter(features, classifier="soft-kmeans")
    fitter.fit(support, {"features": features}, query=query)
    for fold in queries[:2]:
        torch.testing.assert_close(fold[20:], query)


@pytest.mark.parametrize(("shots", "is_uneven", "min_gain"), [(1, False, 0.1), (5, True, -0.005)])
def test_unlabeled_images_help_with_other_images(shots, is_uneven, min_gain):
    rows = make_clusters(0.7, 85, shared=0.5)
    pool = torch.cat([r[45 : 46 + 2 * i] if is_uneven else r[45:] for i, r in enumerate(rows)])
    plain, adapted = (
        measure_accuracy(label_features(fit_features(rows[:, :shots], fitter), rows[:, 5:45]))
        for fitter in (None, create_fitter(rows[0], pool))
    )
    assert adapted - plain > min_gain


@pytest.mark.parametrize("shots", [1, 3])
def test_meaningful_names_help_and_meaningless_ones_change_nothing(shots):
    rows, joint = make_clusters(0.4, 40), make_clusters(0.5, 240, seed=1)
    text = 30 * F.normalize(joint[:, 40:].mean(dim=1), dim=1)
    support, queries = joint[:, :shots].flatten(0, 1), joint[:, 5:40].flatten(0, 1)
    plain, meaningful, meaningless = (
        label_features(fit_features(rows[:, :shots], None, support, t), rows[:, 5:], queries)
        for t in (None, text, text.roll(1, dims=0))
    )
    assert measure_accuracy(meaningful) > measure_accuracy(plain) + 0.2
    assert meaningless == plain


def test_the_first_selection_covers_every_class_the_largest_first():
    sizes = torch.tensor([12, 60, 15, 30, 20])
    rows = torch.cat([r[:size] for r, size in zip(make_clusters(2, 60, 5), sizes, strict=True)])
    labels = torch.repeat_interleave(sizes)
    assert labels[select_representatives(rows, 5)].tolist() == [1, 3, 4, 2, 0]


def test_the_next_selection_has_unfamiliar_and_unsure_images():
    indices = torch.arange(100)
    selected = select_informative(make_clusters(0, 100, 1)[0], indices / 100, -indices / 100, 6)
    assert len(set(selected)) == 6
    assert min(selected[:2]) >= 90
    assert max(selected[2:]) < 20
