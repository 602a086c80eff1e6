"""`report` and `compare` on 10 and on 1,000 results of 2,000 episodes. It writes 1.2 GB."""

import os
from functools import partial
from unittest import mock

import numpy as np

from tests.benchmarks.bench_startup import run_command
from tests.benchmarks.timing import Row, side_by_side
from tests.reporting.synthetic_results import (
    create_data,
    create_features,
    create_model,
    create_result,
)

EPISODE_COUNT = 2000
SEED_COUNT = 5


def create_results(method_count):
    rng, data = np.random.default_rng(0), create_data()
    settings = {f"setting{index}": index for index in range(35)}
    shape = (EPISODE_COUNT, 5, 15)
    arrays = {"query": np.zeros(shape, np.int32), "truth": np.zeros((2, *shape), np.int16)}
    results = []
    for method, seed in np.ndindex(method_count, SEED_COUNT):
        features = create_features(create_model(f"method{method}", data, seed=seed, **settings))
        accuracies = rng.normal(rng.normal(60), 8, EPISODE_COUNT)
        results.append(create_result(features, accuracies, arrays=arrays))
    return [str(result) for result in results]


def rows(directory):
    with mock.patch.dict(os.environ, FSCLI_WORKDIR=str(directory)):
        for method_count in (2, 200):
            paths = create_results(method_count)
            commands = {f"report --format {f}": "" for f in ("table", "latex", "json")}
            commands["compare"] = " ".join([*paths, "--baseline", *paths[:SEED_COUNT]])
            for name, arguments in commands.items():
                seconds = side_by_side(partial(run_command, f"{name} {arguments}"))
                yield Row(f"`fscli {name}`, {len(paths):,} results", "call", *seconds)
