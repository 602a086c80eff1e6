"""Finished artifacts: a directory with a payload and a manifest that vouches for it."""

import functools
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fscli.errors import UsageError

if TYPE_CHECKING:
    from fscli.store.provenance import Provenance

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
KIND_DIRECTORIES = {
    "data": "data",
    "model": "models",
    "features": "features",
    "augmented": "augmented",
    "result": "results",
    "predictor": "predictors",
}
UNFINISHED = "unfinished"
ID_DIGITS = 10
DIRECTORY_GLOB = f"*-{'[0-9a-f]' * ID_DIGITS}"
"""Matches the name of any artifact's directory."""
PRODUCING_COMMANDS = {
    "data": "prepare-data",
    "model": "pretrain",
    "features": "extract-features",
    "augmented": "augment",
    "result": "eval-episodes",
    "predictor": "fit",
}
HISTORY, EPISODES = "history.jsonl", "episodes.h5"
"""The payloads that a report reads without torch."""
SPLITS = ("base", "val", "novel")

PathLike = str | os.PathLike[str]


def compute_fingerprint(*values: Any) -> str:
    """SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_digest(manifest: dict[str, Any]) -> str:
    return compute_fingerprint(manifest["id"], manifest["files"])


@dataclass(frozen=True)
class Artifact:
    """A finished artifact. It stands for its directory wherever a path is expected."""

    path: Path
    manifest: dict[str, Any] = field(repr=False)
    _verified: set[str] = field(default_factory=set, repr=False, compare=False)

    @classmethod
    def open(cls, source: PathLike, *kinds: str) -> "Artifact":
        """Open the artifact at `source`, which must be of one of the `kinds` if any are named."""
        if isinstance(source, Artifact):
            artifact = source
        else:
            path = Path(source).expanduser().resolve()
            artifact = cls(path, _read_manifest(path, kinds))
        if kinds and artifact.kind not in kinds:
            raise UsageError(
                f"{artifact.path} is an artifact of the kind '{artifact.kind}'. "
                f"{format_expected_kinds(kinds)}"
            )
        return artifact

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def kind(self) -> str:
        return self.manifest["kind"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def summary(self) -> dict[str, Any]:
        return self.manifest["summary"]

    @property
    def label(self) -> str:
        """The readable part of the directory's name."""
        return self.manifest["label"]

    @property
    def digest(self) -> str:
        """What later stages know this artifact by: how it was made, and what it holds."""
        return compute_digest(self.manifest)

    @property
    def attempt(self) -> int:
        """1, or more if `--force` made it again. The highest supersedes the others."""
        return self.manifest.get("attempt", 1)

    @functools.cached_property
    def provenance(self) -> "Provenance":
        # These import pydantic, which `--help` and the decoding workers do without.
        from fscli.store.migrations import migrate_provenance
        from fscli.store.provenance import Provenance

        if self.manifest["format_version"] > 1:
            return Provenance.model_validate(self.manifest["provenance"])
        parents = {role: self.find_input(role) for role in self.manifest["inputs"]}
        inputs = {role: parent.provenance if parent else None for role, parent in parents.items()}
        return migrate_provenance(self.manifest, self.digest, inputs)

    def file(self, name: str) -> Path:
        """The path of a payload file, checked against the manifest."""
        path = self.path / name
        if name not in self._verified:
            if not path.is_file() or hash_file(path) != self.manifest["files"][name]:
                raise _make_damage_error(self.path, f"{name} is missing, truncated or altered")
            self._verified.add(name)
        return path

    def verify(self) -> None:
        for name in self.manifest["files"]:
            self.file(name)

    def find_input(self, role: str) -> "Artifact | None":
        """An artifact that this one was made from, if it is still available."""
        record = self.manifest["inputs"].get(role)
        if record is None:
            return None
        recorded = self.path / record["path"]
        beside = self.path.parent.parent / KIND_DIRECTORIES[record["kind"]] / recorded.name
        for path in (beside, recorded):
            if (path / MANIFEST).is_file():
                artifact = Artifact.open(path)
                if artifact.digest == record["digest"]:
                    return artifact
        return None

    def input(self, role: str) -> "Artifact":
        artifact = self.find_input(role)
        if artifact is None:
            record = self.manifest["inputs"].get(role)
            if record is None:
                raise UsageError(f"{self.path} was not made from any {role} artifact.")
            raise UsageError(
                f"{self.path} was made from {Path(record['path']).name}, which is gone or has "
                f"changed. Copy it to {KIND_DIRECTORIES[record['kind']]}/ in the workspace."
            )
        return artifact

    def ancestor(self, kind: str) -> "Artifact | None":
        """The nearest artifact of `kind` among this one and all that it was made from."""
        if self.kind == kind:
            return self
        roles = sorted(self.manifest["inputs"], key=lambda role: role != kind)
        parents = (self.find_input(role) for role in roles)
        found = (parent.ancestor(kind) for parent in parents if parent is not None)
        return next((artifact for artifact in found if artifact is not None), None)


def _read_manifest(directory: Path, kinds: tuple[str, ...]) -> dict[str, Any]:
    if not directory.exists():
        raise UsageError(f"{directory} does not exist.")
    if not (directory / MANIFEST).is_file():
        if directory.match(DIRECTORY_GLOB):
            if directory.parent.name == UNFINISHED:
                raise UsageError(f"{directory} is unfinished. Repeat the command that began it.")
            raise _make_damage_error(directory, f"{MANIFEST} is missing")
        reason = f"{directory} is not a finished artifact: it has no {MANIFEST}."
        raise UsageError(f"{reason} {format_expected_kinds(kinds)}" if kinds else reason)
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise _make_damage_error(directory, f"{MANIFEST} is unreadable") from None
    if newer:
        raise UsageError(
            f"{directory} has format version {manifest['format_version']}, and this fscli reads "
            f"up to version {FORMAT_VERSION}. Upgrade fscli."
        )
    if manifest.pop("checksum", None) != compute_fingerprint(manifest):
        raise _make_damage_error(directory, f"{MANIFEST} was altered")
    return manifest


def format_expected_kinds(kinds: tuple[str, ...]) -> str:
    commands = " or ".join(f"`fscli {PRODUCING_COMMANDS[kind]}`" for kind in kinds)
    return f"Give one that {commands} made."


def _make_damage_error(directory: Path, cause: str) -> UsageError:
    return UsageError(
        f"{directory} is damaged: {cause}. Restore it from a copy, or delete the directory and "
        "repeat the command that made it."
    )
