"""`run`: seeds, grids, sweeps, shards, dry runs, failures and worker processes."""

import re
import shutil
from pathlib import Path

import pytest

import fscli
from fscli.errors import UsageError
from fscli.store.artifacts import Artifact
from tests.conftest import write_classes
from tests.timm_models import write_timm

BASE = """
prepare-data: {{source: {source}}}
pretrain: {{method: baseline, epochs: 1, widths: [4, 4, 4, 4], validations: 0, precision: fp32}}
eval-episodes: {{episodes: 4, ways: 3, classifier: prototype}}
"""
PLUGIN = """
import os, time
from pathlib import Path
import fscli
from fscli.methods.baseline import Baseline

HERE = Path(__file__).parent

class Logged(Baseline):
    def start_training(self):
        pass

    def make_optimizer(self, groups):
        with (HERE / "trainings.log").open("a") as file:
            print(type(self).__name__, file=file)
        self.start_training()

class Shared(Logged):
    def start_training(self):
        deadline = time.monotonic() + 120
        while "Independent" not in (HERE / "trainings.log").read_text():
            assert time.monotonic() < deadline, "the other worker is idle"
            time.sleep(0.05)

class Independent(Logged):
    def extract_features(self, images):
        return super().extract_features(images)

class Crashing(Baseline):
    def make_optimizer(self, groups):
        os._exit(9)

class Raising(Baseline):
    def make_optimizer(self, groups):
        raise KeyError("a bug in the plug-in")
"""


@pytest.fixture
def write_recipe(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLUGIN)

    def write(extra=""):
        Path("base.yaml").write_text(BASE.format(source=source))
        Path("mine.yaml").write_text(f"extends: base.yaml\n{extra}")
        return "mine.yaml"

    return write


def open_artifacts(outcome, kind):
    return [artifact for artifact in map(Artifact.open, outcome.paths) if artifact.kind == kind]


def list_settings(outcome, kind, *names):
    return [tuple(a.settings[name] for name in names) for a in open_artifacts(outcome, kind)]


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_pretrain_trains_each_seed_after_checking_them_all(cli, data, write_recipe, workdir):
    command = "pretrain", data, "--recipe", write_recipe(), "--seed"
    assert "Bad value 'x' for 'seed'" in cli(*command, "0,x", code=2).err
    assert "distinct seeds" in cli(*command, "1,1", code=2).err
    assert not workdir.exists()
    outcome = cli(*command, "2, 0")
    assert list_settings(outcome, "model", "seed") == [(2,), (0,)]
    assert cli(*command, 0).paths == outcome.paths[1:]


def test_a_grid_multiplies_variants_and_seeds(cli, write_recipe):
    recipe = write_recipe(
        "grid:\n  pretrain.lr: [1e-2, 0.02]\n  eval-episodes: {shots: '1, 2'}\n"
        "variants:\n  - {}\n  - {pretrain.lr: 0.02, eval-episodes.queries: 3}"
    )
    outcome = cli("run", recipe, "--seed", "0,1")
    models = [(0.01, 0), (0.01, 1), (0.02, 0), (0.02, 1)]
    assert list_settings(outcome, "model", "lr", "seed") == models
    assert outcome.err.count("Trained in") == 4
    cells = list_settings(outcome, "result", "shots", "queries")
    assert sorted(cells) == sorted([(1, 15), (2, 15)] * 4 + [(1, 3), (2, 3)] * 2)
    assert [artifact.path for artifact in fscli.run(recipe, seed=[0, 1])] == outcome.paths


def test_each_grid_value_has_its_own_source(cli, write_recipe, source, tmp_path):
    other = write_classes(tmp_path / "other", classes=6, images=2, seed=1)
    axis = f"[{{source: {other}, name: second}}, {{name: first}}]"
    recipe = write_recipe(f"until: prepare-data\ngrid:\n  prepare-data: {axis}")
    second, first = open_artifacts(cli("run", recipe, "--source", source), "data")
    assert [data.summary["images"] for data in (first, second)] == [378, 12]
    write_recipe(f"grid:\n  prepare-data.source: [{other}]")
    assert "names its own source" in cli("run", recipe, "--source", source, code=2).err


def test_a_frozen_model_is_one_variant_whatever_the_seeds(cli, write_recipe):
    write_timm(Path("vit"))
    recipe = write_recipe("variants:\n  - extract-features: {model: vit}\n  - {}")
    outcome = cli("run", recipe, "--seed=0,1")
    methods = [result.provenance.model.method for result in open_artifacts(outcome, "result")]
    assert methods == ["frozen", "baseline", "baseline"]
    assert cli(
        "extract-features", "--recipe", write_recipe("extract-features.model: vit")
    ).paths == [outcome.paths[1]]


def test_an_empty_section_in_a_variant_augments(cli, write_recipe):
    recipe = write_recipe("pretrain.method: mfgn\nvariants:\n  - augment:\n  - {}")
    assert list_settings(cli("run", recipe), "result", "per_image") == [(5,), (0,)]


def test_a_sweep_scores_only_its_validation_winner_on_novel_classes(cli, write_recipe):
    recipe = write_recipe("sweep:\n  pretrain.widths: [[1, 1, 1, 1], [8, 8, 8, 8], [2, 1, 1, 1]]")
    outcome = cli("run", recipe, "--seed", "0,1")
    scores, novel = {}, []
    for result in open_artifacts(outcome, "result"):
        model = result.provenance.model.settings
        if result.settings["split"] == "val":
            scores.setdefault(model["widths"][0], []).append(result.summary["accuracy"])
        else:
            novel.append((model["widths"][0], model["seed"]))
    assert [len(seeds) for seeds in scores.values()] == [2, 2, 2]
    assert max(scores, key=lambda width: sum(scores[width])) == 8
    assert novel == [(8, 0), (8, 1)]
    assert f"{sum(scores[8]) / 2:.2f}  pretrain.widths=8,8,8,8  (selected)" in outcome.err


def test_shards_partition_the_models_and_the_last_finishes_the_sweep(cli, write_recipe):
    recipe = write_recipe("sweep:\n  pretrain.lr: 0.01, 0.02, 0.03")
    shards = [cli("run", recipe, "--shard-index", index, "--num-shards=2") for index in (1, 0)]
    assert list_settings(shards[0], "model", "lr") == [(0.02,)]
    assert [shard.err.count("Trained in") for shard in shards] == [1, 2]
    assert list_settings(shards[0], "result", "split") == [("val",)]
    assert list_settings(shards[1], "result", "split") == [("val",), ("val",), ("novel",)]
    assert {*shards[0].paths, *shards[1].paths} == set(cli("run", recipe).paths)
    assert cli("run", recipe, "--shard-index=3", "--num-shards=4").out == ""


def test_a_dry_run_explains_each_step_and_writes_nothing(cli, write_recipe, workdir):
    def list_steps(*flags):
        before = list_files(workdir)
        records = cli("run", recipe, "--dry-run", "--json", *flags).records
        assert list_files(workdir) == before
        return records

    recipe = write_recipe("pretrain: {method: mine.py:Logged}")
    assert [step["status"] for step in list_steps()] == ["run"] * 4
    assert not workdir.exists()
    paths = cli("run", recipe).paths
    assert [Path(path) for step in list_steps() for path in step["paths"]] == paths
    steps = list_steps("--seed", "0,1")
    assert [step["status"] for step in steps] == ["cached"] * 4 + ["run"] * 3
    assert steps[4] == {
        "stage": "pretrain",
        "variant": "pretrain.seed=1",
        "status": "run",
        "reason": f"differs from {paths[1].name} in seed (0 -> 1)",
        "paths": [],
    }
    assert list_steps("--force")[0]["reason"] == "--force"
    Path("mine.py").write_text(f"{PLUGIN}# edited")
    table = cli("run", recipe, "--dry-run").out
    assert re.search(r"^run +pretrain +differs from \S+ in its code$", table, re.MULTILINE)
    assert Path("trainings.log").read_text() == "Logged\n"


def test_a_dry_run_does_not_extract_an_archive(cli, write_recipe, source, workdir):
    archive = shutil.make_archive("toy", "zip", source)
    assert "extracted" in cli("run", write_recipe(), "--source", archive, "--dry-run").out
    assert not workdir.exists()


def test_failed_variants_do_not_lose_the_others(cli, write_recipe):
    variants = "pretrain.lr: 1e30", "pretrain.method: mine.py:Raising", "eval-episodes.ways: 50"
    recipe = write_recipe("variants:" + "".join(f"\n  - {v}" for v in (*variants, "{}")))
    outcome = cli("run", recipe, code=1)
    assert len(open_artifacts(outcome, "result")) == 1
    summary = outcome.err.partition("3 of 4 variants failed")[2]
    assert all(cause in summary for cause in ("lr=1e30", "a bug in the plug-in", "50 classes"))
    assert 'mine.py", line' in outcome.err


def test_workers_share_artifacts_without_idling_and_survive_a_crash(cli, write_recipe):
    """`Shared` finishes only once `Independent`, which is queued after its users, has started."""
    recipe = write_recipe(
        "variants:\n"
        "  - pretrain: {method: mine.py:Logged, init: mine.py:Shared, lr: 0.01}\n"
        "  - pretrain: {method: mine.py:Logged, init: mine.py:Shared, lr: 0.02}\n"
        "  - pretrain: {method: mine.py:Independent}\n"
    )
    Path("trainings.log").write_text("Independent\n")
    first = cli("run", recipe)
    Path("trainings.log").unlink()
    with Path(recipe).open("a") as file:
        file.write("  - pretrain: {method: mine.py:Crashing}\n")
    outcome = cli("run", recipe, "--jobs=2", "--force", "--device=cpu", code=1)
    trainings = sorted(Path("trainings.log").read_text().split())
    assert trainings == ["Independent", "Logged", "Logged", "Shared"]
    results = open_artifacts(outcome, "result")
    assert {result.digest for result in results} == {
        a.digest for a in open_artifacts(first, "result")
    }
    assert [result.attempt for result in results] == [2, 2, 2]
    assert "1 of 4 variants failed" in outcome.err
    assert "died with exit code 9" in outcome.err
    assert re.search(r"^\[pretrain \S+Independent\] Trained in", outcome.err, re.MULTILINE)


def test_workers_refuse_a_class_that_they_cannot_import(write_recipe):
    from fscli.methods.baseline import Baseline

    class Local(Baseline):
        pass

    with pytest.raises(UsageError, match="must import the class Local"):
        fscli.run(write_recipe(), settings={"pretrain.method": Local}, seed=[0, 1], jobs=2)
