"""The whole `pretrain` call, with its set-up and saving, against the steps of a plain loop."""

import numpy as np

import fscli
from fscli.images.batches import Episodic, Shuffled
from fscli.images.store import ImageStore
from fscli.runtime.devices import Runtime
from tests.benchmarks import plain_training as plain
from tests.benchmarks.inputs import make_temporary_workdir, prepare_random_images
from tests.benchmarks.timing import Row, side_by_side


def time_training(directory, data, settings, network, steps, same_class_count=0):
    runtime, store = Runtime.choose(), ImageStore(data)
    labels = store.splits["base"].labels
    # A GPU needs a longer run to amortize the set-up, as any real training does.
    epochs, steps = (20, 10 * steps) if runtime.cuda else (1, steps)
    sampler, size = (Episodic(20, 10), 1) if settings["method"] == "protonet" else (Shuffled(), 32)
    rng = np.random.default_rng(0)
    batches = [
        rows.ravel().tolist()
        for _ in range(epochs)
        for rows in sampler.sample_epoch(rng, labels, size)
    ]

    def run_fscli():
        with make_temporary_workdir(directory) as workdir:
            fscli.pretrain(data, epochs=epochs, validations=0, workdir=workdir, **settings)
        return sum(map(len, batches))

    images = plain.ImageDataset(np.array(store.pixels[: len(labels)]), labels, same_class_count)
    return side_by_side(
        run_fscli, plain.make_training_loop(network, images, batches[:steps], runtime.device)
    )


def rows(directory):
    small, large = (
        prepare_random_images(directory, 32, 100),
        prepare_random_images(directory, 84, 20),
    )
    baseline, mfgn = {"method": "baseline"}, {"method": "mfgn"}
    cases = [
        (
            "Conv4 `baseline`, 32 px",
            4,
            small,
            baseline,
            plain.Baseline(plain.make_conv4(), 64, 64),
            40,
        ),
        ("Conv4 `mfgn`, 32 px", 8, small, mfgn, plain.Mfgn(plain.make_conv4(), 64, 64), 16, 5),
        ("Conv4 `protonet`, 32 px", 4, small, {"method": "protonet"}, plain.ProtoNet(), 8),
        (
            "Conv4 `baseline`, 84 px",
            3,
            large,
            baseline,
            plain.Baseline(plain.make_conv4(), 64, 64),
            8,
        ),
        (
            "ResNet12 `baseline`, 32 px",
            2,
            small if Runtime.choose().cuda else prepare_random_images(directory, 32, 20),
            baseline | {"backbone": "resnet12"},
            plain.Baseline(plain.make_resnet12(), 640, 64),
            8,
        ),
    ]
    for name, target, *case in cases:
        yield Row(f"Training {name}", "image", *time_training(directory, *case), target)
