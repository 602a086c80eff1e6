"""Time and memory of every stage at miniImageNet's image count, and at ten times that.

Both sizes have the same classes, since a training step grows with their number. Growth is in user
time: system time depends on whether the files fit in the page cache. Memory is the peak of RssAnon
over the command and its workers, so mapped files do not count.

python -m tests.benchmarks.bench_scale [IMAGES_PER_CLASS]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tests.benchmarks.inputs import make_realistic_features
from tests.feature_files import write_features

CLASS_COUNT, IMAGES_PER_CLASS, IMAGE_SIZE = 100, 600, 32
SCALE_FACTOR = 10
LARGE_LIMIT_GB, SMALL_LIMIT_GB = 4, 2
POLL_SECONDS = 0.02
COMMANDS = (
    "prepare-data",
    "pretrain --method mfgn --epochs 1",
    "extract-features",
    "augment",
    "eval-episodes",
    "report",
)


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    user_seconds: float
    system_seconds: float
    gigabytes: float


def read_anonymous_bytes(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        own = sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(map(read_anonymous_bytes, children))
    return 0


def measure_command(workdir, *arguments):
    """On one thread, since the user time of several includes their waiting by spinning."""
    command = [sys.executable, "-m", "fscli", *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "FSCLI_WORKDIR": str(workdir)}
    before, peak_bytes = os.times(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        while process.poll() is None:
            peak_bytes = max(peak_bytes, read_anonymous_bytes(process.pid))
            time.sleep(POLL_SECONDS)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read())
    after = os.times()
    return Usage(
        after.elapsed - before.elapsed,
        after.children_user - before.children_user,
        after.children_system - before.children_system,
        peak_bytes / 1e9,
    )


def write_images(root, images_per_class):
    rng = np.random.default_rng(0)
    for class_index, color in enumerate(rng.integers(0, 56, (CLASS_COUNT, 3), np.uint8)):
        (directory := root / f"class{class_index:03}").mkdir(parents=True)
        noise = rng.integers(0, 200, (images_per_class, IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        for index, pixels in enumerate(noise + color):
            Image.fromarray(pixels).save(directory / f"{index:04}.png", compress_level=0)
    return root


def measure_stages(directory, images_per_class):
    """The command, its input, its usage, its usage on the smaller input, and its memory limit."""
    baselines = {}
    for count, limit in (
        (images_per_class, SMALL_LIMIT_GB),
        (SCALE_FACTOR * images_per_class, LARGE_LIMIT_GB),
    ):
        source, workdir = write_images(directory / f"images{count}", count), directory / f"{count}"
        for command in COMMANDS:
            arguments = [*command.split(), *[source] * (command == "prepare-data")]
            usage = measure_command(workdir, *arguments)
            yield command, f"{CLASS_COUNT * count:,} images", usage, baselines.get(command), limit
            baselines[command] = usage

    novel = make_realistic_features(640, 20, IMAGES_PER_CLASS, np.random.default_rng(0))
    features = write_features(directory / "features.h5", {"novel": novel})
    for classifier in ("prototype", "svm"):
        command = f"eval-episodes --episodes 100000 --shots 5 --classifier {classifier}"
        usage = measure_command(directory / "episodes", *command.split(), features)
        yield command, "640-d features", usage, None, SMALL_LIMIT_GB


def main(images_per_class=IMAGES_PER_CLASS):
    print("\n| Command | Input | Wall | User | System | Growth of user time | Memory | Limit |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    failures = []
    with tempfile.TemporaryDirectory() as directory:
        measurements = measure_stages(Path(directory), images_per_class)
        for command, input_name, usage, baseline, limit in measurements:
            growth = usage.user_seconds / baseline.user_seconds if baseline else 0
            times = usage.wall_seconds, usage.user_seconds, usage.system_seconds
            cells = [f"`{command}`", input_name, *(f"{seconds:.1f} s" for seconds in times)]
            cells += [f"{growth:.1f}×" if baseline else "", f"{usage.gigabytes:.2f} GB"]
            print(f"| {' | '.join(cells)} | {limit} GB |", flush=True)
            if usage.gigabytes >= limit or growth > SCALE_FACTOR:
                failures.append(f"{command} on {input_name}")
    if failures:
        sys.exit(f"Above the memory limit, or slower than linear: {'; '.join(failures)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
