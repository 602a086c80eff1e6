"""Copies of an image are grouped, and distinct images are not."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from fscli.images import near_duplicates
from fscli.images.near_duplicates import compute_hashes, group_duplicates, match_hashes


def make_photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (7, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((96, 64), Image.Resampling.BICUBIC)


def reencode(image, scale=1.0):
    resized = image.resize((round(scale * image.width), round(scale * image.height)))
    resized.save(buffer := io.BytesIO(), "JPEG", quality=70)
    return Image.open(buffer)


def hash_images(images, size=32):
    return compute_hashes(np.stack([image.resize((size, size)) for image in images]))


def test_exact_reencoded_and_resized_copies_share_a_group():
    a, b, c = map(make_photo, range(3))
    hashes = hash_images([c, b, a, reencode(a), b, reencode(a, 0.5), reencode(b, 2)])
    assert group_duplicates(hashes).tolist() == [-1, 0, 1, 1, 0, 1, 0]


@pytest.mark.parametrize("size", [16, 28, 224])
def test_hashes_match_across_stored_sizes(size):
    reference = hash_images(map(make_photo, range(50)), 84)
    hashes = hash_images((reencode(make_photo(seed)) for seed in range(40, 60)), size)
    assert match_hashes(hashes, reference).tolist() == [True] * 10 + [False] * 10
    assert not match_hashes(hashes, reference[:0]).any()


def test_strokes_colors_and_defects_separate_images():
    images = [Image.new("RGB", (96, 96), "white") for _ in range(6)]
    for shift, image in enumerate(images):
        ImageDraw.Draw(image).line((44, 20, 44 + 2 * shift, 76), "black", 3)
    images += [Image.new("RGB", (96, 96), color) for color in ("#c80000", "#006600", "#006e00")]
    images += [make_photo(0), make_photo(0)]
    ImageDraw.Draw(images[-1]).ellipse((40, 30, 46, 34), "white")
    assert (group_duplicates(hash_images(images)) == -1).all()


def test_the_pair_count_is_linear_even_if_all_phashes_are_equal():
    hashes = np.zeros(2000, near_duplicates.HASH_DTYPE)
    hashes["luma"] = np.tile(np.random.default_rng(0).integers(0, 256, (1000, 256)), (2, 1))
    pair_count = sum(len(first) for first, _ in near_duplicates._propose_pairs(hashes))
    assert pair_count < 200 * len(hashes)
    assert group_duplicates(hashes).tolist() == 2 * list(range(1000))
