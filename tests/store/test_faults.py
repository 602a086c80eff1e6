"""Kills, signals and full disks: nothing finished is harmed, and a rerun gives the same bytes."""

import resource
import signal
import weakref
from functools import partial

import pytest
import torch

from fscli.runtime import cores
from fscli.training.stepper import Stepper
from tests.jobs import (
    STEP,
    Job,
    assign,
    before,
    limit_file_size,
    make_signal_action,
    pause,
    payloads,
)
from tests.stage_commands import (
    KINDS,
    ReferenceWorkspace,
    commands,
    each_stage,
    get_only_artifact,
    list_pending,
)

KILL = make_signal_action(signal.SIGKILL)
EVERY_STEP = {"FSCLI_CHECKPOINT_SECONDS": "0"}
SMALL_CHUNKS = [
    assign("fscli.images.pack.CHUNK_IMAGES", 50),
    assign("fscli.images.pack.SECONDS_BETWEEN_CHECKPOINTS", 0),
]
MIDWAY = {
    "data": ("fscli.images.pack.render_rows", 4),
    "model": (STEP, 9),
    "features": ("fscli.stages.extract_features.extract_fields", 3),
    "augmented": ("fscli.stages.augment.write_rows", 2),
    "result": ("fscli.store.hdf5.encode_strings", 1),
}
RESUMED = {
    "data": "Resuming after 150 of 378 images",
    "model": "Resuming at step 8 of 10",
    "features": "Resuming after 273 of 378 images",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory, source):
    return ReferenceWorkspace.make(tmp_path_factory.mktemp("reference"), commands(source))


@pytest.fixture
def stage(kind, reference, workdir):
    """Starts the command that makes `kind`, in a workspace that has its inputs."""
    reference.copy(workdir, before=kind)
    return partial(Job, reference.commands[kind], workdir=workdir)


@pytest.fixture
def rerun(kind, reference, workdir, cli):
    def repeat():
        outcome = cli(*reference.commands[kind])
        assert payloads(workdir) == reference.payloads(through=kind)
        assert not list_pending(workdir)
        return outcome.err

    return repeat


def kill_midway(stage, kind):
    faults = [*SMALL_CHUNKS, before(*MIDWAY[kind], KILL)]
    stage(env=EVERY_STEP, faults=faults).finish(-signal.SIGKILL)


@each_stage
def test_a_killed_stage_keeps_its_finished_parts(stage, rerun, kind, workdir):
    inputs = payloads(workdir)
    kill_midway(stage, kind)
    assert payloads(workdir) == inputs
    assert len(list_pending(workdir)) == 1
    said = rerun()
    assert RESUMED[kind] in said if kind in RESUMED else "Resuming" not in said


@each_stage
def test_kills_on_either_side_of_finishing(stage, rerun, kind, reference, workdir):
    inputs = payloads(workdir)
    stage(faults=[before("pathlib.Path.rename", 1, KILL)]).finish(-signal.SIGKILL)
    assert payloads(workdir) == inputs
    stage(faults=[before("shutil.rmtree", 2, KILL)]).finish(-signal.SIGKILL)
    assert payloads(workdir) == reference.payloads(through=kind)
    assert "Reusing" in rerun()


@pytest.mark.parametrize("kind", ["model"])
def test_a_kill_while_saving_leaves_the_checkpoint_before(stage, rerun):
    faults = [before("fscli.store.atomic_writes.flush_to_disk", 4, KILL)]
    stage(env=EVERY_STEP, faults=faults).finish(-signal.SIGKILL)
    assert "Resuming at step 3 of 10" in rerun()


@pytest.mark.parametrize("kind", RESUMED)
def test_unfinished_work_that_was_cut_short_is_done_again(stage, rerun, kind, workdir):
    kill_midway(stage, kind)
    largest = max(workdir.glob("unfinished/*/scratch/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-100])
    assert RESUMED[kind] not in rerun()


@pytest.mark.parametrize("kind", ["model"])
@pytest.mark.parametrize(
    ("number", "moment", "step"),
    [
        (signal.SIGTERM, (STEP, 3), 3),
        (signal.SIGINT, (STEP, 7), 7),
        (signal.SIGTERM, ("fscli.training.validation.extract_fields", 1), 10),
    ],
    ids=["term", "ctrl-c", "validating"],
)
def test_a_signal_saves_the_training_and_takes_no_further_step(stage, rerun, number, moment, step):
    never_due = assign("fscli.training.checkpoint.MAX_OVERHEAD", -1)
    job = stage(faults=[never_due, before(*moment, make_signal_action(number))]).finish(1)
    assert job.err.endswith(f"Stopped by {number.name}. Repeat the command to resume.\n")
    assert not job.out
    assert f"Resuming at step {step} of 10" in rerun()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "model"])
def test_a_signal_stops_the_other_stages_at_once(stage, rerun, kind):
    job = stage(faults=[*SMALL_CHUNKS, before(*MIDWAY[kind], pause)]).wait_for("Paused")
    job.send(signal.SIGTERM)
    assert not job.wait_for("Stopped by SIGTERM").finish(1).out
    said = rerun()
    assert RESUMED[kind] in said if kind in RESUMED else "Resuming" not in said


def signal_in_a_destructor():
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)


def signal_turned_into_an_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        raise ImportError("as an extension module does while it loads") from error


@pytest.mark.parametrize("kind", ["augmented"])
@pytest.mark.parametrize("action", [signal_in_a_destructor, signal_turned_into_an_error])
def test_other_code_cannot_hide_a_signal(stage, kind, action):
    job = stage(faults=[before(*MIDWAY[kind], action)]).finish(1)
    assert "Stopped by SIGTERM" in job.err and not job.out


@each_stage
def test_a_full_disk_at_any_point_is_a_plain_error(stage, rerun, kind, reference, workdir):
    inputs = payloads(workdir)
    largest = max(
        path.stat().st_size for path in get_only_artifact(reference.workdir, kind).iterdir()
    )
    for room in (0, 3000, largest // 2, largest - 1):
        job = stage(faults=[limit_file_size(room)]).finish(1)
        assert job.err.splitlines()[-1].startswith("Error: [Errno 27] File too large")
        assert payloads(workdir) == inputs and not job.out
    rerun()


@pytest.mark.parametrize("kind", ["augmented"])
def test_a_disk_that_is_full_for_a_moment_leaves_no_hole_in_hdf5(stage, rerun):
    rows = "fscli.stages.augment.write_rows"
    faults = [
        before(rows, 1, limit_file_size(0)),
        before(rows, 2, limit_file_size(resource.RLIM_INFINITY)),
    ]
    assert "generated.h5" in stage(faults=faults).finish(1).err
    rerun()


@pytest.mark.parametrize("kind", ["model"])
def test_a_full_disk_leaves_the_checkpoint_before(stage, rerun, workdir):
    stage(env=EVERY_STEP, faults=[before(STEP, 4, limit_file_size(1000))]).finish(1)
    assert [path.name for path in workdir.glob("unfinished/*/*/*")] == ["checkpoint.pt"]
    assert "Resuming at step 3 of 10" in rerun()


def test_a_loss_that_turns_nan_leaves_nothing_finished(cli, reference, workdir):
    reference.copy(workdir, before="model")
    for _ in range(2):
        outcome = cli(*reference.commands["model"], "--set", "lr=1e12", code=1)
        assert "NaN" in outcome.err and "--set lr=1e+11" in outcome.err and not outcome.out
    assert payloads(workdir) == reference.payloads(through="data")


def test_weights_that_the_last_step_ruins_are_not_saved(cli, reference, workdir, monkeypatch):
    def ruinous(stepper, rows, number, step=Stepper.__call__):
        step(stepper, rows, number)
        next(stepper.network.parameters()).detach().fill_(torch.inf)

    monkeypatch.setattr(Stepper, "__call__", ruinous)
    reference.copy(workdir, before="model")
    one_step = "--epochs 1 --batch-size 168 --set validations=0 --set widths=8,8,8,8"
    assert "NaN or infinite" in cli("pretrain", *one_step.split(), code=1).err
    assert payloads(workdir) == reference.payloads(through="data")


@pytest.mark.parametrize(
    ("threads", "cores_got", "warnings"), [(4, 2, 1), (4, 3.8, 0), (1, 0.3, 0)]
)
def test_training_warns_once_of_shared_cores(
    cli, reference, workdir, monkeypatch, threads, cores_got, warnings
):
    class Clock:
        seconds = 0

        def monotonic(self):
            self.seconds += 10
            return self.seconds

        def process_time(self):
            return self.seconds * cores_got

    reference.copy(workdir, before="model")
    monkeypatch.setattr(cores, "time", Clock())
    monkeypatch.setattr("fscli.training.loop.CoreWatch", lambda _: cores.CoreWatch(threads))
    assert cli(*reference.commands["model"]).err.count("OMP_NUM_THREADS=2") == warnings
