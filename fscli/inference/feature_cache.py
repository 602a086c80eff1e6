"""Tensors on disk by key: a small file for each, so that jobs share them without locks."""

from dataclasses import dataclass
from pathlib import Path

import safetensors.torch

from fscli.features.format import Fields
from fscli.store.atomic_writes import compute_checksum, read_with_checksum


@dataclass(frozen=True)
class FeatureCache:
    directory: Path

    def read(self, key: str) -> Fields | None:
        """None if the entry is missing or damaged."""
        content = read_with_checksum(self._get_path(key))
        return safetensors.torch.load(content) if content else None

    def write(self, key: str, fields: Fields) -> None:
        """Without fsync, which would limit a GPU: the checksum detects a partial entry."""
        path, content = self._get_path(key), safetensors.torch.save(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content + compute_checksum(content))

    def _get_path(self, key: str) -> Path:
        return self.directory / key[:2] / key[2:]
