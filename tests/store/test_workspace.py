"""A workspace that is shared, damaged, read-only or moved, and the commands that tend it."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from fscli.store.artifacts import FORMAT_VERSION, MANIFEST, Artifact
from tests.conftest import COMMAND, finish, start
from tests.jobs import STEP, Job, before, make_signal_action, obey_permissions, pause, payloads
from tests.stage_commands import (
    KINDS,
    ReferenceWorkspace,
    commands,
    each_stage,
    get_only_artifact,
    list_pending,
)

UNREAD_BY_THE_NEXT = ("notes.json", "hashes.npy", "history.jsonl", "augmenter.safetensors")


@pytest.fixture(scope="module")
def reference(tmp_path_factory, source):
    return ReferenceWorkspace.make(tmp_path_factory.mktemp("reference"), commands(source))


def next_command(reference, kind):
    """The command that takes the given kind as its input."""
    return [*reference.commands.values(), ["report"]][KINDS.index(kind) + 1]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@each_stage
@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], flip_a_bit, None], ids=["cut", "altered", "deleted"]
)
def test_a_damaged_artifact_is_named_and_never_used(cli, reference, workdir, kind, damage):
    reference.copy(workdir, before=[*KINDS, None][KINDS.index(kind) + 1])
    artifact = get_only_artifact(workdir, kind)
    for path in sorted(artifact.iterdir()):
        content = path.read_bytes()
        path.write_bytes(damage(content)) if damage else path.unlink()
        users = [["show", artifact], reference.commands[kind]]
        if path.name not in UNREAD_BY_THE_NEXT:
            users.append([*next_command(reference, kind), artifact])
        for command in users:
            outcome = cli(*command, code=2)
            assert f"{artifact} is damaged: {path.name}" in outcome.err and not outcome.out
        path.write_bytes(content)
    assert payloads(workdir) == reference.payloads(through=kind)
    assert not list_pending(workdir)


def test_a_newer_format_is_refused_by_name(cli, reference, workdir):
    reference.copy(workdir, before="features")
    model, newer = get_only_artifact(workdir, "model"), FORMAT_VERSION + 1
    (model / MANIFEST).write_text(json.dumps({"format_version": newer, "unheard of": True}))
    for command in (["show", model], reference.commands["model"], reference.commands["features"]):
        said = cli(*command, code=2).err
        assert f"{model} has format version {newer}" in said and "Upgrade fscli" in said


def test_a_changed_image_gives_new_artifacts_of_every_kind(
    cli, reference, source, tmp_path, workdir
):
    reference.copy(workdir)
    changed = shutil.copytree(source, tmp_path / source.name)
    assert cli("prepare-data", changed).paths == [get_only_artifact(workdir, "data")]
    path = min(changed.glob("*/*.png"))
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    Image.open(path).rotate(180).save(path)
    os.utime(path, ns=times)

    made = []
    for command in commands(changed).values():
        made += cli(*command, *made[-1:]).paths
    assert len(made) == len(KINDS)
    assert not any((reference.workdir / path.relative_to(workdir)).exists() for path in made)
    assert payloads(reference.workdir).items() < payloads(workdir).items()


def test_a_moved_workspace_works(cli, reference, workdir, tmp_path):
    reference.copy(workdir, before="features")
    cli(*reference.commands["features"])
    moved = workdir.rename(tmp_path / "another place")
    for kind, command in reference.commands.items():
        outcome = cli(*command, "--workdir", moved)
        assert outcome.paths == [get_only_artifact(moved, kind)]
        assert ("Reusing" in outcome.err) == (kind in KINDS[:3])
    assert payloads(moved) == payloads(reference.workdir)


def test_a_read_only_workspace_serves_what_it_has(reference, workdir, tmp_path):
    shutil.copytree(reference.workdir, workdir)
    for path in (workdir, *workdir.rglob("*")):
        path.chmod(0o555)

    def job(*commands):
        return Job(*commands, workdir=workdir, faults=[obey_permissions])

    assert job(*reference.commands.values(), ["report"]).finish().err.count("Reusing") == len(KINDS)
    new = [*reference.commands["result"], "--shots", 2]
    said = job(new).finish(1).err
    assert f"Permission denied: '{workdir}" in said and "another --workdir" in said
    elsewhere = job(
        [*new, get_only_artifact(workdir, "augmented"), "--workdir", tmp_path / "mine"]
    ).finish()
    assert Artifact.open(elsewhere.out.strip()).ancestor("data").path == get_only_artifact(
        workdir, "data"
    )
    assert payloads(workdir) == payloads(reference.workdir)


def test_a_closed_pipe_keeps_the_artifact(reference, workdir):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*reference.commands["data"], workdir=workdir, stdout=writer)
    os.close(writer)
    said = finish(process, code=1).err
    assert said.endswith("Error: The pipe on stdout was closed. Finished artifacts are kept.\n")
    assert payloads(workdir) == reference.payloads(through="data")


@pytest.mark.parametrize(
    ("rest", "code", "message"),
    [
        ("list splits >/dev/full", 1, "Stdout failed: No space left on device"),
        ("list splits >&-", 1, "Stdout is closed"),
        ("show - <&-", 2, "There are no paths on stdin"),
    ],
)
def test_a_broken_stream_is_one_line(rest, code, message):
    command = ["sh", "-c", f'"$@" {rest}', "sh", *COMMAND]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == code
    assert outcome.stderr.startswith(f"Error: {message}") and outcome.stderr.count("\n") == 1


def paused_training(reference, workdir, *then):
    """A job that holds its draft, with a checkpoint at step 2, until it is finished."""
    reference.copy(workdir, before="model")
    faults, env = [before(STEP, 3, pause), *then], {"FSCLI_CHECKPOINT_SECONDS": "0"}
    job = Job(reference.commands["model"], workdir=workdir, env=env, faults=faults)
    return job.wait_for("Paused")


def test_identical_commands_do_the_work_once(reference, workdir):
    first = paused_training(reference, workdir)
    second = Job(reference.commands["model"], workdir=workdir).wait_for("Waiting for another job")
    assert first.finish().out == second.finish().out == f"{get_only_artifact(workdir, 'model')}\n"
    assert "Reusing" in second.err and "Training" not in second.err
    assert payloads(workdir) == reference.payloads(through="model")


def test_a_waiting_job_takes_over_from_a_killed_one(reference, workdir):
    first = paused_training(reference, workdir, before(STEP, 7, make_signal_action(signal.SIGKILL)))
    second = Job(reference.commands["model"], workdir=workdir).wait_for("Waiting for another job")
    first.finish(-signal.SIGKILL)
    assert "Resuming at step 6" in second.finish().err
    assert payloads(workdir) == reference.payloads(through="model")


def test_different_commands_run_side_by_side(cli, reference, workdir):
    first = paused_training(reference, workdir)
    (other,) = cli(*reference.commands["model"], "--seed", 1).paths
    assert Path(first.finish().out.strip()) != other
    Artifact.open(other).verify()
    assert reference.payloads(through="model").items() < payloads(workdir).items()


def test_clean_clears_only_the_drafts_that_no_job_holds(cli, reference, workdir):
    running = paused_training(reference, workdir)
    (held,) = list_pending(workdir)
    other, fault = [*reference.commands["model"], "--seed", 1], make_signal_action(signal.SIGKILL)
    Job(other, workdir=workdir, faults=[before(STEP, 7, fault)]).finish(-signal.SIGKILL)
    (abandoned,) = set(list_pending(workdir)) - {held}
    assert cli("list").out.count("\nunfinished") == 2
    assert "has no model artifact" in cli("extract-features", code=2).err
    assert "is unfinished" in cli("extract-features", abandoned, code=2).err

    said = cli("clean").err
    assert f"Deleted {abandoned}" in said and f"Keeping {held}" in said
    assert list_pending(workdir) == [held] and (held / "scratch/checkpoint.pt").exists()
    running.finish()
    assert "Nothing was deleted" in cli("clean").err
    assert payloads(workdir) == reference.payloads(through="model")


def test_show_traces_a_result_to_its_images(cli, reference, workdir):
    reference.copy(workdir)
    result, model = get_only_artifact(workdir, "result"), get_only_artifact(workdir, "model")
    lines = cli("show", "-", stdin=f"{result}\n").out.splitlines()
    headings = [line for line in lines if not line.startswith(" ")]
    assert sorted(headings) == sorted(
        f"{kind}: {get_only_artifact(workdir, kind)}" for kind in KINDS
    )
    assert "epochs=2" in lines[lines.index(f"model: {model}") + 2]
    shutil.rmtree(model)
    assert f"model {model.name} (gone or changed)" in cli("show", result).out
