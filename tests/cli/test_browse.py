"""`list`, `show` and `remove`."""

import io
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import fscli
from fscli.cli.main import main
from fscli.store.artifacts import Artifact
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace
from tests.conftest import ROOT, write_classes
from tests.feature_files import make_clusters, write_features
from tests.timm_models import write_timm

SMALL = {"epochs": 1, "widths": [4, 4, 4, 4], "validations": 0, "precision": "fp32"}
PLUGIN = """
from fscli.methods.baseline import Baseline

class Mine(Baseline):
    class Settings(Baseline.Settings):
        lr: float = 1.0
        pools: int = 7
"""


@pytest.fixture(scope="module")
def template(source, tmp_path_factory):
    """One data artifact, two seeds, and a result for each."""
    workdir = tmp_path_factory.mktemp("template")
    data = fscli.prepare_data(source, workdir=workdir)
    for seed in (0, 1):
        model = fscli.pretrain(data, method="baseline", seed=seed, workdir=workdir, **SMALL)
        features = fscli.extract_features(model, workdir=workdir)
        fscli.eval_episodes(features, episodes=2, classifier="prototype", workdir=workdir)
    return workdir


@pytest.fixture
def lineages(template, workdir):
    """For each seed, the paths of its data, model, features and result."""
    shutil.copytree(template, workdir)
    results = Workspace(workdir).artifacts("result")
    results.sort(key=lambda result: result.provenance.model.settings["seed"])
    kinds = "data", "model", "features", "result"
    return [[result.ancestor(kind).path for kind in kinds] for result in results]


def list_paths(cli):
    return {Path(record["path"]) for record in cli("list", "--json").records}


def list_keys(value):
    """At any depth, apart from the names of settings and of libraries."""
    for key, item in value.items() if isinstance(value, dict) else ():
        yield key
        if not key.endswith(("settings", "origins", "versions", "code")):
            yield from list_keys(item)


def test_list_has_sizes_and_the_settings_that_differ(cli, lineages):
    records = {Path(record["path"]): record for record in cli("list", "--json").records}
    assert records.keys() == {*lineages[0], *lineages[1]}
    for path, record in records.items():
        assert record["bytes"] == sum(file.stat().st_size for file in path.iterdir())
    differences = [records[path]["distinguishing_settings"] for path in lineages[1]]
    assert differences == [{}, {"seed": 1}, {"pretrain.seed": 1}, {"pretrain.seed": 1}]
    table = cli("list", "results").out
    assert table == cli("list", "result").out
    assert len(re.findall(r"^result .* kB +[\d.]+ ± [\d.]+ +pretrain.seed=\d$", table, re.M)) == 2
    assert "mfgn" in [record["name"] for record in cli("list", "methods", "--json").records]


def test_list_gives_each_status_and_remove_deletes_the_unreadable(cli, lineages, workdir):
    _, model, features, result = lineages[0]
    (forced,) = cli("extract-features", model, "--force").paths
    (model / "manifest.json").write_text("{")
    (interrupted := workdir / "unfinished/model-0123456789").mkdir()
    statuses = {Path(r["path"]): r["status"] for r in cli("list", "--json").records}
    expected = ["unreadable", "superseded", "finished", "interrupted"]
    assert [statuses[path] for path in (model, features, forced, interrupted)] == expected
    assert set(cli("remove", model, "--yes").paths) == {model, features, forced, result}


def test_remove_lists_first_and_deletes_only_dependents(cli, lineages):
    everything, (_, model, *dependents) = list_paths(cli), lineages[0]
    assert cli("remove", model, "--dry-run", "--yes").paths == [model, *dependents]
    assert "--yes" in cli("remove", model, stdin="y\n", code=2).err
    assert list_paths(cli) == everything
    assert cli("remove", "-", "--yes", stdin=f"{model}\n").paths == [model, *dependents]
    assert list_paths(cli) == set(lineages[1])
    assert fscli.remove(lineages[1][0]) == lineages[1]
    assert list_paths(cli) == set()


@pytest.mark.parametrize(("answer", "is_kept"), [("y\n", False), ("\n", True), ("", True)])
def test_remove_asks_on_a_terminal(lineages, monkeypatch, answer, is_kept):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    with pytest.raises(SystemExit):
        main(["remove", str(lineages[0][3])])
    assert lineages[0][3].exists() == is_kept


def test_remove_stays_inside_the_workspace(cli, lineages, template, workdir, tmp_path):
    everything, (_, model, features, _) = list_paths(cli), lineages[0]
    for path in (template / "models" / model.name, workdir, model.parent, model / "manifest.json"):
        assert "not an artifact of the workspace" in cli("remove", path, "--yes", code=2).err
        assert path.exists()
    features.symlink_to(features.rename(tmp_path / "elsewhere"))
    for path in (model, features):
        assert "symbolic link" in cli("remove", path, "--yes", code=2).err
    assert list_paths(cli) == everything


def test_remove_refuses_what_a_running_job_holds(cli, lineages, workdir):
    data, model, *_ = lineages[0]

    def write_payload(pending):
        (pending.scratch / "checkpoint").touch()
        assert cli("list", "unfinished", "--json").records[0]["status"] == "running"
        for path in (data, model, pending.scratch.parent):
            assert "A running job" in cli("remove", path, "--yes", code=2).err
        cli("remove", lineages[1][1], "--yes")
        raise InterruptedError

    plan = Plan("features", "pending", {}, {"model": Artifact.open(model)})
    with pytest.raises(InterruptedError):
        Workspace(workdir).get_or_create(plan, write_payload)
    (interrupted,) = Workspace(workdir).unfinished()
    assert interrupted in cli("remove", model, "--yes").paths
    assert list_paths(cli) == {data}


def check_round_trip(cli, artifact):
    """Its recipe remakes it in an empty workspace, and the commands of `show` find its lineage."""
    Path("remake.yaml").write_text(cli("show", artifact, "--as-recipe").out)
    remade = Artifact.open(cli("run", "remake.yaml", "--workdir", "empty").paths[-1])
    assert (remade.path.name, remade.digest) == (artifact.path.name, artifact.digest)
    text = cli("show", artifact).out
    paths = re.findall(r"^\w+: (.*)$", text, re.MULTILINE)
    commands = re.findall(r"^  command +fscli (.*)$", text, re.MULTILINE)
    assert [cli(*shlex.split(command)).out.strip() for command in commands] == paths


def test_a_recipe_remakes_a_result_with_init_a_plugin_and_other_data(
    cli, source, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN)
    data = fscli.prepare_data(source, seed=3)
    other = fscli.prepare_data(write_classes(Path("it's: other"), images=4, seed=1))
    teacher = fscli.pretrain(other, method="baseline", lr=1e-5, **SMALL)
    scoped = {"stage.lr": 0.02, "method.lr": 3, "method.pools": 5}
    model = fscli.pretrain(data, method="mine.py:Mine", init=teacher, **SMALL, **scoped)
    features = fscli.augment(fscli.extract_features(model, data=other), method="noise", seed=2)
    settings = {"episodes": 2, "queries": 2, "classifier": "knn", "generated_weight": 0.5}
    check_round_trip(cli, fscli.eval_episodes(features, **settings)[0])


@pytest.mark.parametrize("fine_tuned", [False, True])
def test_a_recipe_names_outside_weights(cli, tmp_path, monkeypatch, fine_tuned):
    monkeypatch.chdir(tmp_path)
    data, weights = fscli.prepare_data(write_classes(Path("a"), images=2)), write_timm(Path("vit"))
    if fine_tuned:
        artifact = fscli.pretrain(data, method="baseline", backbone=weights, epochs=1)
    else:
        artifact = fscli.extract_features(weights, data=data, size=16)
    check_round_trip(cli, artifact)


def test_a_recipe_names_imported_features(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (result,) = fscli.eval_episodes(write_features(Path("mine.h5"), make_clusters()), episodes=2)
    Path("remake.yaml").write_text(cli("show", result, "--as-recipe").out)
    assert cli("run", "remake.yaml").paths == [result.path]
    assert "No recipe" in cli("show", result.input("features"), "--as-recipe", code=2).err


def test_show_gives_the_origins_and_the_provenance(cli, data, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text(
        f"until: pretrain\npretrain: {{data: {data}, method: baseline, widths: [4, 4, 4, 4]}}"
    )
    (model,) = cli("run", recipe, "--epochs=1", "--set=pretrain.validations=0").paths
    lines = re.findall(r"^  settings +(.*)  # origin: (.*)$", cli("show", model).out, re.MULTILINE)
    assert {("epochs=1", "flag"), ("validations=0", "call")} <= set(lines)
    assert ("method=baseline widths=4,4,4,4", "recipe") in lines
    (record,) = cli("show", model, "--json").records
    assert (record["origins"]["epochs"], record["inputs"]) == ("flag", {"data": str(data)})
    assert record["provenance"]["model"]["data"]["digest"] == data.digest


def test_every_json_key_is_documented(cli, source, features):
    augmented = fscli.augment(features)
    (result,) = fscli.eval_episodes(augmented, episodes=2, generated_weight=0.5)
    lineage = [
        result.ancestor(kind) for kind in ("data", "model", "features", "augmented", "result")
    ]
    records = cli("show", "-", "--json", stdin="\n".join(map(str, lineage))).records
    for command in ("list", "list splits", "run demo --dry-run --source {}"):
        records += cli(*command.format(source).split(), "--json").records
    page = (ROOT / "docs/json.md").read_text(encoding="utf-8")
    assert {
        key for record in records for key in list_keys(record) if f"`{key}`" not in page
    } == set()
