"""The `fscli` command: its subcommands, and how it ends."""

import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from fscli import __version__
from fscli.cli import (
    augment,
    browse,
    checks,
    eval_episodes,
    extract_features,
    predict,
    prepare_data,
    pretrain,
    report,
    run,
    settings,
)
from fscli.cli.display import install_display
from fscli.cli.options import StrictCommand
from fscli.errors import FscliError

CURES = {
    errno.ENOSPC: "Free some space, or choose another --workdir.",
    errno.EDQUOT: "Free some space, or choose another --workdir.",
    errno.EFBIG: "Raise `ulimit -f`, or choose a --workdir that allows larger files.",
    errno.EROFS: "Choose a --workdir that you can write to.",
    errno.EACCES: "Check the permissions, or choose another --workdir.",
}

# Plain help keeps Rich, and its quarter of a second, out of `--help`.
app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
for module in (
    prepare_data,
    pretrain,
    extract_features,
    augment,
    eval_episodes,
    report,
    run,
    predict,
    settings,
    browse,
    checks,
):
    for command in module.COMMANDS:
        app.command(command.__name__.strip("_").replace("_", "-"), cls=StrictCommand)(command)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"fscli {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Few-shot image classification with generated features.

    Each stage reads an artifact and prints the path of the one it makes. Repeating a command
    resumes or reuses its work.

    \b
    fscli run demo
    fscli predict --support labelled/ photo.jpg
    fscli prepare-data birds/ | fscli pretrain - | fscli extract-features - |
      fscli augment - | fscli eval-episodes - --shots 1,5 | fscli report -
    """


class Stopped(BaseException):
    """A signal asked us to stop. Typer would swallow a KeyboardInterrupt without a word."""


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """A signal can land in any code, which may turn `Stopped` into another error or ignore it."""
    messages: list[str] = []

    def stop(number: int, frame: object) -> None:
        messages.append(f"Stopped by {signal.Signals(number).name}. Repeat the command to resume.")
        raise Stopped

    def ignored(failure: "sys.UnraisableHookArgs") -> None:
        if failure.exc_type is Stopped:  # In a destructor, from which no exception gets out.
            print(messages[0], file=sys.stderr, flush=True)
            os._exit(1)
        usual_hook(failure)

    usual_hook, sys.unraisablehook = sys.unraisablehook, ignored
    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if messages:
            _fail(messages[0], 1)


def main(arguments: list[str] | None = None) -> None:
    try:
        with _stopping_on_signals(), install_display():
            app(arguments, prog_name="fscli")
    except FscliError as error:
        _fail(f"Error: {error}", error.exit_code)
    except OSError as error:
        _fail(f"Error: {error}. {CURES.get(error.errno or 0, '')}".strip(), 1)


def _fail(message: str, code: int) -> None:
    print(message, file=sys.stderr)
    sys.exit(code)
