"""Running a model over images: in batches, and over several views."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fscli.features.format import Fields
from fscli.images.augment import to_float
from fscli.images.preprocess import Preprocessing
from fscli.images.views import OtherViews
from fscli.models.extractor import FeatureExtractor
from fscli.runtime.cores import count_usable_cores
from fscli.runtime.memory import map_in_batches

T = TypeVar("T")
Pixels = NDArray[np.uint8]

CPU_BATCH_PIXELS, ACCELERATOR_BATCH_PIXELS = 2**16, 2**21


def get_batch_size(extractor: FeatureExtractor) -> int:
    """Small enough on a CPU for the activations to stay in its cache."""
    pixels = CPU_BATCH_PIXELS if extractor.device.type == "cpu" else ACCELERATOR_BATCH_PIXELS
    return max(8, pixels // extractor.backbone.preprocessing.size**2)


def iterate_batches(items: Sequence[T] | NDArray, size: int) -> Iterator:
    return (items[start : start + size] for start in range(0, len(items), size))


def extract_averaged_fields(
    extractor: FeatureExtractor, images: torch.Tensor, views: OtherViews | None
) -> Fields:
    """For images [B, 3, H, W] in [0, 1]. Only `features` is averaged over views."""
    fields = extractor.extract_features(images)
    if views and (others := [extractor.extract_features(v)["features"] for v in views(images)]):
        fields["features"] = torch.stack([fields["features"], *others]).mean(dim=0)
    return fields


@torch.no_grad()
def extract_fields(
    extractor: FeatureExtractor, batches: Iterable[Pixels], views: OtherViews | None = None
) -> Fields:
    """The fields of every image, on the CPU."""

    def extract(pixels: Pixels, rows: slice) -> tuple[int, Fields]:
        images = to_float(torch.from_numpy(pixels[rows]).to(extractor.device))
        fields = extract_averaged_fields(extractor, images, views)
        return len(images), {name: values.cpu() for name, values in fields.items()}

    parts: list[Fields] = []
    size = 0
    for pixels in batches:
        counts, fields = zip(
            *map_in_batches(partial(extract, pixels), len(pixels), size or len(pixels), "image"),
            strict=True,
        )
        size = counts[0] if counts[0] < len(pixels) else size  # It stays halved.
        parts += fields
    return {name: torch.cat([part[name] for part in parts]).contiguous() for name in parts[0]}


def decode_batches(
    items: Sequence[T],
    open_item: Callable[[T, int], Image.Image],
    preprocessing: Preprocessing,
    size: int,
) -> Iterator[Pixels]:
    """Batches of `size` images fitted to a model. The next is decoded while one is in use."""

    def decode(item: T) -> Pixels:
        min_side = preprocessing.oversampling * preprocessing.scaled_size
        return preprocessing.fit(open_item(item, min_side))

    with ThreadPoolExecutor(count_usable_cores()) as pool:
        started = (pool.map(decode, batch) for batch in iterate_batches(items, size))
        current = next(started, None)
        while current is not None:
            pixels, current = np.stack(list(current)), next(started, None)
            yield pixels
