"""What decides an artifact's identity, and the manifest that records it."""

import datetime
import functools
import json
import os
import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fscli import __version__
from fscli.store.artifacts import (
    FORMAT_VERSION,
    ID_DIGITS,
    Artifact,
    compute_digest,
    compute_fingerprint,
    hash_file,
)
from fscli.store.provenance import build_provenance

if TYPE_CHECKING:
    from fscli.config.resolver import Resolved


@dataclass(frozen=True)
class Plan:
    """Plans that differ only in `label`, `execution` or origins give the same artifact."""

    kind: str
    label: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, Artifact] = field(default_factory=dict)
    content: str = ""
    """A digest of any input that is not an artifact, such as source images."""
    resolved: "Resolved | None" = None
    """It gives the settings' origins and neutral values, and their components' code versions."""
    code: Mapping[str, Any] = field(default_factory=dict)
    """The version of any other code that computes, such as a stage's own revision above 1."""
    execution: Mapping[str, str] = field(default_factory=dict)
    """The resolved `device`, `precision` and `hardware`."""

    @property
    def code_versions(self) -> dict[str, Any]:
        versions = {**(self.resolved.code if self.resolved else {}), **self.code}
        return {name: version for name, version in versions.items() if version}

    @property
    def neutral_settings(self) -> list[str]:
        """Those at the value that computes what was computed before they were added."""
        neutral = self.resolved.neutral_values if self.resolved else {}
        return [name for name, v in self.settings.items() if name in neutral and neutral[name] == v]

    @functools.cached_property
    def id(self) -> str:
        settings = {k: v for k, v in self.settings.items() if k not in self.neutral_settings}
        inputs = {role: artifact.digest for role, artifact in self.inputs.items()}
        code = [self.code_versions] if self.code_versions else []
        return compute_fingerprint(self.kind, settings, inputs, self.content, *code)

    @property
    def safe_label(self) -> str:
        label = re.sub(r"[^\w+.]+", "-", self.label.lower()).strip("-.")
        return label.encode()[:120].decode(errors="ignore") or self.kind

    def get_directory_name(self, attempt: int) -> str:
        suffix = f"-attempt{attempt}" if attempt > 1 else ""
        return f"{self.safe_label}{suffix}-{self.id[:ID_DIGITS]}"

    def build_manifest(
        self, payload: Path, destination: Path, summary: dict[str, Any], **extra: Any
    ) -> dict[str, Any]:
        """As it will be read back from `destination`, without its checksum."""
        origins = self.resolved.origins if self.resolved else {}
        manifest: dict[str, Any] = {
            "kind": self.kind,
            "format_version": FORMAT_VERSION,
            "id": self.id,
            "label": self.safe_label,
            "settings": dict(self.settings),
            "origins": {name: origins[name] for name in self.settings if name in origins},
            "inputs": {role: _describe_input(a, destination) for role, a in self.inputs.items()},
            "content": self.content,
            "summary": summary,
            "files": {path.name: hash_file(path) for path in sorted(payload.iterdir())},
            "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            **extra,
            "versions": get_library_versions(),
        }
        record = {
            "digest": compute_digest(manifest),
            "settings": manifest["settings"],
            "neutral_settings": self.neutral_settings,
            "code": self.code_versions,
            "content": self.content,
            **self.execution,
        }
        inputs = {role: artifact.provenance for role, artifact in self.inputs.items()}
        provenance = build_provenance(self.kind, record, summary, inputs)
        manifest["provenance"] = provenance.model_dump()
        return json.loads(json.dumps(manifest))


def _describe_input(artifact: Artifact, referrer: Path) -> dict[str, str]:
    same_workspace = artifact.path.is_relative_to(referrer.parents[1])
    path = os.path.relpath(artifact.path, referrer) if same_workspace else str(artifact.path)
    return {"kind": artifact.kind, "digest": artifact.digest, "path": path}


@functools.cache
def get_library_versions() -> dict[str, str]:
    libraries = {
        name: metadata.version(name) for name in ("torch", "numpy", "pillow", "h5py", "timm")
    }
    return {"fscli": __version__, "python": platform.python_version(), **libraries}
