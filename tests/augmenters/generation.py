"""Running `augment` on bare feature files, and reading what it generated."""

import torch

import fscli
from fscli.augmenters._interface import load_augmenter
from fscli.features.generated import GeneratedFeatures
from tests.feature_files import write_features

CPU = torch.device("cpu")


def run_augment(path, splits, name, **settings):
    if "steps" in load_augmenter(name).Settings.names():
        settings = {"steps": 20, "hidden": 16} | settings
    settings = {"per_image": 4, "device": "cpu"} | settings
    return fscli.augment(write_features(path, splits), method=name, **settings)


def sample_generated(artifact, rows, count=4):
    return GeneratedFeatures(artifact).make_sampler("novel", count, CPU)(torch.as_tensor(rows))
