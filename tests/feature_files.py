"""Bare feature files, as another extractor would write them."""

import h5py
import numpy as np


def make_clusters(classes=(8, 6, 6), images=30, signal=1.0, spread=1.0, dimensions=12):
    rng, splits = np.random.default_rng(0), {}
    for name, count in zip(("base", "val", "novel"), classes, strict=True):
        labels = np.arange(count).repeat(images)
        noise, mean, logvar = rng.normal(size=(3, len(labels), dimensions))
        features = signal * rng.normal(size=(count, dimensions))[labels] + np.multiply(
            spread, noise
        )
        arrays = {"features": features, "mean": 0.1 * mean, "logvar": logvar}
        splits[name] = {k: v.astype(np.float32) for k, v in arrays.items()} | {"labels": labels}
    return splits


def write_features(path, splits):
    with h5py.File(path, "w") as file:
        for name, arrays in splits.items():
            file.create_group(name).update(arrays)
    return path


def read_result_arrays(result):
    with h5py.File(f"{result}/episodes.h5") as file:
        names = [*file, *(f"controls/{name}" for name in file.get("controls", ()))]
        datasets = {name: file[name] for name in names if "class_names" not in name}
        return {name: v[()] for name, v in datasets.items() if isinstance(v, h5py.Dataset)}
