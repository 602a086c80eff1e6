import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from PIL import Image

import fscli
from fscli.cli.main import main

# One thread here and in subprocesses, so that their results can be compared bit for bit.
torch.set_num_threads(1)
hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("quick")

ROOT = Path(__file__).parent.parent
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
COMMAND = [sys.executable, "-m", "fscli"]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
QUICK = {"epochs": 1, "val_episodes": 4, "device": "cpu"}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


def write_classes(root, classes=18, images=21, size=16, seed=0):
    """Class directories. A class is a color and a coarse pattern; an image is that under noise."""
    rng = np.random.default_rng(seed)
    for number in range(classes):
        directory = root / f"class{seed}-{number:02}"
        directory.mkdir(parents=True)
        coarse = rng.uniform(70, 190, 3) + rng.normal(0, 30, (4, 4, 3))
        pattern = np.kron(coarse, np.ones((size // 4, size // 4, 1)))
        for image in range(images):
            pixels = (pattern + rng.normal(0, 40, pattern.shape)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{image:02}.png")
    return root


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("source") / "toy")


@pytest.fixture(scope="session")
def shared_workdir(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="session")
def data(source, shared_workdir):
    return fscli.prepare_data(source, workdir=shared_workdir)


@pytest.fixture(scope="session")
def model(data, shared_workdir):
    return fscli.pretrain(data, method="mfgn", workdir=shared_workdir, **QUICK | {"epochs": 3})


@pytest.fixture(scope="session")
def features(model, shared_workdir):
    return fscli.extract_features(model, workdir=shared_workdir, device="cpu")


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    monkeypatch.setenv("FSCLI_WORKDIR", str(tmp_path / "runs"))
    return tmp_path / "runs"


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def paths(self):
        return [Path(line) for line in self.out.splitlines()]

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, monkeypatch):
    """The real command line, in this process, since each new one spends seconds importing torch."""

    def call(*arguments, stdin=None, code=0):
        monkeypatch.setattr(sys, "stdin", None if stdin is None else io.StringIO(stdin))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.code == code, outcome.err
        return outcome

    return call


def start(*arguments, workdir, command=COMMAND, **options):
    """The command line in a process of its own."""
    environment = ENVIRONMENT | {"FSCLI_WORKDIR": str(workdir)} | options.pop("env", {})
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], env=environment, **streams | options)


def finish(process, code=0):
    out, err = process.communicate(timeout=240)
    assert process.returncode == code, err
    return Outcome(process.returncode, out, err)
