"""The wheel holds all that fscli needs, and works away from the checkout."""

import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.config.test_adding_a_method import write_example
from tests.conftest import ROOT, finish, start


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = str(tmp_path_factory.mktemp("dist"))
    (path,) = WheelBuilder(str(ROOT)).build(directory=directory, versions=["standard"])
    return path


def test_the_wheel_holds_the_recipes_and_the_data_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    recipes = [path.relative_to(ROOT / "recipes") for path in ROOT.glob("recipes/**/*.yaml")]
    assert {f"fscli/shipped_recipes/{path}" for path in recipes} <= names
    files = ("shipped_recipes/demo.yaml", "sources/splits.toml", "py.typed")
    files += ("reporting/published.toml", "reporting/page.html")
    assert {f"fscli/{name}" for name in files} <= names
    assert all(name.startswith("fscli") for name in names)


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-compile", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, wheel], check=True)
    return site


@pytest.fixture
def outside(site, tmp_path, workdir):
    return {"workdir": workdir, "cwd": tmp_path, "env": {"PYTHONPATH": str(site)}}


def test_the_demo_runs_from_the_installed_wheel(site, outside):
    script = "import fscli.config.recipes; print(fscli.config.recipes.SHIPPED)"
    shipped = finish(start(command=[sys.executable, "-c", script], **outside)).paths
    assert shipped == [site / "fscli/shipped_recipes"]

    short = ["pretrain.widths=8,8,8,8", "pretrain.val_episodes=4", "eval-episodes.episodes=4"]
    arguments = ["run", "demo", "--epochs", 1, *(word for s in short for word in ("--set", s))]
    outcome = finish(start(*arguments, "--device", "cpu", command=[site / "bin/fscli"], **outside))
    directories = [path.parent.name for path in outcome.paths]
    assert directories[:5] == ["data", "models", "features", "augmented", "results"]
    assert "5-way" in outcome.err


def test_a_users_components_run_from_the_installed_wheel(site, outside, source, tmp_path):
    _, run = write_example(tmp_path, source)
    outcome = finish(start(*run, "--json", command=[site / "bin/fscli"], **outside))
    assert outcome.records[-2]["classifier"] == "mine.py:Manhattan"
    assert outcome.records[-2]["accuracy"] > 60
