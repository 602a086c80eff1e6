"""What `predict` returns. Confidences are probabilities, and accuracy is in percent."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Guess:
    label: str
    confidence: float


@dataclass(frozen=True, slots=True)
class Answer:
    path: str
    """Empty for a PIL image or an array."""
    label: str
    confidence: float
    """That of the best class, also where the label is `unknown`."""
    nearest: str | None
    """The most similar support image. None without a support."""
    similarity: float | None
    """The cosine to it."""
    top: list[Guess]
    transductive: bool
    """Whether the label depends on the other images that were labeled with this one."""
    prediction_set: list[str] | None = None
    """With `coverage`, the classes that cannot be ruled out, best first."""


@dataclass(frozen=True)
class HeldOutAnswer:
    path: str
    label: str
    confidence: float
    folder: str
    """The class that the support gives the image."""


@dataclass(frozen=True)
class Confusion:
    folder: str
    """The true class."""
    label: str
    photos: int


@dataclass(frozen=True)
class SelfCheck:
    """Each support image, labeled from the others."""

    accuracy: float
    confusions: list[Confusion]
    answers: list[HeldOutAnswer]


def count_confusions(pairs: Iterable[tuple[str, str]]) -> list[Confusion]:
    """From pairs of a true class and a predicted label, the most frequent error first."""
    counts = Counter(pair for pair in pairs if pair[0] != pair[1])
    return [Confusion(*pair, count) for pair, count in counts.most_common()]
