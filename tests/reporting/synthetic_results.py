"""Artifacts with real manifests and provenance, whose accuracies are given instead of computed."""

import json
import re

import numpy as np

import fscli
from fscli.evaluation.results import write_episodes
from fscli.evaluation.statistics import estimate_mean
from fscli.evaluation.verdict import compare_with_controls
from fscli.store.artifacts import compute_fingerprint
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace

EPISODE_COUNT = 50
EPISODE_DIFFICULTY = np.random.default_rng(0).normal(0, 8, EPISODE_COUNT)


def sample_accuracies(mean, noise=2.0):
    """With exactly this mean, which also seeds the noise."""
    values = EPISODE_DIFFICULTY + np.random.default_rng(int(1000 * mean)).normal(0, noise, 50)
    return values - values.mean() + mean


def create_artifact(kind, label, settings, summary, inputs=None, force=False, **plan):
    def write(pending):
        if force:
            (pending.payload / "noise").write_text("as from a nondeterministic device")
        return summary

    return Workspace(force=force).get_or_create(
        Plan(kind, label, settings, inputs or {}, **plan), write
    )


def create_data(name="birds", images=None, seed=None, summary=(), **settings):
    images, settings = images or name, {"size": 84, "split": "seeded", "seed": seed} | settings
    summary = {"name": name, "source_id": images, "split": settings["split"], **dict(summary)}
    content = compute_fingerprint(images, seed, settings.get("fold"))
    return create_artifact("data", name, settings, summary, content=content)


def create_model(method="protonet", data=None, init=None, summary=(), plan=(), **settings):
    defaults = {"method": method, "backbone": "conv4", "epochs": 10, "train_on": "base", "seed": 0}
    settings = defaults | settings
    summary = {"backbone": settings["backbone"], "parameters": 113_088, **dict(summary)}
    inputs = {"data": data or create_data()} | ({"init": init} if init else {})
    plan = {"content": init.digest if init else "", "execution": {"hardware": "CPU"}, **dict(plan)}
    return create_artifact("model", method, settings, summary, inputs, **plan)


def create_features(model=None, data=None, summary=(), **settings):
    model = model or create_model()
    summary = {"views": 1, "seen_classes": {"novel": 0}, **dict(summary)}
    inputs = {"data": data or model.input("data"), "model": model}
    return create_artifact("features", model.label, settings, summary, inputs, content=model.digest)


def create_frozen_features(weights="a"):
    frozen = {"backbone": "vit", "parameters": 5_700_000}
    summary = {"views": 1, "seen_classes": {"novel": 0}, "frozen_model": frozen}
    return create_artifact("features", "vit", {}, summary, {"data": create_data()}, content=weights)


def create_imported_features(name):
    inputs = {"data": create_data()}
    return create_artifact("features", name, {}, {"name": name}, inputs, content=name)


def create_augmented(source=None, method="mfgn", seed=0, plan=(), **settings):
    settings = {"method": method, "per_image": 5, "seed": seed} | settings
    inputs = {"features": _resolve_features(source)}
    return create_artifact("augmented", method, settings, {}, inputs, **dict(plan))


def create_result(
    source=None, accuracy=60.0, controls=(), summary=(), plan=(), arrays=(), **settings
):
    """`source` is a model, features or augmented features. `controls` are none's and noise's."""
    source = source if source and source.kind == "augmented" else _resolve_features(source)
    accuracies, *controls = (
        sample_accuracies(value) if np.isscalar(value) else value for value in (accuracy, *controls)
    )
    shape = {"ways": 5, "shots": 1, "queries": 15, "imbalance": 0.0, "split": "novel", "seed": 0}
    shape |= {"episodes": len(accuracies), "protocol": "standard"}
    is_augmented = source.kind == "augmented"
    procedure = {"classifier": "prototype", "transform": "l2", "per_image": 5 * is_augmented}
    settings = (
        shape | procedure | ({"generated_weight": "equal"} if is_augmented else {}) | settings
    )
    images_id, by_name = (
        source.provenance.data.digest,
        dict(zip(("none", "noise"), controls, strict=False)),
    )

    def write(pending):
        outcomes = {k: (np.zeros(1), values) for k, values in {None: accuracies, **by_name}.items()}
        write_episodes(pending, dict(arrays), {}, outcomes)
        return {
            **dict(zip(("accuracy", "ci95"), estimate_mean(accuracies), strict=True)),
            **{name: settings[name] for name in ("ways", "shots", "protocol")},
            "classes": 20,
            "transductive": False,
            "weight": "equal" if is_augmented else None,
            "verdict": compare_with_controls(accuracies, by_name, False) if by_name else None,
            "images_id": images_id,
            "episodes_id": compute_fingerprint(images_id, [settings[name] for name in shape]),
            **dict(summary),
        }

    plan = Plan("result", source.label, settings, {source.kind: source}, **dict(plan))
    return Workspace().get_or_create(plan, write)


def create_seeds(method, accuracies, data=None, **settings):
    return [
        create_result(create_model(method, data, seed=seed), accuracy, **settings)
        for seed, accuracy in enumerate(accuracies)
    ]


def _resolve_features(source):
    return source if source and source.kind == "features" else create_features(source)


def read_tables(results, tables="accuracy"):
    """The Markdown tables, each as a list of rows by column name."""
    found, text = [], fscli.report(results, format="md", tables=tables)
    for block in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        lines = (block if tables == "summary" else block.replace("**", "")).splitlines()
        header, _, *rows = ([c.strip() for c in re.split(r"(?<!\\)\|", x)[1:-1]] for x in lines)
        found.append([dict(zip(header, row, strict=True)) for row in rows])
    return found


def read_records(results):
    return json.loads(fscli.report(results, format="json"))


def read_text(results, **options):
    """The plain report on one line."""
    return " ".join(fscli.report(results, **options).split())
