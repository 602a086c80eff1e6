"""A t-SNE map of real and generated features: VTL's figure 3 and MFGN's figure 4."""

import numpy as np
import torch
from sklearn.manifold import TSNE

from fscli.features.format import FeatureSet
from fscli.features.generated import GeneratedFeatures
from fscli.reporting.figures.chart import COLORS, Chart, create_figure, truncate_label
from fscli.store.artifacts import Artifact

CLASS_COUNT = 5
REAL_COUNT = 40
SUPPORT_COUNT = 3
MAX_GENERATED_COUNT = 8
MIN_DISTINCT_COUNT = 4


def plot_embedding(augmented: Artifact, features: Artifact, split_name: str, name: str) -> Chart:
    split, generated = FeatureSet(features).splits[split_name], GeneratedFeatures(augmented)
    rng, total = np.random.default_rng(0), len(split.class_names)
    classes = np.sort(rng.permutation(total)[:CLASS_COUNT])
    count = min(MAX_GENERATED_COUNT, generated.generation.per_image)
    sample = generated.make_sampler(split_name, count, torch.device("cpu"))
    groups = []
    for label in classes:
        rows = torch.from_numpy(rng.permutation(np.flatnonzero(split.labels == label))[:REAL_COUNT])
        groups += [split.features[rows], sample(rows[:SUPPORT_COUNT]).flatten(0, 1)]
    points = torch.cat(groups).numpy()
    # Copies of a generated row would attract one another and form a cluster of their own.
    distinct, inverse = np.unique(points, axis=0, return_inverse=True)
    if len(distinct) >= MIN_DISTINCT_COUNT:
        points = distinct
    else:
        inverse = np.arange(len(points))
    # PCA initialization fails on features that are constant or have one dimension.
    tsne = TSNE(perplexity=min(30, len(points) / 4), init="random", max_iter=500, random_state=0)
    embedded = tsne.fit_transform(points)[inverse.ravel()]
    parts = np.split(embedded, np.cumsum([len(group) for group in groups])[:-1])

    figure, handles = create_figure(), []
    axes = figure.add_subplot(xticks=[], yticks=[], frame_on=False)
    for real, synthetic, color in zip(parts[::2], parts[1::2], COLORS, strict=False):
        axes.plot(*real[SUPPORT_COUNT:].T, "o", ms=4.5, color=color, alpha=0.35, mew=0)
        for source, target in zip(
            real[:SUPPORT_COUNT].repeat(count, axis=0), synthetic, strict=True
        ):
            axes.plot(*np.stack([source, target]).T, color=color, alpha=0.3, linewidth=0.6)
        axes.plot(*synthetic.T, "x", ms=5, color=color, mew=1.1, zorder=3)
        handles += axes.plot(
            *real[:SUPPORT_COUNT].T, "o", ms=6.5, color=color, mec="#1c2433", zorder=4
        )
    names = [truncate_label(split.class_names[label], 20) for label in classes]
    figure.legend(handles, names, loc="outside right center")
    caption = (
        f"{name}. t-SNE of {len(classes)} {split_name} classes. Dots are real images, and crosses "
        "were generated from the ringed ones."
    )
    return Chart("tsne", f"Real and {augmented.settings['method']} features", caption, figure)
