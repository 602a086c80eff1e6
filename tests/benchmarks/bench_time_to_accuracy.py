"""A recipe, from prepared data to its results, against 100 epochs of the usual training loop.

python -m tests.benchmarks.bench_time_to_accuracy cifar-fs/fast-conv4 cifar100/ [KEY=VALUE ...]

The usual loop trains the standard Conv4 on RFS's schedule, at 32 px or for larger images at 84 px.
Its time is extrapolated from steps before and after the recipe. Neither side includes imports.
"""

import sys
import tempfile
import time

import numpy as np
import torch

import fscli
from fscli.cli.process import configure_process
from fscli.images.store import ImageStore
from fscli.runtime.devices import Runtime
from tests.benchmarks import plain_training as plain
from tests.benchmarks.timing import side_by_side

USUAL_EPOCHS, USUAL_BATCH_SIZE, TIMED_STEPS = 100, 64, 5


def estimate_usual_seconds(data):
    store, rng = ImageStore(data), np.random.default_rng(0)
    labels, size = store.splits["base"].labels, 32 if store.size <= 32 else 84
    batches = np.arange(TIMED_STEPS * USUAL_BATCH_SIZE).reshape(TIMED_STEPS, -1)
    pixels = rng.integers(0, 256, (batches.size, size, size, 3), np.uint8)
    dataset = plain.ImageDataset(pixels, rng.choice(labels, batches.size))
    network = plain.Baseline(plain.make_conv4(), 64, int(labels.max()) + 1)
    with torch.random.fork_rng():
        train = plain.make_training_loop(
            network, dataset, batches.tolist(), Runtime.choose().device
        )
        (seconds_per_image,) = side_by_side(train)
    return USUAL_EPOCHS * len(labels) * seconds_per_image


def main(recipe, source, *assignments):
    configure_process()
    settings = dict(assignment.split("=", 1) for assignment in assignments)
    estimates, timestamps = [], []

    def record_time(artifact):
        if artifact.kind == "data":
            estimates.append(estimate_usual_seconds(artifact))
        timestamps.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as workdir:
        options = {"settings": settings, "workdir": workdir, "on_artifact": record_time}
        data, *artifacts = fscli.run(recipe, source, **options)
        estimates.append(estimate_usual_seconds(data))
        for artifact, seconds in zip(artifacts, np.diff(timestamps), strict=True):
            summary = artifact.summary
            accuracy = (
                f", {summary['accuracy']:.2f} ± {summary['ci95']:.2f}" if "ci95" in summary else ""
            )
            print(f"{artifact.label} ({artifact.kind}): {seconds:.1f} s{accuracy}")
    recipe_seconds, usual_seconds = timestamps[-1] - timestamps[0], np.mean(estimates)
    print(
        f"{Runtime.choose()}: {recipe_seconds:.1f} s against {usual_seconds:,.0f} s "
        f"({min(estimates):,.0f} to {max(estimates):,.0f}), 1/{usual_seconds / recipe_seconds:.0f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
