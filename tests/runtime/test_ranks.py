"""Several ranks, joined by Gloo on loopback, act as one."""

import json
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fscli.methods import METHODS
from fscli.runtime import ranks
from fscli.store.artifacts import Artifact
from fscli.training.loop import Trainer
from tests.conftest import finish, start
from tests.jobs import STEP, Job, assign, before, limit_file_size, make_signal_action, payloads
from tests.stage_commands import get_only_artifact, list_pending

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
EVERY_STEP = {"FSCLI_CHECKPOINT_SECONDS": "0"}
QUICK = "--epochs 2 --device cpu --precision fp32 --set validations=1 --set val_episodes=2"
NARROW = "--set widths=8,8,8,8"

WITHOUT_BATCH_NORM = """
from torch import nn
from fscli.backbones._interface import Backbone

class Plain(Backbone):
    def __init__(self, settings, preprocessing):
        layers = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Tanh(), nn.Conv2d(8, 8, 3), nn.Tanh())
        super().__init__(settings, preprocessing, layers)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch(*commands, workdir, count=2, env=None, faults=None):
    """Jobs with the variables that torchrun sets. `faults` go by rank."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(count)}
    return [
        Job(
            *commands,
            workdir=workdir,
            env=LOOPBACK | group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} | (env or {}),
            faults=(faults or {}).get(rank, ()),
        )
        for rank in range(count)
    ]


def run_ranks(*commands, **options):
    """The first rank, once all have finished and the others have said nothing."""
    first, *others = (job.finish() for job in launch(*commands, **options))
    assert [job.out + job.err for job in others] == [""] * len(others)
    assert "Warning" not in first.err
    return first


def training(data, words=f"{NARROW} --method mfgn --set depth=1"):
    return ["pretrain", data, *QUICK.split(), *words.split()]


@pytest.fixture(scope="module")
def reference(data, tmp_path_factory):
    run_ranks(training(data), workdir=(workdir := tmp_path_factory.mktemp("reference")))
    return payloads(workdir)


def test_torchrun_resumes_a_killed_run_and_prints_one_path(data, workdir, reference):
    faults = {1: [before(STEP, 8, make_signal_action(signal.SIGKILL))]}
    first, second = launch(training(data), workdir=workdir, env=EVERY_STEP, faults=faults)
    second.finish(-signal.SIGKILL)
    assert "lost its connection to another rank" in first.finish(1).err
    assert not payloads(workdir)

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port()), "-m", "fscli"]
    outcome = finish(start(*training(data), workdir=workdir, command=torchrun, env=LOOPBACK))
    assert outcome.paths == [get_only_artifact(workdir, "model")]
    assert outcome.err.count("Resuming at step 7 of 10") == 1 and "Warning" not in outcome.err
    assert payloads(workdir) == reference and not list_pending(workdir)


def test_a_signal_to_one_rank_saves_and_stops_all(data, workdir, reference):
    faults = {1: [before(STEP, 3, make_signal_action(signal.SIGTERM))]}
    for job in launch(training(data), workdir=workdir, faults=faults):
        assert "Stopped by SIGTERM" in job.finish(1).err
    first = run_ranks(training(data), training(data), workdir=workdir)
    assert "Resuming at step 3 of 10" in first.err and "Reusing" in first.err
    assert first.out == 2 * f"{get_only_artifact(workdir, 'model')}\n"
    assert payloads(workdir) == reference


def test_three_ranks_resume_to_the_same_bytes(data, workdir, tmp_path):
    """With more than two, the sum of the gradients depends on the order of its terms."""
    run_ranks(training(data), workdir=tmp_path / "reference", count=3)
    faults = {2: [before(STEP, 4, make_signal_action(signal.SIGTERM))]}
    for job in launch(training(data), workdir=workdir, count=3, faults=faults):
        job.finish(1)
    assert "Resuming at step 4" in run_ranks(training(data), workdir=workdir, count=3).err
    assert payloads(workdir) == payloads(tmp_path / "reference")


def test_a_full_disk_on_the_first_rank_ends_the_others(data, workdir):
    first, second = launch(training(data), workdir=workdir, faults={0: [limit_file_size(1000)]})
    assert "File too large" in first.finish(1).err
    assert "lost its connection to another rank" in second.finish(1).err
    assert not payloads(workdir)


def test_a_rank_that_hangs_in_a_collective_ends_after_another_dies(data, workdir):
    """As under NCCL, the survivor waits in a call that neither fails nor returns."""
    faults = {
        0: [
            assign("fscli.runtime.ranks.EXIT_TIMEOUT_SECONDS", 0.2),
            before(STEP, 2, partial(time.sleep, 200)),
        ],
        1: [before(STEP, 2, make_signal_action(signal.SIGKILL))],
    }
    first, second = launch(training(data), workdir=workdir, faults=faults)
    second.finish(-signal.SIGKILL)
    assert "Rank 0 lost its connection" in first.finish(1).err


def test_ranks_refuse_to_share_stdin(workdir):
    for job in launch(["pretrain", "-"], workdir=workdir):
        assert "Give a path in place of -" in job.finish(2).err


def same_weights_on_every_rank():
    def checked(trainer, *arguments, train=Trainer.train):
        progress = train(trainer, *arguments)
        weights = torch.cat([weights.detach().flatten() for weights in trainer.method.parameters()])
        assert torch.equal(*ranks.all_gather(weights))
        return progress

    Trainer.train = checked


def test_every_method_trains(data, workdir):
    variants = [f"--method {name}" for name in METHODS.names()]
    variants += ["--method mfgn --set targets=fresh", "--method dn4 --set head=dense"]
    commands = [training(data, f"{NARROW} {variant}") for variant in variants]
    faults = dict.fromkeys((0, 1), (same_weights_on_every_rank,))
    paths = run_ranks(*commands, workdir=workdir, faults=faults).out.splitlines()
    models = [Artifact.open(path) for path in paths]
    assert [model.settings["method"] for model in models] == [v.split()[1] for v in variants]
    for model in models:
        losses = [json.loads(line)["loss"] for line in model.file("history.jsonl").open()]
        assert len(set(losses)) == 2
        assert model.provenance.model.hardware.endswith("2 ranks")


@pytest.mark.parametrize(
    "method",
    ["baseline", "mfgn --set targets=fresh", "protonet --batch-size 2 --set optimizer=sgd"],
)
def test_two_ranks_equal_one_process_without_batch_norm(data, tmp_path, method):
    (tmp_path / "plain.py").write_text(WITHOUT_BATCH_NORM)
    # Each rank draws its own augmentation.
    still = "--set crop=none --set flip=false --set jitter=0 --set lr=0.05"
    command = training(data, f"--backbone {tmp_path}/plain.py:Plain {still} --method {method}")
    two = run_ranks(command, workdir=tmp_path / "two")
    one = Job(command, workdir=tmp_path / "one").finish()
    paths = [Path(job.out.strip()) for job in (one, two)]
    weights = [safetensors.torch.load_file(path / "model.safetensors") for path in paths]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-6)
    histories = [map(json.loads, (path / "history.jsonl").open()) for path in paths]
    torch.testing.assert_close(*(torch.tensor([line["loss"] for line in h]) for h in histories))


def test_sharded_extraction_equals_unsharded(model, features, workdir):
    # There are three parts, and the first rank is killed if it does them all.
    faults = {
        0: [
            before(
                "fscli.stages.extract_features.extract_fields",
                3,
                make_signal_action(signal.SIGKILL),
            )
        ]
    }
    first = run_ranks(
        ["extract-features", model, "--device", "cpu"], workdir=workdir, faults=faults
    )
    assert Artifact.open(first.out.strip()).digest == features.digest
