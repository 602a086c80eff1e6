"""The accuracy and calibration of `predict` on class directories, over random choices of support.

python -m tests.benchmarks.predict_accuracy DIRECTORY [--classes 3::4] [--photos 15] [--text-prior]

Features are cached in the workspace, so only the first run takes long.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from fscli.config.resolver import Request
from fscli.inference.encoder import JOINT_FEATURES
from fscli.inference.fitting import PredictorBuilder
from fscli.inference.input_files import read_labeled_images
from fscli.inference.opening import get_cache_directory
from fscli.inference.selection import select_informative, select_representatives
from fscli.inference.settings import OutputSettings
from fscli.runtime.devices import Runtime
from fscli.store.workspace import Workspace
from tests.inference.inputs import (
    create_fitter,
    fit_features,
    label_features,
    measure_accuracy,
    measure_rejection,
)

SHOTS = (1, 2, 5)
BUDGET = 30


@dataclass(frozen=True)
class Draw:
    """The row numbers of each class: in the support, and to label."""

    support: list
    queries: list

    @classmethod
    def sample(cls, classes, shots):
        shuffled = [rows[torch.randperm(len(rows))] for rows in classes]
        return cls([rows[:shots] for rows in shuffled], [rows[shots:] for rows in shuffled])


def gather(features, classes):
    return [features[rows] for rows in classes]


def score(predictor, features, queries, joint=None):
    """Accuracy, and its distance from the mean confidence."""
    joint = None if joint is None else joint[torch.cat(queries)]
    answers = label_features(predictor, gather(features, queries), joint)
    accuracy = 100 * measure_accuracy(answers)
    return accuracy, 100 * fmean(answer.confidence for answer in answers) - accuracy


def measure_draw(features, draw):
    support = gather(features, draw.support)
    predictor = fit_features(support)
    accuracy, bias = score(predictor, features, draw.queries)
    row = {"accuracy": accuracy, "gap": abs(bias), "bias": bias}
    # An uneven pool keeps a fraction u² of each class, for u uniform: a third on average.
    uneven = [rows[: max(1, int(len(rows) * torch.rand(()) ** 2))] for rows in draw.queries]
    for name, pool in (("unlabeled", draw.queries), ("uneven", uneven)):
        if sum(map(len, pool)) >= 12:
            adapted = fit_features(support, create_fitter(support[0], features[torch.cat(pool)]))
            accuracy, bias = score(adapted, features, pool)
            row[f"{name} gain"] = accuracy - score(predictor, features, pool)[0]
            row |= {f"{name} gap": abs(bias), f"{name} bias": bias} if name == "unlabeled" else {}
    if len(support[0]) > 1:
        queries = gather(features, draw.queries)
        answers = label_features(replace(predictor, settings=OutputSettings(coverage=0.9)), queries)
        row["coverage"] = 100 * fmean(a.path in a.prediction_set for a in answers)
        row["set size"] = fmean(len(a.prediction_set) for a in answers)
        order, count = torch.randperm(len(support)).tolist(), min(10, len(support) // 2)
        predictor = fit_features([support[index] for index in order[:count]], unknown=True)
        for name, indices in (("known", order[:count]), ("other", order[count:])):
            answers = label_features(predictor, [queries[index] for index in indices])
            row[f"{name} rejected"] = 100 * measure_rejection(answers)
    return row


def measure_text_draw(fields, text, draw):
    features, joint = fields["features"], fields[JOINT_FEATURES]
    support, support_joint = gather(features, draw.support), joint[torch.cat(draw.support)]
    row = {"accuracy": score(fit_features(support), features, draw.queries)[0]}
    for name, names in (("names", text), ("shuffled names", text[torch.randperm(len(text))])):
        predictor = fit_features(support, None, support_joint, names)
        accuracy, bias = score(predictor, features, draw.queries, joint)
        row[f"{name} gain"] = accuracy - row["accuracy"]
        row |= {"gap": abs(bias), "bias": bias} if names is text else {}
    return row


def measure_selection(features, labels):
    """On a random four fifths, the accuracy on the images that are left. Missed classes count."""
    kept = torch.randperm(len(labels))[: len(labels) * 4 // 5]
    features, labels = features[kept], labels[kept]

    def label_the_rest(rows):
        is_labeled = torch.isin(torch.arange(len(labels)), torch.tensor(rows))
        present = labels[is_labeled].unique()
        predictor = fit_features([features[is_labeled & (labels == c)] for c in present])
        predictor = replace(predictor, settings=OutputSettings(top_k=2))
        rest = torch.nonzero(~is_labeled)[:, 0]
        answers = label_features(predictor, [features[rest]])
        predicted = present[[int(answer.label) for answer in answers]]
        return 100 * float((predicted == labels[rest]).float().mean()), rest, answers

    first = select_representatives(features, BUDGET)
    accuracy, rest, answers = label_the_rest(first)
    margins = torch.tensor([a.confidence - a.top[1].confidence for a in answers])
    similarities = torch.tensor([a.similarity for a in answers])
    second = rest[select_informative(features[rest], margins, similarities, BUDGET)]
    return {
        "random": label_the_rest(list(range(BUDGET)))[0],
        "selected": accuracy,
        "then random": label_the_rest(first + rest[:BUDGET].tolist())[0],
        "then selected": label_the_rest(first + second.tolist())[0],
    }


def print_means(title, rows):
    names = dict.fromkeys(name for row in rows for name in row)
    means = (f"{name} {fmean(row[name] for row in rows if name in row):.1f}" for name in names)
    print(f"{title}: {', '.join(means)}", flush=True)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--classes", default=":", help="a slice of the sorted classes")
    parser.add_argument("--photos", type=int, help="take the first ones of each class")
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--text-prior", action="store_true", help="measure that option instead")
    arguments = parser.parse_args()

    chosen = slice(*(int(part) if part else None for part in arguments.classes.split(":")))
    found = list(read_labeled_images([arguments.directory]).items())[chosen]
    paths = {name: files[: arguments.photos] for name, files in found}
    settings = {"precision": arguments.precision, "text_prior": arguments.text_prior}
    builder = PredictorBuilder.create(
        Request.collect("predict", None, settings),
        None,
        Runtime.choose(None, arguments.precision),
        get_cache_directory(Workspace()),
    )
    fields = builder.encoder.encode(
        [path for files in paths.values() for path in files], "Reading the images"
    ).fields
    features, sizes = fields["features"], [len(files) for files in paths.values()]
    labels = torch.repeat_interleave(torch.tensor(sizes))
    classes, text = torch.arange(len(labels)).split(sizes), None
    if builder.text_model:
        text = builder.text_model.encode_classes({name: [] for name in paths})
        is_correct = (fields[JOINT_FEATURES] @ text.T).argmax(dim=1) == labels
        print(f"Names alone: accuracy {100 * is_correct.float().mean():.1f}")
    for shots in SHOTS:
        torch.manual_seed(shots)
        draws = [Draw.sample(classes, shots) for _ in range(arguments.draws)]
        rows = [
            measure_draw(features, draw) if text is None else measure_text_draw(fields, text, draw)
            for draw in draws
        ]
        print_means(f"{shots} a class", rows)
    if text is None:
        rounds = range(arguments.draws // 2)
        print_means(f"{BUDGET} labels", [measure_selection(features, labels) for _ in rounds])


if __name__ == "__main__":
    main()
