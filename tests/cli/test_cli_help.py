"""What the command line shows: help, lists, settings, completion and progress."""

import os
import pty
import re
import shlex
import subprocess
from contextlib import suppress

import pytest
import typer

import fscli
from fscli.cli.main import app
from fscli.config.recipes import STAGES
from fscli.config.resolver import Request
from fscli.images.store import ImageStore
from fscli.runtime import progress
from fscli.training.plan import plan_training
from tests.conftest import finish, start

COMMANDS = typer.main.get_command(app).commands


def list_first_column(outcome):
    return [line.split()[0] for line in outcome.out.splitlines()]


def test_the_main_help_has_every_command_in_full(cli):
    listing = cli("--help").out.partition("Commands:\n")[2]
    assert [line.split()[0] for line in listing.splitlines()] == list(COMMANDS)
    assert "..." not in listing
    assert cli("--version").out == f"fscli {fscli.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_parse(cli, name):
    examples = re.findall(rf"^ +fscli {name}\b([^>\n]*)", cli(name, "-h").out, re.MULTILINE)
    assert examples
    for example in examples:
        assert COMMANDS[name].make_context(name, shlex.split(example)).args == []


@pytest.mark.parametrize(
    ("topic", "name"),
    [
        ("methods", "baseline++"),
        ("backbones", "resnet12"),
        ("augmenters", "delta-encoder"),
        ("classifiers", "pt-map"),
        ("splits", "cifar-fs"),
        ("recipes", "cub/mfgn-conv4"),
    ],
)
def test_list_describes_each_name(cli, topic, name):
    outcome = cli("list", topic)
    assert name in list_first_column(outcome)
    assert all(len(line.split()) > 1 for line in outcome.out.splitlines())


def test_an_empty_workspace_says_what_else_can_be_listed(cli):
    outcome = cli("list")
    assert outcome.out == ""
    assert "methods" in outcome.err


@pytest.mark.parametrize("stage", [*STAGES, "predict"])
def test_every_setting_has_a_default_and_a_meaning(cli, stage):
    rows = [line.split() for line in cli("settings", stage.replace("_", "-")).out.splitlines()]
    assert rows
    assert all(len(row) > 2 for row in rows)


@pytest.mark.parametrize(
    ("arguments", "setting", "default"),
    [
        ("pretrain", "optimizer", "muon"),
        ("pretrain --method vtl", "optimizer", "adam"),
        ("pretrain --method vtl", "head", "dense"),
        ("augment --method dc", "per_image", "750"),
        ("eval-episodes --classifier knn", "k", "1"),
        ("predict", "classifier", "lda"),
    ],
)
def test_settings_are_those_of_the_named_component(cli, arguments, setting, default):
    lines = cli("settings", *arguments.split()).out.splitlines()
    assert dict(line.split()[:2] for line in lines)[setting] == default


def test_settings_shows_the_defaults_that_depend_on_the_data(cli, data):
    def get_epochs(*arguments):
        rows = map(str.split, cli("settings", "pretrain", *arguments).out.splitlines())
        return next(row[1] for row in rows if row[0] == "epochs")

    for_data, for_any = get_epochs("--data", data), get_epochs().split("|")
    request = Request.collect("pretrain", None, {})
    assert int(for_data) == plan_training(request, ImageStore(data), None).training.epochs
    assert for_data in for_any and len(for_any) > 1


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("pre", ["prepare-data", "pretrain", "predict"]),
        ("pretrain --meth", ["--method"]),
        ("pretrain --method base", ["baseline", "baseline++"]),
        ("augment --method no", ["noise"]),
        ("predict --classifier sv", ["svm"]),
        ("prepare-data photos --split cub", ["cub", "cub-vtl"]),
        ("run dem", ["demo"]),
    ],
)
def test_the_shell_completes_commands_flags_and_names(cli, monkeypatch, typed, expected):
    monkeypatch.setenv("_FSCLI_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"fscli {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert cli().out.split() == expected


def test_a_terminal_gets_a_bar_and_stdout_stays_clean(source, workdir):
    screen, terminal = pty.openpty()
    environment = {"TERM": "xterm", "TTY_COMPATIBLE": "", "TTY_INTERACTIVE": ""}
    process = start(
        "prepare-data",
        source,
        workdir=workdir,
        env=environment,
        stdin=subprocess.DEVNULL,
        stderr=terminal,
    )
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):  # Linux ends with EIO.
        while part := reader.read(4096):
            shown += part
    assert finish(process).paths == list(workdir.glob("data/*"))
    assert re.search(rb"\d%", shown)
    assert shown.count(b"\x1b[?25l") == shown.count(b"\x1b[?25h") > 0  # The cursor comes back.
    assert b"378 images" in shown.rpartition(b"\x1b")[2]


def test_a_log_gets_plain_lines(cli, data, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    log = cli("pretrain", data, "--epochs=1", "--set=widths=4,4,4,4", "--set=val_episodes=2").err
    assert re.search(r"^Training: \d+%, \d+ \w+ left$", log, re.MULTILINE)
    assert re.search(r"^Epoch 1/1 +loss ", log, re.MULTILINE)
    assert not {"\r", "\x1b"} & set(log)
