"""Stdin and stdout, which carry only paths and tables."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

from fscli.cli.display import is_main_process
from fscli.errors import FscliError, UsageError
from fscli.runtime.launcher import get_launch
from fscli.store.artifacts import Artifact


def expand_stdin_paths(arguments: Sequence[str]) -> list[str]:
    """The arguments, with the paths on stdin in place of `-`."""
    return [path for item in arguments for path in (_read_paths() if item == "-" else [item])]


def list_inputs(argument: str | None) -> Sequence[str | None]:
    """What a stage runs on, one at a time. None leaves the choice to the workspace."""
    return [None] if argument is None else expand_stdin_paths([argument])


def _read_paths() -> list[str]:
    if get_launch().world_size > 1:
        raise UsageError("Only one of torchrun's ranks would get stdin. Give a path in place of -.")
    lines = [line.strip("\r\n") for line in sys.stdin or () if line.strip()]
    if not lines:
        raise UsageError("There are no paths on stdin. Did the command before this one fail?")
    return [_parse_path(line) for line in lines]


def _parse_path(line: str) -> str:
    """A line is a path, or what `--json` prints."""
    try:
        return json.loads(line)["path"] if line.startswith("{") else line
    except (ValueError, KeyError):
        raise UsageError(f"This line of stdin is neither a path nor has one: {line}") from None


def write_stdout(text: str) -> None:
    if not is_main_process():
        return
    if sys.stdout is None:
        raise FscliError("Stdout is closed. Finished artifacts are kept.")
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except OSError as error:
        # Python would otherwise fail again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        closed = isinstance(error, BrokenPipeError)
        cause = "The pipe on stdout was closed" if closed else f"Stdout failed: {error.strerror}"
        raise FscliError(f"{cause}. Finished artifacts are kept.") from None


def print_artifacts(artifacts: Iterable[Artifact], as_json: bool) -> None:
    for artifact in artifacts:
        record = {"path": str(artifact.path), "kind": artifact.kind, **artifact.summary}
        write_stdout(f"{json.dumps(record) if as_json else artifact.path}\n")
