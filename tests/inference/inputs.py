"""Generated images and features for the tests of `predict`."""

import csv
import io
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from fscli.classifiers._interface import load_classifier
from fscli.inference.decision_rule import RuleFitter
from fscli.inference.encoder import JOINT_FEATURES, EncodedImages
from fscli.inference.head import HeadFitter
from fscli.inference.predictor import Examples, Predictor
from fscli.inference.settings import OutputSettings
from fscli.inference.support_set import SupportSet

COLORS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
NEW_LABELS = ["blue", "blue", "green", "green", "red", "red"]


def write_images(directory, color, count, seed=0):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for index, noise in enumerate(np.random.default_rng(seed).normal(0, 8, (count, 40, 48, 3))):
        pixels = (noise + color).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(Path(directory, f"{index}.png"))


def read_rows(outcome):
    return list(csv.DictReader(io.StringIO(outcome.out, newline="")))


def list_labels(outcome):
    return [record["label"] for record in outcome.records]


def make_clusters(signal, count, ways=20, seed=0, shared=0.0):
    """Unit rows [ways, count, 64]. `shared` is the length of a direction common to all classes."""
    generator = torch.Generator().manual_seed(seed)
    centers = signal * torch.randn(ways, 1, 64, generator=generator) + shared
    return F.normalize(centers + torch.randn(ways, count, 64, generator=generator), dim=-1)


def create_fitter(features, unlabeled=None, classifier="lda"):
    return RuleFitter.create(HeadFitter(load_classifier(classifier)()), "l2", features, unlabeled)


def fit_features(classes, fitter=None, joint=None, text=None, **settings):
    """A predictor without a model, from the features of each class. Class i is named `i`."""
    features = torch.cat(list(classes))
    labels = torch.repeat_interleave(torch.tensor([len(rows) for rows in classes]))
    support = SupportSet(F.normalize(features, dim=1), labels, torch.arange(len(labels)))
    fields = {"features": features, JOINT_FEATURES: joint}
    rule, held_out, weight = (fitter or create_fitter(features)).fit(support, fields, text)
    examples = Examples([""] * len(labels), [], support, held_out)
    names = [str(index) for index in range(len(classes))]
    return Predictor(names, None, rule, examples, OutputSettings(**settings), weight)


def label_features(predictor, classes, joint=None):
    """The answers for the features of each class. An answer's path is its true class."""
    truths = [str(index) for index, rows in enumerate(classes) for _ in range(len(rows))]
    fields = {"features": torch.cat(list(classes)), JOINT_FEATURES: joint}
    return predictor.compute_answers(EncodedImages(truths, [], fields))


def measure_accuracy(answers):
    return np.mean([answer.label == answer.path for answer in answers])


def measure_rejection(answers):
    return np.mean([answer.label == "unknown" for answer in answers])
