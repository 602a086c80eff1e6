"""The settings that `predict`, `fit` and `select-samples` share."""

from collections.abc import Sequence

from pydantic import Field

from fscli.classifiers import CLASSIFIERS
from fscli.classifiers._interface import load_classifier
from fscli.config.resolver import Layer, Request, Resolved, resolve
from fscli.errors import UsageError, make_unknown_name_error
from fscli.evaluation.transforms import parse_steps
from fscli.images.views import Views
from fscli.inference.predictions import UNKNOWN
from fscli.runtime.devices import Precision
from fscli.settings import Options, PathText, Values

DEFAULT_CLASSIFIER = "lda"
DEFAULT_MODEL, DEFAULT_SIZE = "timm/vit_small_patch14_dinov2.lvd142m", 224
ANSWER_SETTINGS = {"top_k", "unknown", "false_rejection_rate", "coverage"}


class FitSettings(Views):
    """What a predictor fixes."""

    classifier: str = DEFAULT_CLASSIFIER
    """See `fscli list classifiers`. It gets features of unit length."""
    transform: str = "l2"
    """Steps such as power+center, before features get unit length. By default the model's."""
    generated_weight: float = Field(0, ge=0, le=1)
    """The share of a class's weight for features from the generator of an mfgn or vtl model."""
    size: int | None = Field(None, ge=8, le=2048)
    """The resolution of a timm model: 224 for the default one, else its own."""
    text_prior: bool = False
    """Use the class names as a prior, through an image-text model."""
    text_model: PathText = "google/siglip2-base-patch16-224"
    """A SigLIP or CLIP model for transformers: a hub name or a directory."""


class OutputSettings(Options):
    """What each use of a predictor can change."""

    top_k: int = Field(1, ge=1)
    """How many labels to give for each image."""
    unknown: bool = False
    """Answer `unknown` for an image that is far from the support."""
    false_rejection_rate: float = Field(0.05, gt=0, le=0.5)
    """The fraction of the known classes' images that `unknown` may reject. It implies `unknown`."""
    coverage: float | None = Field(None, ge=0.5, lt=1)
    """Give prediction sets that hold the true class with this probability."""
    skip_unreadable: bool = False
    """Go on without the files that cannot be read."""
    precision: Precision = "auto"
    """`auto` is the fastest arithmetic for the hardware, and `fp32` the exact one."""

    def override(self, settings: Values) -> "OutputSettings":
        """With other values for any of the settings that need no other features."""
        for name in settings.keys() - ANSWER_SETTINGS:
            raise make_unknown_name_error("setting", name, ANSWER_SETTINGS)
        return resolve_output_settings(Request.collect("predict", None, settings), self.values())

    def check_support(self, class_names: list[str], is_testable: bool) -> None:
        """`is_testable` says whether any support image can be held out."""
        if len(class_names) < 2 and not self.unknown:
            raise UsageError(
                f"The support has only the class '{class_names[0]}'. Give two or more classes, "
                "or add --unknown to find the images that are unlike it."
            )
        if self.unknown and UNKNOWN in class_names:
            raise UsageError(f"With --unknown, no class can be named '{UNKNOWN}'. Rename it.")
        if not is_testable and (self.unknown or self.coverage):
            raise make_untestable_error("--unknown" if self.unknown else "--coverage")


def make_untestable_error(purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs a class with two or more photos that are not near-copies of each other, "
        "and the support has none."
    )


def resolve_settings(request: Request, defaults: Sequence[Layer] = ()) -> Resolved:
    name = CLASSIFIERS.register(request.get("classifier", DEFAULT_CLASSIFIER))
    classifier = load_classifier(name)
    if not classifier.takes_features:
        raise UsageError(
            f"--classifier {name} takes no features, and predict has no other input. "
            f"Choose another, such as {DEFAULT_CLASSIFIER}."
        )
    resolved = resolve(
        request.replace_values(classifier=name),
        [FitSettings, OutputSettings],
        {"classifier": classifier},
        defaults=[*defaults, _get_implied_settings(request)],
    )
    parse_steps(resolved.get(FitSettings).transform)
    return resolved


def resolve_output_settings(request: Request, stored: Values) -> OutputSettings:
    """For a fitted predictor, whose `stored` settings are the defaults."""
    if fixed := [name for name in request if name in FitSettings.names()]:
        raise UsageError(
            f"A predictor has '{fixed[0]}' fixed at {stored[fixed[0]]!r}. "
            "Run `fscli fit` on its support to change it."
        )
    defaults = [Layer("predictor", stored), _get_implied_settings(request)]
    return resolve(request, [OutputSettings], defaults=defaults).get(OutputSettings)


def _get_implied_settings(request: Request) -> Layer:
    return Layer("implied", {"unknown": True} if "false_rejection_rate" in request else {})
