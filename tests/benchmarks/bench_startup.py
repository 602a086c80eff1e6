"""Commands that must start quickly."""

import subprocess
import sys
from functools import partial

from tests.benchmarks.timing import Row, side_by_side


def run_command(arguments):
    command = [sys.executable, "-m", "fscli", *arguments.split()]
    subprocess.run(command, capture_output=True, check=True)
    return 1


def rows(directory):
    for arguments in ("--help", "list", "list methods", "list recipes"):
        yield Row(
            f"`fscli {arguments}`", "call", *side_by_side(partial(run_command, arguments), rounds=5)
        )
