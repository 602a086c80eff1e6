"""`doctor`: whether this machine and its workspace are ready, and what to do if they are not."""

import functools
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from torch import Tensor

from fscli.checks.generated_data import prepare_textures
from fscli.checks.outcomes import CheckOutcome, require, require_close, run_check
from fscli.features.format import FeatureSet
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.devices import Runtime
from fscli.stages.eval_episodes import eval_episodes
from fscli.stages.extract_features import extract_features
from fscli.stages.pretrain import pretrain
from fscli.store.artifacts import HISTORY, Artifact, PathLike
from fscli.store.locks import LEASE_SECONDS, make_lock, supports_flock
from fscli.store.plan import get_library_versions
from fscli.store.workspace import Workspace

MIN_FREE_BYTES = 2 * 10**9
TOLERANCES = {"fp32": 1e-2, "bf16": 1e-1}
WORKSPACE_CURE = "Choose another --workdir, or set FSCLI_WORKDIR."


def doctor(workdir: PathLike | None = None) -> list[CheckOutcome]:
    """Check the installation, the workspace and every device. It leaves nothing behind."""
    root = Workspace(workdir).root
    # The workspace may not exist yet, and its nearest parent is on the same file system.
    existing = next(path for path in (root, *root.parents) if path.is_dir())
    reinstall = "Reinstall fscli in a new environment, from https://pytorch.org for torch."
    outcomes = [
        run_check("versions", _check_versions, reinstall),
        run_check("cores", _check_cores, "Ask the scheduler for more, or set OMP_NUM_THREADS."),
        run_check("workspace locks", functools.partial(_check_locks, existing), WORKSPACE_CURE),
        run_check("free space", functools.partial(_check_free_space, existing), WORKSPACE_CURE),
        run_check("GPUs", _check_gpus),
    ]
    with tempfile.TemporaryDirectory() as directory:
        trial = _DeviceTrial(Path(directory))
        for device in _list_devices():
            outcomes += _check_device(trial, device)
    return outcomes


def _check_versions() -> str:
    import timm  # noqa: F401  It imports torchvision, which fails beside a torch of another build.

    return ", ".join(f"{name} {version}" for name, version in get_library_versions().items())


def _check_cores() -> str:
    cores, threads = count_usable_cores(), torch.get_num_threads()
    require(threads <= cores, f"torch runs {threads} threads on {cores} usable cores.")
    return f"{cores} usable, and torch runs {threads} thread(s)"


def _check_locks(directory: Path) -> str:
    with tempfile.TemporaryDirectory(dir=directory, prefix=".doctor-") as name:
        with make_lock(Path(name), "test"):
            try:
                with make_lock(Path(name), "test").acquire(blocking=False):
                    require(False, f"Two jobs can hold the same lock in {directory}.")
            except Timeout:
                pass
        lease = f"no flock, so leases that expire {LEASE_SECONDS} s after a kill"
        return f"{'flock' if supports_flock(Path(name)) else lease}, in {directory}"


def _check_free_space(directory: Path) -> str:
    free = shutil.disk_usage(directory).free
    measured = f"{free / 1e9:.1f} GB in {directory}"
    require(free >= MIN_FREE_BYTES, f"Only {measured}; expected {MIN_FREE_BYTES / 1e9:g} GB.")
    return measured


def _check_gpus() -> str:
    names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    if not names and Path("/dev/nvidia0").exists() and not torch.version.cuda:
        require(False, "There is a GPU, but this torch has no CUDA. Install a CUDA build of torch.")
    hint = "none that torch can use; if there is one, see nvidia-smi and CUDA_VISIBLE_DEVICES"
    return ", ".join(names) or hint


def _list_devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def _check_device(trial: "_DeviceTrial", device: str) -> list[CheckOutcome]:
    found = run_check(device, lambda: str(Runtime.choose(device)))
    if not found.passed:
        return [found]
    outcomes = [found]
    for precision in dict.fromkeys(("fp32", Runtime.choose(device).precision)):
        cure = "Use --precision fp32." if precision == "bf16" else "Use another --device."
        for stage in (trial.train, trial.extract, trial.evaluate):
            check = functools.partial(trial.compare, stage, device, precision)
            outcomes.append(run_check(f"{device}, {precision}: {stage.__name__}", check, cure))
    return outcomes


class _DeviceTrial:
    """Each stage on a device, from the inputs that the CPU made in fp32."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def compare(self, stage: Any, device: str, precision: str) -> str:
        expected = stage("cpu", "fp32")
        require(expected.isfinite().all(), "The CPU's values are not finite.")
        if (device, precision) == ("cpu", "fp32"):
            return "the reference"
        message = "It disagrees with the CPU"
        return require_close(stage(device, precision), expected, message, TOLERANCES[precision])

    def train(self, device: str, precision: str) -> Tensor:
        """The losses of enough steps to replay a CUDA graph."""
        lines = self._make_model(device, precision).file(HISTORY).read_text().splitlines()
        return torch.tensor([0, *(json.loads(line)["loss"] for line in lines)])

    def extract(self, device: str, precision: str) -> Tensor:
        return FeatureSet(self._make_features(device, precision)).splits["val"].features

    def evaluate(self, device: str, precision: str) -> Tensor:
        features, options = self._make_features("cpu", "fp32"), self._get_options(device, precision)
        results = eval_episodes(
            features, episodes=20, split="val", classifier="logreg,svm", **options
        )
        return torch.tensor([0, 100, *(result.summary["accuracy"] for result in results)])

    @functools.cached_property
    def _data(self) -> Artifact:
        return prepare_textures(self.directory)

    def _get_options(self, device: str, precision: str) -> dict[str, Any]:
        workdir = self.directory / f"{device.replace(':', '')}-{precision}"
        return {"device": device, "precision": precision, "workdir": workdir}

    def _make_model(self, device: str, precision: str) -> Artifact:
        # Without augmentation, whose random numbers differ between devices.
        settings: dict[str, Any] = {"crop": "none", "flip": False, "jitter": 0, "validations": 0}
        settings |= self._get_options(device, precision)
        return pretrain(self._data, method="baseline", epochs=2, batch_size=80, lr=0.01, **settings)

    def _make_features(self, device: str, precision: str) -> Artifact:
        return extract_features(
            self._make_model("cpu", "fp32"), **self._get_options(device, precision)
        )
