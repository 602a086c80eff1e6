"""From image files to features, in chunks, computing only what the cache lacks."""

import functools
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fscli.errors import UsageError
from fscli.features.format import Fields
from fscli.images.decode import UnreadableImage, get_decoder_revision, open_image, read_image_bytes
from fscli.images.views import Views
from fscli.inference.feature_cache import FeatureCache
from fscli.inference.lazy_model import LazyModel
from fscli.inference.near_copies import compute_signatures
from fscli.models.extraction import decode_batches, extract_fields, get_batch_size, iterate_batches
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.progress import log, track_progress
from fscli.runtime.text_output import escape_control_characters
from fscli.store.artifacts import compute_fingerprint

REVISION = 2
"""Raising it invalidates the cache."""
CPU_CHUNK_SIZE, ACCELERATOR_CHUNK_SIZE = 64, 512
JOINT_FEATURES = "joint_features"
"""The field that holds the image features of the image-text model."""

Source = Path | bytes
Failures = dict[Source, str]


@dataclass(frozen=True)
class EncodedImages:
    paths: list[str]
    digests: list[str]
    fields: Fields

    @classmethod
    def concatenate(cls, chunks: Sequence["EncodedImages"]) -> "EncodedImages":
        names = chunks[0].fields if chunks else ()
        return cls(
            [path for chunk in chunks for path in chunk.paths],
            [digest for chunk in chunks for digest in chunk.digests],
            {name: torch.cat([chunk.fields[name] for chunk in chunks]) for name in names},
        )

    def select(self, rows: list[int]) -> "EncodedImages":
        paths, digests = ([values[row] for row in rows] for values in (self.paths, self.digests))
        return EncodedImages(paths, digests, {k: v[rows] for k, v in self.fields.items()})


@dataclass(frozen=True)
class CachedModel:
    model: LazyModel
    views: Views
    cache_directory: Path

    @functools.cached_property
    def cache(self) -> FeatureCache:
        description, runtime = self.model.description, self.model.runtime
        arithmetic = runtime.precision, self.model.precision == "auto" and runtime.device.type
        views = self.views.flip, self.views.crops
        key = compute_fingerprint(REVISION, description.digest, description.code, views, arithmetic)
        return FeatureCache(self.cache_directory / key[:16])

    def get_fields(self, sources: dict[str, Source], failures: Failures) -> dict[str, Fields]:
        """The vectors of each readable source, by digest. The others are added to `failures`."""
        found = {digest: fields for digest in sources if (fields := self.cache.read(digest))}
        missing = [digest for digest in sources if digest not in found]
        if not missing:
            return found

        def open_source(digest: str, min_side: int) -> Image.Image:
            try:
                return open_image(sources[digest], min_side)
            except UnreadableImage as error:
                failures[sources[digest]] = error.cause
                return Image.new("RGB", (min_side, min_side))

        extractor = self.model.accelerated.extractor
        size, preprocessing = get_batch_size(extractor), extractor.backbone.preprocessing
        batches = decode_batches(missing, open_source, preprocessing.without_crop(), size)
        for digests, pixels in zip(iterate_batches(missing, size), batches, strict=True):
            fields = self._compute_fields(pixels)
            for row, digest in enumerate(digests):
                if sources[digest] not in failures:
                    found[digest] = {name: values[row] for name, values in fields.items()}
                    self.cache.write(digest, found[digest])
        return found

    def _compute_fields(self, pixels: np.ndarray) -> Fields:
        model = self.model.accelerated
        fields = extract_fields(model.extractor, [pixels], self.views.others(model.record.settings))
        if not fields["features"].norm(dim=1).isfinite().all():
            raise UsageError(
                f"--model {model.label} gives features that are not finite, so its training "
                "diverged or its weights are damaged. Choose another model."
            )
        vectors = {name: values for name, values in fields.items() if values.ndim == 2}
        return vectors | {"signature": compute_signatures(pixels)}


@dataclass(frozen=True)
class Encoder:
    image_model: CachedModel
    joint_model: CachedModel | None
    skip_unreadable: bool

    def encode(self, sources: Sequence[Source], task: str) -> EncodedImages:
        return EncodedImages.concatenate(list(self.iterate_chunks(sources, task)))

    def iterate_chunks(self, sources: Sequence[Source], task: str) -> Iterator[EncodedImages]:
        """In order. After an unreadable file, the rest are only checked, so one error names all."""
        on_cpu = self.image_model.model.runtime.device.type == "cpu"
        size = CPU_CHUNK_SIZE if on_cpu else ACCELERATOR_CHUNK_SIZE
        failures: Failures = {}
        with (
            track_progress(task, len(sources)) as advance,
            ThreadPoolExecutor(count_usable_cores()) as pool,
        ):
            for chunk in iterate_batches(sources, size):
                if failures and not self.skip_unreadable:
                    list(pool.map(functools.partial(_check_source, failures=failures), chunk))
                else:
                    digests = pool.map(functools.partial(_hash_source, failures=failures), chunk)
                    encoded = self._encode_chunk(list(zip(chunk, digests, strict=True)), failures)
                    if encoded.paths and (self.skip_unreadable or not failures):
                        yield encoded
                advance(len(chunk))
        if failures:
            self._report_failures(failures)

    def _encode_chunk(self, pairs: list[tuple[Source, str]], failures: Failures) -> EncodedImages:
        sources = {digest: source for source, digest in pairs if digest}
        found = self.image_model.get_fields(sources, failures)
        if self.joint_model:
            joint = self.joint_model.get_fields({d: sources[d] for d in found}, failures)
            found = {d: found[d] | {JOINT_FEATURES: joint[d]["features"]} for d in joint}
        failures |= {s: failures[sources[d]] for s, d in pairs if d and d not in found}
        pairs = [(source, digest) for source, digest in pairs if digest in found]
        names = next(iter(found.values()), ())
        return EncodedImages(
            ["" if isinstance(source, bytes) else str(source) for source, _ in pairs],
            [digest for _, digest in pairs],
            {name: torch.stack([found[digest][name] for _, digest in pairs]) for name in names},
        )

    def _report_failures(self, failures: Failures) -> None:
        lines = (f"{s if isinstance(s, Path) else 'an array'}: {c}" for s, c in failures.items())
        listing = "".join(f"\n  {escape_control_characters(line)}" for line in sorted(lines))
        if not self.skip_unreadable:
            raise UsageError(
                f"These files cannot be read:{listing}\nRepair them, or add --skip-unreadable."
            )
        log.warning(f"Skipping files that cannot be read:{listing}")


def _hash_source(source: Source, failures: Failures) -> str:
    """Empty if the source cannot be read."""
    try:
        content = read_image_bytes(source)
        return f"{hashlib.sha256(content).hexdigest()}-{get_decoder_revision(content)}"
    except UnreadableImage as error:
        failures[source] = error.cause
        return ""


def _check_source(source: Source, failures: Failures) -> None:
    try:
        open_image(source, 1)
    except UnreadableImage as error:
        failures[source] = error.cause
