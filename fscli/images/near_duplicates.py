"""Exact, re-encoded and resized copies of an image, found in O(n log n) time.

ImageHash's 64-bit pHash proposes candidate pairs, and a thumbnail confirms each one: distinct
drawings with little detail often have equal or nearly equal pHashes.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL_SIZE, COLOR_SIZE = 16, 4
HASH_DTYPE = np.dtype(
    [
        ("phash", np.uint8, 8),
        ("luma", np.uint8, THUMBNAIL_SIZE**2),
        ("color", np.uint8, 3 * COLOR_SIZE**2),
    ]
)

MAX_HAMMING_DISTANCE = 10
MAX_RELATIVE_ERROR = 0.28
"""The RMS difference of two luma thumbnails, relative to their contrast. Contrast is the mean
absolute deviation, which is small for a sparse drawing, so drawings must match more closely."""
MAX_PEAK_EXCESS = 16
"""Of the largest luma difference over 3 times the RMS. Resampling spreads its error over the
image, whereas a local change, such as a defect on a part, is a peak and separates two images."""
MAX_COLOR_DIFFERENCE = 14

PERMUTATION_COUNT, WINDOW_LENGTH = 24, 8
PAIR_BATCH_SIZE = 2**14

Hashes = NDArray[np.void]
Indices = NDArray[np.intp]


def compute_hashes(pixels: NDArray[np.uint8]) -> Hashes:
    """One `HASH_DTYPE` record for each RGB image of `pixels` [n, height, width, 3]."""
    import imagehash  # It imports SciPy.

    hashes = np.empty(len(pixels), HASH_DTYPE)
    phash, luma, color = (hashes[field] for field in ("phash", "luma", "color"))
    for row, array in enumerate(pixels):
        image = Image.fromarray(array)
        thumbnail = image.resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BICUBIC)
        gray = thumbnail.convert("L")
        phash[row] = np.packbits(imagehash.phash(gray, highfreq_factor=2).hash)
        luma[row] = np.frombuffer(gray.tobytes(), np.uint8)
        color[row] = np.frombuffer(thumbnail.reduce(THUMBNAIL_SIZE // COLOR_SIZE).tobytes(), "u1")
    return hashes


def group_duplicates(hashes: Hashes) -> NDArray[np.int64]:
    """A group number for each row, from 0 in order of first row; -1 for a row without a copy."""
    components = _find_components(hashes)
    has_copy = np.bincount(components)[components] > 1
    _, first_rows, inverse = np.unique(components[has_copy], return_index=True, return_inverse=True)
    groups = np.full(len(hashes), -1, np.int64)
    groups[has_copy] = first_rows.argsort().argsort()[inverse]
    return groups


def match_hashes(hashes: Hashes, reference: Hashes) -> NDArray[np.bool_]:
    """Whether each row of `hashes` has a copy in `reference`."""
    components = _find_components(np.concatenate([hashes, reference]))
    return np.isin(components[: len(hashes)], components[len(hashes) :])


def _find_components(hashes: Hashes) -> Indices:
    """The connected component of each row, in the graph whose edges are confirmed pairs."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    components = np.arange(len(hashes))
    for first, second in _propose_pairs(hashes):
        unconnected = components[first] != components[second]
        first, second = first[unconnected], second[unconnected]
        confirmed = _confirm_pairs(hashes, first, second)
        if confirmed.any():
            edges = components[first[confirmed]], components[second[confirmed]]
            graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(hashes),) * 2)
            components = connected_components(graph, directed=False)[1][components]
    return components


def _propose_pairs(hashes: Hashes) -> Iterator[tuple[Indices, Indices]]:
    """Charikar's (2002) search: sort by permuted bits, and compare each row with the next few."""
    if len(hashes) < 2:
        return
    # Rows with equal pHashes stay in this order, in which equal records are adjacent.
    by_content = np.ascontiguousarray(hashes).view(f"S{HASH_DTYPE.itemsize}").argsort(kind="stable")
    by_content = by_content[hashes["luma"].sum(1, np.uint32)[by_content].argsort(kind="stable")]
    bits = np.unpackbits(hashes["phash"][by_content], axis=1)
    random_state = np.random.RandomState(0)  # NumPy guarantees this stream across versions.
    for _ in range(PERMUTATION_COUNT):
        permuted = np.packbits(bits.take(random_state.permutation(64), axis=1))
        keys = permuted.view(">u8").astype(np.uint64)
        order = keys.argsort(kind="stable")
        keys, rows = keys[order], by_content[order]
        first, second = [], []
        for offset in range(1, WINDOW_LENGTH + 1):
            distances = np.bitwise_count(keys[offset:] ^ keys[:-offset])
            positions = np.flatnonzero(distances <= MAX_HAMMING_DISTANCE)
            first.append(rows[positions])
            second.append(rows[positions + offset])
        yield np.concatenate(first), np.concatenate(second)


def _confirm_pairs(hashes: Hashes, first: Indices, second: Indices) -> NDArray[np.bool_]:
    confirmed = np.zeros(len(first), bool)
    color, luma = hashes["color"], hashes["luma"]
    for start in range(0, len(first), PAIR_BATCH_SIZE):
        pairs = np.arange(start, min(start + PAIR_BATCH_SIZE, len(first)))
        color_difference = color[first[pairs]].astype(np.int16) - color[second[pairs]]
        pairs = pairs[abs(color_difference).max(1) <= MAX_COLOR_DIFFERENCE]
        a, b = (luma[rows[pairs]].astype(np.float32) for rows in (first, second))
        contrast = np.minimum(*(abs(x - x.mean(1, keepdims=True)).mean(1) for x in (a, b)))
        difference = abs(a - b)
        error = np.sqrt(np.square(difference).mean(1))
        has_no_peak = difference.max(1) <= 3 * error + MAX_PEAK_EXCESS
        confirmed[pairs] = has_no_peak & (error <= MAX_RELATIVE_ERROR * contrast)
    return confirmed
