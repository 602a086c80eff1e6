"""A result's accuracy for each class, and the classes that it confuses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fscli.images.store import ImageStore
from fscli.reporting.figures.chart import COLORS, GRAY, Chart, create_figure, truncate_label
from fscli.reporting.results import Result

MAX_CLASSES = 24
MAX_PAIRS = 8
THUMBNAIL_COUNT = 3
PRIOR_QUERY_COUNT = 30


class Confusion(NamedTuple):
    actual: int
    predicted: int
    percent: float
    """Of the actual class's queries, in the episodes that held both classes."""


class ClassErrors:
    """Every query of a result, as labels of its split."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.classes, query, names = result.read_arrays("classes", "query", "class_names")
        self.names = [name.decode(errors="replace") for name in names]
        self.rows = query.reshape(len(query), -1)
        self.actual, self.predicted = self._read_labels("truth"), self._read_labels("predictions")

    def _read_labels(self, name: str) -> NDArray:
        (ways,) = self.result.read_arrays(name)
        return np.take_along_axis(self.classes, ways.reshape(len(ways), -1), axis=1)

    def compute_accuracies(self, control: str | None = None) -> dict[int, float]:
        """For each class that had a query, from the lowest up."""
        predicted = self._read_labels(f"controls/{control}") if control else self.predicted
        query_counts = np.bincount(self.actual.ravel())
        correct_counts = np.bincount(self.actual.ravel(), (predicted == self.actual).ravel())
        percents = {
            int(c): float(100 * correct_counts[c] / query_counts[c])
            for c in np.flatnonzero(query_counts)
        }
        return dict(sorted(percents.items(), key=lambda item: item[1]))

    def find_confusions(self) -> list[Confusion]:
        """The worst pairs of classes, each in its worse direction."""
        size, wrong = len(self.names), self.actual != self.predicted
        codes = self.actual[wrong].astype(np.int64) * size + self.predicted[wrong]
        pairs, counts = np.unique(codes, return_counts=True)
        pair_query_counts = np.zeros(len(pairs))
        for other_classes in self.classes.T if len(pairs) else ():
            present = (self.actual.astype(np.int64) * size + other_classes[:, None]).ravel()
            indices = np.searchsorted(pairs, present).clip(max=len(pairs) - 1)
            pair_query_counts += np.bincount(
                indices[pairs[indices] == present], minlength=len(pairs)
            )
        worst: dict[frozenset[int], Confusion] = {}
        # The prior keeps a pair with few queries from ranking first by chance.
        for index in np.argsort(-counts / (pair_query_counts + PRIOR_QUERY_COUNT), kind="stable"):
            pair, percent = (
                divmod(int(pairs[index]), size),
                100 * counts[index] / pair_query_counts[index],
            )
            worst.setdefault(frozenset(pair), Confusion(*pair, float(percent)))
            if len(worst) == MAX_PAIRS:
                break
        return sorted(worst.values(), key=lambda confusion: -confusion.percent)

    def format_confusion(self, confusion: Confusion) -> str:
        actual, predicted = (truncate_label(self.names[label], 18) for label in confusion[:2])
        return f"{actual} → {predicted}: {confusion.percent:.0f}%"


def plot_class_accuracies(errors: ClassErrors, name: str) -> Chart:
    accuracies = errors.compute_accuracies()
    labels, caption = list(accuracies), f"{name}."
    if len(labels) > MAX_CLASSES:
        caption += f" The {MAX_CLASSES // 2} hardest and easiest of {len(labels)} classes."
        labels = labels[: MAX_CLASSES // 2] + labels[-MAX_CLASSES // 2 :]
    figure, positions = create_figure(max(3.6, 0.8 + 0.16 * len(labels))), range(len(labels))
    axes = figure.add_subplot(xlim=(0, 100), xlabel="Accuracy (%)")
    axes.barh(positions, [accuracies[label] for label in labels], 0.68, color=COLORS[0], alpha=0.75)
    if errors.result.generated_count:
        without = errors.compute_accuracies("none")
        axes.plot([without[label] for label in labels], positions, "|", color="#1c2433", mew=1.5)
        caption += " Ticks show the accuracy without generated features."
    axes.axvline(errors.result.summary["accuracy"], color=GRAY, linestyle=":")
    axes.set_yticks(
        positions, [truncate_label(errors.names[label]) for label in labels], fontsize=8
    )
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x")
    return Chart("classes", "Accuracy by class", f"{caption} The line is the mean.", figure)


def plot_confusions(
    errors: ClassErrors, confusions: list[Confusion], store: ImageStore, name: str
) -> Chart:
    split, figure = store.splits[errors.result.protocol.split], create_figure()
    grid = figure.add_gridspec(MAX_PAIRS // 2, 2, wspace=0.1)
    gap = np.full((store.size, max(1, store.size // 16), 3), 255, np.uint8)
    for index, confusion in enumerate(confusions):
        is_confused = (errors.actual == confusion.actual) & (
            errors.predicted == confusion.predicted
        )
        rows, error_counts = np.unique(errors.rows[is_confused], return_counts=True)
        sides = rows[np.argsort(-error_counts)], np.flatnonzero(split.labels == confusion.predicted)
        left, right = (
            [
                part
                for row in side[:THUMBNAIL_COUNT]
                for part in (store.pixels[split.start + row], gap)
            ]
            for side in sides
        )
        axes = figure.add_subplot(grid[index])
        axes.imshow(np.hstack([*left, *[gap] * 7, *right]), interpolation="lanczos")
        middle = np.hstack([*left, *[gap] * 3]).shape[1]
        axes.text(middle, store.size / 2, "→", color=GRAY, ha="center", va="center")
        axes.set_title(errors.format_confusion(confusion), fontsize=8.5)
        axes.set_axis_off()
    caption = (
        f"{name}. The share of one class's queries taken for the other, in episodes with both. "
        "Left: the images mistaken most often. Right: the class they were taken for."
    )
    return Chart("confusions", "Most confused classes", caption, figure)
