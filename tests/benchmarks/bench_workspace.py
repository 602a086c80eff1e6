"""CPU time of the commands that read a whole workspace or a whole grid, at two sizes.

python -m tests.benchmarks workspace
"""

import tempfile
from pathlib import Path

import fscli
from fscli.store.plan import Plan
from fscli.store.workspace import Workspace
from tests.benchmarks.bench_scale import measure_command
from tests.conftest import write_classes

SIZES = (10, 1000)
RECIPE = """
prepare-data: {{source: {source}}}
pretrain: {{method: baseline, epochs: 1, widths: [4, 4, 4, 4], validations: 0}}
eval-episodes: {{episodes: 2, classifier: prototype}}
"""


def add_results(workdir, template, count):
    """Copies of one result under other seeds, which are quicker to make than real ones."""

    def write_payload(pending):
        for name in template.manifest["files"]:
            (pending.payload / name).write_bytes(template.file(name).read_bytes())
        return template.summary

    inputs = {"features": template.input("features")}
    for seed in range(1, count + 1):
        plan = Plan("result", template.label, template.settings | {"seed": seed}, inputs)
        Workspace(workdir).get_or_create(plan, write_payload)


def measure_commands(directory, source, count):
    workdir, recipe = directory / f"{count}", directory / "grid.yaml"
    recipe.write_text(RECIPE.format(source=source))
    data, *_, result = artifacts = fscli.run(recipe, workdir=workdir)
    add_results(workdir, result, count - len(artifacts))
    seeds = ",".join(map(str, range(count)))
    commands = {
        "list": [],
        "list --json": [],
        "show --as-recipe": [result],
        "run --dry-run": [recipe, "--seed", seeds],
        "remove --dry-run": [data],
        "remove --yes": [data],
    }
    usages = {name: measure_command(workdir, *name.split(), *a) for name, a in commands.items()}
    return {name: usage.user_seconds + usage.system_seconds for name, usage in usages.items()}


def main():
    with tempfile.TemporaryDirectory() as name:
        source = write_classes(Path(name, "source"))
        small, large = (measure_commands(Path(name), source, count) for count in SIZES)
    print(f"\n| Command | {SIZES[0]} artifacts or variants | {SIZES[1]:,} |\n|---|--:|--:|")
    for command in small:
        print(f"| `{command}` | {small[command]:.2f} s | {large[command]:.2f} s |")
