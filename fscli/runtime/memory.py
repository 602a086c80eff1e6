"""Going on with smaller batches when a device runs out of memory."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from fscli.errors import FscliError
from fscli.runtime.progress import log

T = TypeVar("T")


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA's allocator has an error class. The others raise a plain RuntimeError."""
    messages = ("out of memory", "ALLOC_FAILED", "can't allocate memory")
    return isinstance(error, torch.OutOfMemoryError) or any(m in str(error) for m in messages)


def map_in_batches(
    function: Callable[[slice], T], item_count: int, batch_size: int, noun: str
) -> Iterator[T]:
    """Apply `function` to consecutive slices, halving `batch_size` while memory runs out."""
    start = 0
    while start < item_count:
        batch_size = min(batch_size, item_count - start)
        try:
            result = function(slice(start, start + batch_size))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise FscliError(
                    f"The device has too little free memory for a single {noun}. Free some, or "
                    "use --device cpu."
                ) from None
            batch_size //= 2
            log.info(f"The device is out of memory; going on with batches of {batch_size} {noun}s.")
        else:
            start += batch_size
            yield result
