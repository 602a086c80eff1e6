"""HDF5 files that are written once and then only read, so without locks, which fail on NFS."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray


def open_for_reading(path: Path) -> h5py.File:
    """HDF5 shares one handle of a file within a process, so an open one dictates the locking."""
    for locking in (False, None):
        try:
            return h5py.File(path, "r", locking=locking)
        except OSError as error:
            if "values don't match" not in str(error):
                raise
    return h5py.File(path, "r", locking=True)


@contextmanager
def open_for_writing(path: Path) -> Iterator[h5py.File]:
    """A write that fails, as on a full disk, raises a plain OSError."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    access.set_file_locking(False, False)
    # Buffered rows are written when a dataset is collected, where a failure would be ignored.
    access.set_sieve_buf_size(0)
    creation = h5py.h5p.create(h5py.h5p.FILE_CREATE)
    creation.set_obj_track_times(False)
    try:
        with h5py.File(h5py.h5f.create(bytes(path), fcpl=creation, fapl=access)) as file:
            yield file
    except (OSError, RuntimeError, ValueError) as error:
        # HDF5 gives the cause only in its text, and closing the file may have failed as well.
        if cause := re.search(r"errno = (\d+)", f"{error} {error.__context__}"):
            raise OSError(int(cause[1]), os.strerror(int(cause[1])), str(path)) from None
        raise


def encode_strings(values: Sequence[str]) -> NDArray:
    return np.array(values, dtype=h5py.string_dtype())


def map_dataset(dataset: h5py.Dataset) -> NDArray:
    """A contiguous dataset as an array that is paged in on demand and outlives the file object."""
    offset = dataset.id.get_offset()
    return np.memmap(dataset.file.filename, dataset.dtype, "c", offset, dataset.shape)
