"""`extract-features` and `predict` on JPEG files, against a plain fp32 timm loop.

python -m tests.benchmarks.bench_extraction [speed|rerun|memory]

Times are CPU time on one thread, for each further photo once the model is loaded. The weights are
random, so nothing is downloaded. `rerun` and `memory` run the command line, and take longer.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from PIL import Image

import fscli
from fscli.runtime.devices import Runtime
from tests.benchmarks.bench_prepare import write_photos
from tests.benchmarks.bench_scale import measure_command
from tests.benchmarks.timing import Row
from tests.timm_models import write_timm

MODELS = {"vit_small_patch14_dinov2": {"img_size": 224}, "resnet18": {}}
# The model, the width and height of the photos, their count, and the number of rounds.
CASES = (
    ("vit_small_patch14_dinov2", (500, 375), 32, 5),
    ("vit_small_patch14_dinov2", (4000, 3000), 12, 1),
    ("resnet18", (500, 375), 32, 3),
)
BATCH_SIZE, SUPPORT_COUNT = 32, 10


def measure_cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def create_plain_loop(model_directory):
    model = timm.create_model(f"local-dir:{model_directory}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.no_grad()
    def run_loop(paths):
        for start in range(0, len(paths), BATCH_SIZE):
            images = (Image.open(path).convert("RGB") for path in paths[start : start + BATCH_SIZE])
            model(torch.stack([transform(image) for image in images]))

    return run_loop


def compare_speeds(directory, model, shape, count, rounds):
    """Median seconds a photo of `extract-features`, `predict` and the loop, which take turns."""
    write_photos(photos := directory / "photos", shape, count)
    write_photos(support := directory / "support", (64, 48), SUPPORT_COUNT)
    data, paths = fscli.prepare_data(photos, workdir=directory), sorted(photos.glob("*/*"))
    options = {"workdir": directory / "runs", "device": "cpu"}
    predictor, run_loop = fscli.fit(support, model=model, **options), create_plain_loop(model)
    predictor.predict(paths[:8]), run_loop(paths[:2])
    times = []
    for _ in range(rounds):
        for name in ("cache", "features"):
            shutil.rmtree(directory / "runs" / name, ignore_errors=True)
        # The second call loads the model and then reuses the artifact.
        total, loading = (
            measure_cpu_seconds(fscli.extract_features, model, data=data, **options) for _ in "12"
        )
        others = (measure_cpu_seconds(run, paths) for run in (predictor.predict, run_loop))
        times.append((total - loading, *others))
    return [statistics.median(column) / count for column in zip(*times, strict=True)]


def write_model(directory, name):
    return write_timm(directory / name, name, MODELS[name], input_size=(3, 224, 224))


def rows(directory):
    models = {name: write_model(directory, name) for name in MODELS}
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for index, (name, shape, *sizes) in enumerate(CASES):
        *ours, plain = compare_speeds(directory / str(index), models[name], shape, *sizes)
        target = (3 if Runtime.choose("cpu").bf16 else 2) if "dinov2" in name else None
        for command, seconds in zip(("extract-features", "predict"), ours, strict=True):
            yield Row(f"{command}, {name}, {shape[0]} px JPEGs", "photo", seconds, plain, target)
    torch.set_num_threads(thread_count)


def print_speeds(directory):
    for row in rows(directory):
        ratio = row.usual / row.ours
        print(
            f"{row.name}: {1000 * row.ours:.0f} ms, loop {1000 * row.usual:.0f} ms, {ratio:.2f}×",
            flush=True,
        )


def print_rerun(directory, count=1000):
    """With the default model, which is downloaded."""
    write_photos(photos := directory / "photos", (500, 375), count)
    write_photos(support := directory / "support", (64, 48), SUPPORT_COUNT)
    for name in ("First", "Second"):
        print(f"{name} run: {measure_command(directory, 'predict', photos, '--support', support)}")


def print_memory(directory, count=100_000):
    """With a tiny model, so that it takes minutes. `rerun` shows what the default model adds."""
    model = write_timm(directory / "tiny")
    write_photos(support := directory / "support", (64, 48), SUPPORT_COUNT)
    (photos := directory / "photos").mkdir()
    content = next(support.glob("*/*")).read_bytes()
    for index in range(count):  # Bytes after a JPEG's end make its digest distinct.
        (photos / f"{index}.jpg").write_bytes(content + str(index).encode())
    print(measure_command(directory, "predict", photos, "--support", support, "--model", model))


if __name__ == "__main__":
    modes = {"speed": print_speeds, "rerun": print_rerun, "memory": print_memory}
    with tempfile.TemporaryDirectory() as scratch:
        modes[sys.argv[1] if sys.argv[1:] else "speed"](Path(scratch))
