"""The command line's sequences, streams, settings and `run`."""

import shlex
import sys
from pathlib import Path

import pytest

import fscli
from fscli.methods._interface import load_method
from fscli.store.artifacts import Artifact
from tests.feature_files import make_clusters, write_features

SMALL = "--epochs 1 --set widths=4,4,4,4 --set val_episodes=2"
RECIPE = """
pretrain: {method: baseline, epochs: 1, widths: [4, 4, 4, 4], validations: 0}
eval-episodes: {episodes: 4, classifier: prototype}
"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def feature_file():
    return write_features(Path("bare.h5"), make_clusters())


def list_kinds(outcome):
    return [Artifact.open(path).kind for path in outcome.paths]


def test_each_stage_takes_the_workspaces_one_candidate(cli, source, workdir):
    previous = cli("prepare-data", source)
    for command, kind in [
        (f"pretrain --method mfgn {SMALL}", "model"),
        ("extract-features", "features"),
        ("augment", "augmented"),
        ("eval-episodes --shots 5 --classifier svm --episodes 4 --generated-weight 0.5", "result"),
    ]:
        outcome = cli(*command.split())
        assert f"Using {previous.paths[0]}" in outcome.err
        assert list_kinds(outcome) == [kind]
        previous = outcome
    assert f"{Artifact.open(previous.paths[0]).summary['accuracy']:.2f}" in cli("report").out
    listed = [line.split()[:2] for line in cli("list").out.splitlines()]
    assert [kind for kind, _ in listed] == ["data", "model", "features", "augmented", "result"]
    assert all(Path(path).parent.parent == workdir for _, path in listed)


def test_stages_pipe_into_one_another(cli, data):
    outcome = cli("pretrain", data, "--method", "vtl", *SMALL.split())
    grid = "--shots 1,5 --classifier knn,svm,logreg --episodes 2 --generated-weight equal"
    for command in ("extract-features -", "augment -", f"eval-episodes - {grid}"):
        outcome = cli(*command.split(), stdin=outcome.out)
    settings = [Artifact.open(path).settings for path in outcome.paths]
    cells = [(s["shots"], s["classifier"]) for s in settings]
    assert cells == [(shots, name) for shots in (1, 5) for name in ("knn", "svm", "logreg")]
    table = cli("report", "-", stdin=outcome.out).out
    assert all(name in table for name in ("vtl", "knn", "svm", "logreg"))


def test_json_has_the_path_and_the_summary_and_can_be_piped(cli, feature_file):
    augmented = cli("augment", feature_file, "--method", "noise", "--json")
    (record,) = cli("eval-episodes", "-", "--episodes", 4, "--json", stdin=augmented.out).records
    result = Artifact.open(record["path"])
    assert record == {"path": str(result.path), "kind": "result", **result.summary}
    assert 20 < record["accuracy"] <= 100
    assert record["ci95"] > 0


def test_a_stage_runs_for_each_line_of_stdin(cli, feature_file):
    other = write_features(Path("with space.h5"), make_clusters(signal=2))
    outcome = cli("eval-episodes", "-", "--episodes", 4, stdin=f"{feature_file}\r\n\n{other}")
    assert [path.name[:4] for path in outcome.paths] == ["bare", "with"]


STAGES = ["prepare-data", "pretrain", "extract-features", "augment", "eval-episodes", "report"]


@pytest.mark.parametrize("stage", STAGES)
def test_stdin_is_read_only_for_a_dash_and_must_not_be_empty(cli, stage):
    assert "no paths on stdin" in cli(stage, "-", stdin="\n", code=2).err
    assert "neither a path" in cli(stage, "-", stdin='{"kind": "data"}', code=2).err
    cli(stage, stdin="unread", code=2)
    assert sys.stdin.read() == "unread"


def test_several_candidates_are_listed(cli, feature_file):
    created = [
        cli("augment", feature_file, "--method=noise", "--seed", seed).out for seed in (1, 2)
    ]
    outcome = cli("eval-episodes", code=2)
    assert outcome.out == ""
    assert all(path in outcome.err for path in created)


def test_the_workspace_is_the_flags_then_the_variables_then_runs(cli, feature_file, monkeypatch):
    def get_workspace(*flags):
        return cli("eval-episodes", feature_file, "--episodes=2", *flags).paths[0].parent.parent

    monkeypatch.setenv("FSCLI_WORKDIR", "variable")
    assert get_workspace("--workdir", "flag") == Path("flag").resolve()
    assert get_workspace() == Path("variable").resolve()
    monkeypatch.delenv("FSCLI_WORKDIR")
    assert get_workspace() == Path("runs").resolve()


def test_a_flag_beats_set_beats_the_recipe_beats_the_method(cli, data):
    Path("mine.yaml").write_text(
        "pretrain: {method: vtl, seed: 1, lr: 1e-2, batch_size: 50, validations: 0}\n"
        "eval-episodes: {seed: 9, shots: 5}"
    )
    arguments = f"--recipe mine.yaml --seed 3 --set seed=2 --set pretrain.Batch-Size=60 {SMALL}"
    settings = Artifact.open(cli("pretrain", data, *arguments.split()).paths[0]).settings
    assert [settings[name] for name in ("seed", "batch_size", "lr")] == [3, 60, 0.01]
    assert settings["optimizer"] == load_method("vtl").defaults["optimizer"] == "adam"


def test_the_python_api_makes_the_same_artifact(cli, feature_file):
    created = cli(
        "eval-episodes", feature_file, *shlex.split("--shots '1, 2' --episodes 4 --set seed=01")
    )
    results = fscli.eval_episodes(feature_file, shots=[1, 2], episodes=4, seed=1)
    assert [result.path for result in results] == created.paths


def test_run_goes_through_each_variant_and_shares_their_work(cli, source):
    Path("mine.yaml").write_text(
        f"{RECIPE}variants:\n  - eval-episodes.shots: 2\n  - augment: {{method: noise}}\n"
    )
    command = "run", "mine.yaml", "--source", source, "--set", "eval-episodes.episodes=6"
    outcome = cli(*command, "--seed", 7)
    assert list_kinds(outcome) == ["data", "model", "features", "result", "augmented", "result"]
    settings = [Artifact.open(path).settings for path in outcome.paths]
    assert settings[1]["seed"] == 7
    cells = [(s["shots"], s["per_image"], s["episodes"]) for s in (settings[3], settings[5])]
    assert cells == [(2, 0, 6), (1, 5, 6)]
    assert "2-shot" in outcome.err
    again = cli(*command, "--seed", 7, "--json")
    assert [Path(record["path"]) for record in again.records] == outcome.paths
    assert "Trained in" in outcome.err
    assert "Trained in" not in again.err


def test_run_refuses_impossible_episodes_before_it_trains(cli, source):
    Path("mine.yaml").write_text(RECIPE)
    outcome = cli("run", "mine.yaml", "--source", source, "--set=eval-episodes.ways=6", code=2)
    assert "needs 6 classes" in outcome.err
    assert list_kinds(outcome) == ["data"]
