"""Kill the stages at random moments, and check that every rerun gives the uninterrupted result.

python -m tests.benchmarks.faults [--kills 100] [--seed 0] [--signal KILL]

The seed decides the moments, as shares of a stage's time. Jobs start with torch already imported,
and a signal that comes after a job has ended does not count.
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.conftest import write_classes
from tests.jobs import Job, assign, payloads
from tests.stage_commands import KINDS, ReferenceWorkspace, list_pending

PIPELINES = (
    ("mfgn", "augment --method delta-encoder --set steps=200", "--classifier svm"),
    ("vtl", "augment --per-image 200", "--classifier prototype --per-image 20"),
    ("protonet", "augment --method mfgn --set steps=300", "--classifier logreg --shots 5"),
)
# A few seconds of work get as many checkpoints and parts as hours would.
SHORT_INTERVALS = {
    "env": {"FSCLI_CHECKPOINT_SECONDS": "0.05"},
    "faults": [
        assign("fscli.images.pack.SECONDS_BETWEEN_CHECKPOINTS", 0.05),
        assign("fscli.stages.extract_features.BATCHES_IN_A_PART", 2),
    ],
}
MOST_KILLS_IN_A_ROW = 3


def commands(source, method, augment, evaluation):
    small = "--set widths=16,16,16,16 --set val_episodes=50"
    later = (
        f"pretrain --method {method} --epochs 2 {small}",
        "extract-features --flip",
        augment,
        f"eval-episodes --episodes 500 {evaluation}",
    )
    on_cpu = ([*words.split(), "--device", "cpu"] for words in later)
    return dict(zip(KINDS, (["prepare-data", source], *on_cpu), strict=True))


def timed_run(workdir, commands):
    """The uninterrupted result, with the usual intervals, and each stage's seconds."""
    seconds = {}
    for kind, command in commands.items():
        job, start = Job(command, workdir=workdir), time.monotonic()
        job.finish()
        seconds[kind] = time.monotonic() - start
    return ReferenceWorkspace(workdir, commands), seconds


def trial(reference, kind, delays, number, workdir):
    """Stop one stage after each delay in turn, then let it finish. Counts what each stop left."""
    reference.copy(workdir, before=kind)
    inputs, expected, left = payloads(workdir), reference.payloads(through=kind), Counter()
    for delay in delays:
        job = Job(reference.commands[kind], workdir=workdir, **SHORT_INTERVALS)
        job.process.join(delay)
        job.send(number)
        code = job.wait()
        if code == 0:
            break
        assert code == -number or "Stopped by" in job.err, job.err
        found = payloads(workdir)
        assert found in (inputs, expected), "A kill left a wrong artifact."
        left[
            "finished" if found == expected else "pending" if list_pending(workdir) else "nothing"
        ] += 1
        if found == expected:
            break
    Job(reference.commands[kind], workdir=workdir, **SHORT_INTERVALS).finish()
    assert payloads(workdir) == expected, "The rerun gave another result."
    assert not list_pending(workdir), "The rerun left a draft."
    return left


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--signal", choices=("KILL", "TERM", "INT"), default="KILL")
    options = parser.parse_args()
    rng, number = random.Random(options.seed), signal.Signals[f"SIG{options.signal}"]
    counts = {kind: Counter() for kind in KINDS}
    with tempfile.TemporaryDirectory() as directory:
        source = write_classes(Path(directory, "images"), classes=30, images=80, size=32)
        runs = [timed_run(Path(directory, p[0]), commands(source, *p)) for p in PIPELINES]
        for (reference, seconds), kind in itertools.cycle(itertools.product(runs, KINDS)):
            wanted = options.kills - sum(count.total() for count in counts.values())
            if not wanted:
                break
            kills = min(wanted, rng.randint(1, MOST_KILLS_IN_A_ROW))
            delays = [rng.uniform(0, seconds[kind]) for _ in range(kills)]
            shown = ", ".join(f"{delay:.3f}" for delay in delays)
            print(f"{reference.workdir.name}, {kind}: after {shown} s", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=directory) as workdir:
                counts[kind] += trial(reference, kind, delays, number, Path(workdir))

    print(f"| Making | {number.name}s | Left a draft | Left nothing | Left it finished |")
    print("|---|--:|--:|--:|--:|")
    for kind, left in counts.items():
        cells = (kind, left.total(), left["pending"], left["nothing"], left["finished"])
        print(f"| {' | '.join(map(str, cells))} |")
    print(f"\nAfter all {options.kills}, the rerun gave the uninterrupted result, bit for bit.")


if __name__ == "__main__":
    main()
