"""Imports point from each layer to those below it, and quick commands leave torch alone."""

import ast
import graphlib
import sys

import pytest

import fscli
from tests.conftest import ROOT, finish, start
from tests.feature_files import make_clusters, write_features

LAYERS = [
    "errors settings",
    "runtime store config",
    "sources images features backbones models methods augmenters classifiers evaluation",
    "training inference reporting",
    "stages",
    "checks",
    "cli __main__",
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
# The package's own file names the public API, which it imports on first use.
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "fscli").rglob("*.py"))
    if path != ROOT / "fscli/__init__.py"
}


def list_imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


@pytest.fixture(scope="module")
def trees():
    return {module: ast.parse(path.read_text(encoding="utf-8")) for module, path in MODULES.items()}


@pytest.fixture(scope="module")
def imports(trees):
    return [
        (module, name) for module, tree in trees.items() for name in list_imports(ast.walk(tree))
    ]


def get_package(module):
    return module.split(".")[1]


def test_no_module_imports_from_a_higher_layer(imports):
    own = [(module, name) for module, name in imports if name in MODULES]
    assert {get_package(module) for module in MODULES} == LAYER_OF.keys()
    assert [(m, n) for m, n in own if LAYER_OF[get_package(n)] > LAYER_OF[get_package(m)]] == []


def test_no_modules_import_each_other(trees):
    graph = {
        module: set(list_imports(tree.body)) & MODULES.keys() for module, tree in trees.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_only_run_imports_other_stages(imports):
    pairs = [(m, n) for m, n in imports if m.startswith("fscli.stages.") and "fscli.stages." in n]
    assert {module.split(".")[2] for module, _ in pairs} == {"run"}


def test_only_the_command_line_uses_typer_and_rich(imports):
    users = {get_package(m) for m, name in imports if name.split(".")[0] in ("typer", "rich")}
    assert users == {"cli"}


def test_at_most_four_modules_lie_loose():
    assert len(list((ROOT / "fscli").glob("*.py"))) <= 4


def test_every_public_name_resolves():
    assert [getattr(fscli, name).__name__ for name in fscli.__all__] == fscli.__all__


QUICK_COMMANDS = """
import sys
from fscli.cli.main import main

for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code, command
    assert "torch" not in sys.modules, command
"""


def test_quick_commands_do_not_import_torch(tmp_path, workdir):
    fscli.eval_episodes(
        write_features(tmp_path / "mine.h5", make_clusters()), episodes=4, device="cpu"
    )
    topics = "artifacts methods backbones augmenters classifiers splits recipes"
    commands = ["--help", "pretrain --help", *(f"list {topic}" for topic in topics.split())]
    commands += [f"report --format {name}" for name in ("table", "json", "csv", "md", "latex")]
    script = [sys.executable, "-c", QUICK_COMMANDS]
    out = finish(start(*commands, workdir=workdir, command=script)).out
    assert "Usage: fscli" in out and "mfgn" in out and r"\begin{tabular}" in out
