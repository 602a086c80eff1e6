"""Refusing, before any work, a configuration that its classifier or generator cannot run."""

from fscli.classifiers._interface import load_classifier
from fscli.errors import UsageError
from fscli.evaluation.evaluator import EvaluationConfig
from fscli.features.generated import Generation

MAX_LABEL_ELEMENTS = 100_000_000
"""Ways × rows of one episode. A solver holds about ten float32 matrices of this size."""
MAX_GENERATED_ELEMENTS = 500_000_000
"""Generated rows × dimensions of one episode."""


def check_config(config: EvaluationConfig, generation: Generation | None) -> None:
    name, count, sampling = config.classifier, config.count, config.sampling
    classifier, available = load_classifier(name), generation.per_image if generation else 0
    if count > available:
        raise UsageError(
            f"per_image is {count}, but there are {available} generated features an image. Run "
            f"`fscli augment --per-image {count}`, or in a recipe set augment.per_image={count}."
        )
    if count and not classifier.takes_features:
        raise UsageError(
            f"The classifier {name} takes no generated features. Name another --classifier, "
            "or in a recipe set augment.method=none."
        )
    if sampling.protocol != "standard" and not classifier.takes_features:
        raise UsageError(
            f"The classifier {name} needs equally many support images of each class, which "
            f"--protocol {sampling.protocol} does not give. Name another --classifier."
        )
    shape = sampling.shape
    queries = shape.queries if classifier.transductive else 0
    rows = shape.ways * (shape.shots * (1 + count) + queries)
    if classifier.has_dense_labels and shape.ways * rows > MAX_LABEL_ELEMENTS:
        raise UsageError(
            f"The classifier {name} would fit {shape.ways:,} ways to {rows:,} rows, past its "
            f"limit of {MAX_LABEL_ELEMENTS:,} for ways × rows. Lower --ways or --shots, or use "
            "--classifier prototype or euclidean."
        )


def check_generated_size(config: EvaluationConfig, dimensions: int) -> None:
    shape = config.sampling.shape
    rows = shape.ways * shape.shots * config.count
    if rows * dimensions > MAX_GENERATED_ELEMENTS:
        raise UsageError(
            f"An episode would hold {rows:,} generated features of {dimensions:,} dimensions, past "
            f"the limit of {MAX_GENERATED_ELEMENTS:,} values. Lower --per-image, --shots or --ways."
        )
