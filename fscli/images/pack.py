"""Decoding source images into the store, on all cores, with checkpoints for resuming."""

import errno
import functools
import itertools
import json
import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fscli.images.near_duplicates import HASH_DTYPE, Hashes, compute_hashes
from fscli.images.source_images import ImageSize, SourceImage, measure_images, render_rows
from fscli.images.store import PIXELS
from fscli.images.workers import WorkerPool
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.progress import log, track_progress
from fscli.store.atomic_writes import write_atomically

SECONDS_BETWEEN_CHECKPOINTS = 2
CHUNK_IMAGES = 256
CHUNK_BYTES = 2**21
"""Of input files or output pixels. It keeps a task short and its result small."""
MIN_CHUNKS_PER_WORKER = 4
"""Starting a worker costs about as much as decoding this many chunks."""
HEADER_BYTES = 128
HASH_INPUT_SIZE = 32


class Packer:
    """The passes over a source's images. Use it inside `with packer.pool`."""

    def __init__(self, images: list[SourceImage]) -> None:
        sample = images[:: max(1, len(images) // 100)]
        self._mean_file_bytes = max(1, sum(map(_get_file_size, sample)) // len(sample))
        worker_limit = len(images) // self._get_chunk_length(0) // MIN_CHUNKS_PER_WORKER
        self.pool = WorkerPool(max(1, min(count_usable_cores(), worker_limit)))

    def measure_images(self, images: list[SourceImage], read_sizes: bool) -> set[ImageSize]:
        """Set each image's digest. With `read_sizes`, return the distinct image sizes."""
        measure = functools.partial(measure_images, read_sizes=read_sizes)
        results = itertools.chain.from_iterable(self.pool.map(measure, self._split(images, 0)))
        sizes = set()
        with track_progress("Reading", len(images)) as advance:
            for image, measurement in zip(images, results, strict=True):
                image.digest, image.decoder_revision, size = measurement
                sizes.add(size)
                advance(1)
        return {size for size in sizes if size}

    def write_pixels(self, images: list[SourceImage], size: int, scratch: Path) -> dict[str, str]:
        """Write the readable images to `PIXELS` in `scratch`. Return the failures by id."""
        path, checkpoint_path = scratch / PIXELS, scratch / "progress.json"
        row_bytes = size * size * 3
        done_count, failures = _load_checkpoint(path, checkpoint_path, row_bytes)
        if done_count:
            log.info(f"Resuming after {done_count:,} of {len(images):,} images.")
        check_free_space(scratch, (len(images) - done_count) * row_bytes)

        def save_checkpoint(file: BinaryIO) -> float:
            file.flush()
            os.fsync(file.fileno())
            write_atomically(checkpoint_path, json.dumps([done_count, failures]).encode())
            return time.monotonic()

        chunks = self._split(images[done_count:], row_bytes)
        with (
            path.open("r+b" if done_count else "wb") as file,
            track_progress("Decoding", len(images), done_count) as advance,
        ):
            file.truncate(file.seek(HEADER_BYTES + (done_count - len(failures)) * row_bytes))
            checkpoint_time = time.monotonic()
            for rows in self.pool.map(functools.partial(render_rows, size=size), chunks):
                for row in rows:
                    if isinstance(row, str):
                        failures[images[done_count].id] = row
                    else:
                        file.write(row)
                    done_count += 1
                advance(len(rows))
                if time.monotonic() - checkpoint_time >= SECONDS_BETWEEN_CHECKPOINTS:
                    checkpoint_time = save_checkpoint(file)
            file.seek(0)
            header = {"descr": "|u1", "fortran_order": False}
            shape = (done_count - len(failures), size, size, 3)
            np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
            assert file.tell() == HEADER_BYTES
            save_checkpoint(file)
        return failures

    def hash_stored_rows(self, pixels_path: Path, row_count: int) -> Hashes:
        """The perceptual hash of each row that `write_pixels` wrote."""
        chunks = (slice(start, start + CHUNK_IMAGES) for start in range(0, row_count, CHUNK_IMAGES))
        results = self.pool.map(functools.partial(_hash_stored_chunk, pixels_path), chunks)
        return _collect_hashes(results, row_count)

    def hash_source_images(self, images: list[SourceImage]) -> Hashes:
        """The perceptual hash of each image, for a split that must know of copies beforehand."""
        results = self.pool.map(_hash_source_chunk, self._split(images, 0))
        return _collect_hashes(results, len(images))

    def _get_chunk_length(self, row_bytes: int) -> int:
        return min(CHUNK_IMAGES, math.ceil(CHUNK_BYTES / max(self._mean_file_bytes, row_bytes)))

    def _split(self, images: list[SourceImage], row_bytes: int) -> Iterator[list[SourceImage]]:
        length = self._get_chunk_length(row_bytes)
        return (images[start : start + length] for start in range(0, len(images), length))


def publish_pixels(scratch: Path, payload: Path) -> None:
    """A hard link keeps the finished pixels in `scratch` too, in case the job is killed later."""
    try:
        (payload / PIXELS).hardlink_to(scratch / PIXELS)
    except OSError:  # FAT and some network file systems have no hard links.
        (scratch / PIXELS).rename(payload / PIXELS)


def check_free_space(directory: Path, required_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        message = (
            f"The images need {required_bytes / 1e6:,.0f} MB, "
            f"and the disk has {free_bytes / 1e6:,.0f} MB"
        )
        raise OSError(errno.ENOSPC, message, str(directory))


def _hash_stored_chunk(pixels_path: Path, rows: slice) -> Hashes:
    return compute_hashes(np.asarray(np.load(pixels_path, mmap_mode="r")[rows]))


def _hash_source_chunk(images: list[SourceImage]) -> Hashes:
    """An unreadable image is hashed as a black one."""
    shape = (HASH_INPUT_SIZE, HASH_INPUT_SIZE, 3)
    black = bytes(math.prod(shape))
    rows = (row if isinstance(row, bytes) else black for row in render_rows(images, shape[0]))
    return compute_hashes(np.frombuffer(b"".join(rows), np.uint8).reshape(-1, *shape))


def _collect_hashes(chunks: Iterator[Hashes], row_count: int) -> Hashes:
    hashes, start = np.empty(row_count, HASH_DTYPE), 0
    with track_progress("Finding duplicates", row_count) as advance:
        for chunk in chunks:
            hashes[start : start + len(chunk)] = chunk
            start += len(chunk)
            advance(len(chunk))
    return hashes


def _load_checkpoint(pixels: Path, checkpoint: Path, row_bytes: int) -> tuple[int, dict[str, str]]:
    """The count of processed images and their failures; zero unless all their rows are on disk."""
    with suppress(FileNotFoundError, ValueError):
        done_count, failures = json.loads(checkpoint.read_bytes())
        if pixels.stat().st_size >= HEADER_BYTES + (done_count - len(failures)) * row_bytes:
            return done_count, failures
    checkpoint.unlink(missing_ok=True)
    pixels.unlink(missing_ok=True)
    return 0, {}


def _get_file_size(image: SourceImage) -> int:
    try:
        return Path(image.path).stat().st_size
    except (OSError, ValueError):
        return 0
