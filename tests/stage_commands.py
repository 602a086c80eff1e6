"""A short run of every stage, for tests of what a fault does to each."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from fscli.store.artifacts import KIND_DIRECTORIES
from tests.jobs import Job, payloads

KINDS = [kind for kind in KIND_DIRECTORIES if kind != "predictor"]
each_stage = pytest.mark.parametrize("kind", KINDS)


def commands(source):
    """The command that makes each kind of artifact from the workspace's one candidate."""
    small = "--set widths=8,8,8,8 --set depth=1 --set val_episodes=4 --set validations=1"
    later = {
        "model": f"pretrain --method mfgn --epochs 2 {small}",
        "features": "extract-features",
        "augmented": "augment",
        "result": "eval-episodes --episodes 50",
    }
    on_cpu = {kind: [*words.split(), "--device", "cpu"] for kind, words in later.items()}
    return {"data": ["prepare-data", source]} | on_cpu


@dataclass(frozen=True)
class ReferenceWorkspace:
    """A workspace in which every stage has run without a fault."""

    workdir: Path
    commands: dict[str, list]

    @classmethod
    def make(cls, workdir, commands):
        Job(*commands.values(), workdir=workdir).finish()
        return cls(workdir, commands)

    def copy(self, workdir, before=None):
        """The artifacts that exist before the stage that makes the given kind, or all."""
        for kind in KINDS[: KINDS.index(before) if before else None]:
            shutil.copytree(self.workdir / KIND_DIRECTORIES[kind], workdir / KIND_DIRECTORIES[kind])

    def payloads(self, through):
        directories = tuple(KIND_DIRECTORIES[kind] for kind in KINDS[: KINDS.index(through) + 1])
        return {k: v for k, v in payloads(self.workdir).items() if k.startswith(directories)}


def get_only_artifact(workdir, kind):
    (path,) = (workdir / KIND_DIRECTORIES[kind]).iterdir()
    return path


def list_pending(workdir):
    return list(workdir.glob("unfinished/*"))
