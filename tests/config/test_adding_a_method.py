"""The example of docs/adding-a-method.md, in a directory outside the checkout."""

import re

import pytest

from fscli.config import plugins
from fscli.store.artifacts import Artifact
from tests.conftest import ROOT


def write_example(directory, source):
    """Return the page's commands."""
    page = (ROOT / "docs/adding-a-method.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (directory / "mine.py").write_text(blocks["python"], encoding="utf-8")
    (directory / "mine.yaml").write_text(blocks["yaml"], encoding="utf-8")
    (directory / "images").symlink_to(source)
    return [line.split()[1:] for line in blocks["sh"].splitlines()]


@pytest.fixture
def commands(tmp_path, source, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "loaded_classes", {})
    return write_example(tmp_path, source)


def test_the_example_passes_every_contract(cli, commands):
    lines = cli(*commands[0]).out.splitlines()
    assert len(lines) == 16 and all(line.startswith("ok") for line in lines)


def test_an_edit_changes_the_artifacts_and_the_figure(cli, commands, tmp_path):
    first = cli(*commands[1]).paths
    _, model, _, _, own, _ = map(Artifact.open, first)
    assert (model.settings["margin"], model.settings["schedule"]) == (0.2, "cosine")
    assert own.summary["classifier"] == "mine.py:Manhattan" and own.summary["accuracy"] > 60
    assert cli(*commands[1]).paths == first

    file = tmp_path / "mine.py"
    file.write_text(file.read_text().replace("-torch.cdist", "+torch.cdist"))
    edited = cli(*commands[1]).paths
    assert [a == b for a, b in zip(first, edited, strict=True)] == [True] + [False] * 5
    assert Artifact.open(edited[4]).summary["accuracy"] < 20

    # As in a new process, an artifact alone does not import the file that it names.
    plugins.loaded_classes.clear()
    assert "--plugin PATH/TO/mine.py" in cli("extract-features", edited[1], code=2).err
    assert cli("eval-episodes", edited[3], "--episodes", 4).paths
    for words in (["--plugin", "mine.py"], ["--recipe", "mine.yaml"]):
        plugins.loaded_classes.clear()
        assert cli("extract-features", edited[1], *words).paths == edited[2:3]
