"""The `check-component` and `doctor` commands."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import fscli
from fscli.cli.options import Workdir, make_argument, make_option
from fscli.cli.process import configure_process
from fscli.cli.streams import write_stdout
from fscli.errors import FscliError
from fscli.runtime.text_output import format_columns

if TYPE_CHECKING:
    from fscli.checks.outcomes import CheckOutcome

Json = Annotated[bool, make_option("Print a JSON object for each check.", "--json")]


def check_component(
    component: Annotated[
        str, make_argument("COMPONENT", "A name, FILE.py:Class, or a whole FILE.py.")
    ],
    as_json: Json = False,
) -> None:
    """Check a method, backbone, augmenter or classifier.

    It must give the right shapes, resume, keep queries independent, and learn.

    \b
    fscli check-component ./mine.py:Mine
    fscli check-component protonet
    """
    configure_process()
    _print_outcomes(fscli.check_component(component), as_json)


def doctor(workdir: Workdir = None, as_json: Json = False) -> None:
    """Check the installation, workspace and devices.

    \b
    fscli doctor
    fscli doctor --workdir /scratch/runs
    """
    configure_process()
    _print_outcomes(fscli.doctor(workdir), as_json)


def _print_outcomes(outcomes: list["CheckOutcome"], as_json: bool) -> None:
    if as_json:
        write_stdout("".join(json.dumps(asdict(outcome)) + "\n" for outcome in outcomes))
    else:
        write_stdout(
            format_columns(("ok" if o.passed else "FAILED", o.name, o.detail) for o in outcomes)
        )
    if failed := sum(not outcome.passed for outcome in outcomes):
        raise FscliError(f"{failed} of {len(outcomes)} checks failed.")


COMMANDS = [check_component, doctor]
