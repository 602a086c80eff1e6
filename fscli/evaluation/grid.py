"""The settings of `eval-episodes`, and the configurations that their lists stand for."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from fscli.classifiers import CLASSIFIERS
from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Request, Resolved, resolve
from fscli.errors import UsageError
from fscli.evaluation.episode_shape import EpisodeShape
from fscli.evaluation.evaluator import EvaluationConfig
from fscli.evaluation.limits import check_config
from fscli.evaluation.protocols import LARGEST_VARIABLE_SHAPE, ProtocolName, SamplingConfig
from fscli.evaluation.transforms import parse_steps
from fscli.features.format import Domain
from fscli.features.generated import Generation
from fscli.runtime.devices import Precision
from fscli.settings import Added, ListOf, Options, Proportion, Seed, Values, parse_list
from fscli.store.provenance import DEFAULT_EVALUATION

MAX_WAYS = 1000


class Grid(Options):
    ways: ListOf[Literal["all"] | Annotated[int, Field(ge=2, le=MAX_WAYS)]] = Field(
        (5,), min_length=1
    )
    """Classes in an episode, or `all` of the split."""
    shots: ListOf[Annotated[int, Field(ge=1, le=500)]] = Field((1,), min_length=1)
    """Support images of each."""
    queries: int = Field(15, ge=1, le=500)
    """Query images of each."""
    imbalance: float = Field(0, ge=0)
    """Above 0, the Dirichlet concentration of the classes' shares of the queries. 2 is usual."""
    protocol: Annotated[ProtocolName, Added("standard")] = "standard"
    """`meta-dataset` samples ways and shots; `generalized` adds the base classes to an episode."""
    exclude_copies: Annotated[bool, Added(False)] = True
    """Keep the copies of a support image out of its episode's queries."""
    fit_on: Annotated[Domain, Added("target")] = "source"
    """Across data sets, use the base and val classes of the training data or the scored data."""
    episodes: int = Field(2000, ge=2, le=1_000_000)
    """How many."""
    seed: Seed = 0
    """With the labels and the shape, it alone decides the episodes."""
    split: Literal["novel", "val", "base"] = "novel"
    """Choose settings on `val`, and keep `novel` for the final figure."""
    classifier: ListOf[str] = ()
    """See `fscli list classifiers`, or give FILE.py:Class. By default the method's own."""
    transform: ListOf[str] = ()
    """auto, or none, l2, power, center or whiten joined by `+`. By default the method's, or l2."""
    per_image: ListOf[Annotated[int, Field(ge=0)]] = ()
    """How many of each image's generated features to use. By default all."""
    generated_weight: Literal["auto", "equal"] | Proportion = "auto"
    """Their share of a class's weight. `auto` chooses it on val; `equal` is the papers' way."""
    verdict: bool = True
    """Also score the episodes without generated features, and with noise in their place."""
    precision: Precision = "auto"
    """For a model's own head. Classifiers always work in fp32."""


def register_classifiers(request: Request) -> Request:
    """Import the classifiers that the request names, and give them their stored names."""
    references = list(dict.fromkeys(parse_list(request.get("classifier", ()))))
    names = [CLASSIFIERS.register(reference) for reference in references]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UsageError(f"Two classifiers have the name {repeated.pop()}. Rename one.")
    return request.replace_values(classifier=names)


def resolve_classifier(request: Request, name: str, others: Sequence[str] = ()) -> Resolved:
    """The grid, with one classifier. A setting may be meant for any of the `others` instead."""
    also_valid = [key for other in others for key in load_classifier(other).Settings.names()]
    return resolve(request, [Grid], {"classifier": load_classifier(name)}, also_valid=also_valid)


def list_samplings(grid: Grid, class_count: int = 2) -> list[SamplingConfig]:
    """`class_count` is that of the split, for `ways=all`."""
    if "all" in grid.ways and class_count > MAX_WAYS:
        raise UsageError(
            f"--ways all means {class_count:,} ways here, past the limit of {MAX_WAYS:,}."
        )
    if grid.protocol == "generalized" and grid.split == "base":
        raise UsageError("--protocol generalized needs --split novel or val, but got base.")
    ways = (max(2, class_count) if value == "all" else value for value in grid.ways)
    pairs = dict.fromkeys(itertools.product(ways, grid.shots))
    shapes = [EpisodeShape(*pair, grid.queries, grid.imbalance) for pair in pairs]
    return [
        SamplingConfig(
            grid.split, grid.protocol, shape, grid.episodes, grid.seed, grid.exclude_copies
        )
        for shape in ([LARGEST_VARIABLE_SHAPE] if grid.protocol == "meta-dataset" else shapes)
    ]


def list_configs(
    request: Request, model_evaluation: Values, generation: Generation | None, class_count: int = 2
) -> dict[EvaluationConfig, Resolved]:
    """In an order that lets neighbors share their episodes and their controls."""
    request = register_classifiers(request)
    default = _get_default_evaluation(model_evaluation, generation, "classifier" in request)
    names = request.get("classifier") or [default["classifier"]]
    resolved = {name: resolve_classifier(request, name, names) for name in names}
    grid, configs = resolved[names[0]].get(Grid), {}
    _check_shape_is_unset(grid, resolved[names[0]])
    for sampling, name in itertools.product(list_samplings(grid, class_count), names):
        classifier, options = load_classifier(name), resolved[name].component_options["classifier"]
        transforms = grid.transform or [
            default["transform"] if name == default["classifier"] else classifier.default_transform
        ]
        if not classifier.takes_features:
            if len(names) < 2 and set(grid.transform) - {"none"}:
                raise UsageError(
                    f"The classifier {name} takes no transform. Name another --classifier."
                )
            transforms = ["none"]
        default_count = generation.get_default_count(sampling.shape.shots) if generation else 0
        for transform, count in itertools.product(transforms, grid.per_image or [default_count]):
            config = EvaluationConfig(
                sampling, name, options, "+".join(parse_steps(transform)), count
            )
            check_config(config, generation)
            configs[config] = resolved[name]
    return configs


def _check_shape_is_unset(grid: Grid, resolved: Resolved) -> None:
    """A recipe's shape is ignored under `meta-dataset`, so that any recipe can run under it."""
    names = (field.name for field in dataclasses.fields(EpisodeShape))
    given = [name for name in names if resolved.origins[name] in ("call", "flag")]
    if grid.protocol == "meta-dataset" and given:
        raise UsageError(
            f"--protocol meta-dataset samples each episode's shape. Omit --{given[0]}."
        )


def _get_default_evaluation(
    model_evaluation: Values, generation: Generation | None, overridden: bool
) -> Values:
    """The generator's classifier and transform, else the model's if that takes generated rows."""
    if generation is None:
        return model_evaluation
    name = model_evaluation["classifier"]
    usable = (overridden and not CLASSIFIERS.can_load(name)) or load_classifier(name).takes_features
    return generation.evaluation or (model_evaluation if usable else DEFAULT_EVALUATION)
