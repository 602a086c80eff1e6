"""`make bench`: fscli against the usual way, side by side, as a Markdown table.

python -m tests.benchmarks [startup prepare training convolution methods evaluation extraction
reports]

`scale` and `workspace` run only when named, need Linux, and have their own tables. `scale` takes
long and needs 6 GB of disk.
"""

import importlib
import sys
import tempfile
from pathlib import Path

from fscli.runtime.devices import Runtime

DEFAULT = ("startup", "prepare", "training", "methods", "evaluation", "extraction")
STANDALONE = ("scale", "workspace")


def format_seconds(seconds):
    if seconds is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def main(names):
    print(f"{Runtime.choose()}\n")
    if compared := [name for name in names or DEFAULT if name not in STANDALONE]:
        print_comparisons(compared)
    for name in (name for name in names if name in STANDALONE):
        importlib.import_module(f"tests.benchmarks.bench_{name}").main()


def print_comparisons(names):
    print("| Work | For one | fscli | Usual way | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
    for name in names:
        module = importlib.import_module(f"tests.benchmarks.bench_{name}")
        with tempfile.TemporaryDirectory() as directory:
            for row in module.rows(Path(directory)):
                ratio = f"{row.usual / row.ours:,.1f}×" if row.usual else ""
                target = f"{row.target:g}×" if row.target else ""
                cells = (
                    row.name,
                    row.unit,
                    format_seconds(row.ours),
                    format_seconds(row.usual),
                    ratio,
                    target,
                )
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
