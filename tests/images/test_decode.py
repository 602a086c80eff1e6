"""Images as cameras and scanners save them give the right pixels."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from fscli.images.decode import UnreadableImage, open_image, raise_pixel_limit

ORANGE = (200, 100, 30)


def encode_image(image, file_format, **options):
    buffer = io.BytesIO()
    if file_format == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, file_format, **options)
    return buffer.getvalue()


def make_solid_image(mode, color):
    return Image.new(mode, (32, 32), color)


def make_palette_image():
    image = make_solid_image("P", 1)
    image.putpalette([0, 0, 0, *ORANGE])
    return image


@pytest.mark.parametrize(
    ("image", "file_format", "options", "color", "tolerance"),
    [
        (make_solid_image("L", 77), "JPEG", {}, (77,) * 3, 0),
        (make_solid_image("1", 1), "PNG", {}, (255,) * 3, 0),
        (make_solid_image("I;16", 100 * 257), "PNG", {}, (100,) * 3, 0),
        (make_solid_image("I;16B", 100 * 257), "TIFF", {}, (100,) * 3, 0),
        (make_solid_image("I;16", 200), "PPM", {}, (1,) * 3, 0),
        (make_solid_image("F", 0.2), "TIFF", {}, (51,) * 3, 0),
        (make_palette_image(), "GIF", {}, ORANGE, 0),
        (make_palette_image(), "PNG", {"transparency": 1}, (255,) * 3, 0),
        (make_solid_image("RGBA", (0, 0, 255, 51)), "PNG", {}, (204, 204, 255), 0),
        (make_solid_image("LA", (0, 0)), "PNG", {}, (255,) * 3, 0),
        (make_solid_image("CMYK", (55, 155, 225, 0)), "JPEG", {}, ORANGE, 2),
        (make_solid_image("RGB", ORANGE), "WEBP", {"lossless": True}, ORANGE, 0),
        (make_solid_image("RGB", ORANGE), "HEIF", {"quality": 95}, ORANGE, 3),
    ],
)
def test_colors(tmp_path, image, file_format, options, color, tolerance):
    path = tmp_path / "写真.JPG"
    path.write_bytes(encode_image(image, file_format, **options))
    pixels = np.asarray(open_image(path))
    assert pixels.shape == (32, 32, 3) and pixels.dtype == np.uint8
    assert np.abs(pixels - np.array(color)).max() <= tolerance


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP", "HEIF"])
def test_a_photo_taken_sideways_is_rotated_once(file_format):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32, :16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    content = encode_image(Image.fromarray(np.rot90(upright)), file_format, exif=exif.tobytes())
    pixels = np.asarray(open_image(content)).astype(int)
    assert pixels.shape == upright.shape
    assert np.abs(pixels - upright).mean() < 3


def test_a_jpeg_is_reduced_only_while_enough_pixels_remain():
    pixels = np.zeros((800, 1600, 3), np.uint8)
    pixels[400:, 800:1200] = 255
    content = encode_image(Image.fromarray(pixels), "JPEG")
    assert open_image(content).size == (1600, 800)
    assert open_image(content, 100).size == (200, 100)
    assert open_image(content, 101).size == (400, 200)
    cropped = open_image(content, 100, box=(800, 400, 400, 900))
    assert cropped.size == (100, 100) and np.asarray(cropped).min() > 250


def make_png_header(width, height):
    content = encode_image(make_solid_image("L", 0), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not in an image format"),
        (encode_image(make_solid_image("RGB", ORANGE), "EPS"), "not in an image format"),
        (encode_image(Image.effect_noise((64, 64), 50), "JPEG")[:-500], "truncated"),
        (encode_image(make_solid_image("F", 300.0), "TIFF"), "outside 0 to 1"),
        (encode_image(make_solid_image("RGB", ORANGE), "PNG")[:20], "(?i)truncated"),
    ],
    ids=range(6),
)
def test_unreadable_files_name_their_cause(content, cause):
    with pytest.raises(UnreadableImage, match=cause):
        open_image(content)


def test_the_command_line_limit_admits_200_megapixels_and_refuses_250(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    content = bytearray(encode_image(make_solid_image("L", 0), "JPEG"))
    frame = content.index(b"\xff\xc0")
    content[frame + 5 : frame + 9] = struct.pack(">HH", 12_240, 16_320)
    with pytest.raises(UnreadableImage, match="limit of 2 megapixels"):
        open_image(bytes(content), 84)
    raise_pixel_limit()
    assert open_image(bytes(content), 84).size == (2040, 1530)
    with pytest.raises(UnreadableImage, match="limit of 250 megapixels"):
        open_image(make_png_header(20_000, 12_501))


def test_importing_and_decoding_change_no_state_of_pillow():
    script = """
from PIL import Image, ImageFile, PngImagePlugin
import sys, warnings
get_state = lambda: (
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, PngImagePlugin.MAX_TEXT_CHUNK,
    "HEIF" in Image.OPEN, [f for f in warnings.filters if f[2].__module__.startswith("PIL")],
)
before = get_state()
from fscli.images.decode import open_image
assert open_image(sys.stdin.buffer.read()).size == (32, 32) and get_state() == before
"""
    content = encode_image(make_solid_image("RGB", ORANGE), "HEIF")
    subprocess.run([sys.executable, "-c", script], input=content, check=True)


def test_a_fifo_is_refused_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(UnreadableImage, match="not a regular file"):
        open_image(tmp_path / "pipe.jpg")


RAMP = np.linspace(0, 1, 16 * 16 * 3).reshape(16, 16, 3)


def encode_png_chunk(chunk_type, data):
    checksum = zlib.crc32(chunk_type + data)
    return len(data).to_bytes(4) + chunk_type + data + checksum.to_bytes(4)


def encode_16_bit_rgb_png(samples):
    header = struct.pack(">IIBBBBB", samples.shape[1], len(samples), 16, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    chunks = [(b"IHDR", header), (b"IDAT", rows), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(encode_png_chunk(*chunk) for chunk in chunks)


def encode_tiff(samples, photometric=2, deflate=False, extra_tags=()):
    """A little-endian TIFF of one strip, since Pillow writes neither 16-bit color nor 4 bands."""
    height, width, band_count = samples.shape
    strip = zlib.compress(samples.tobytes()) if deflate else samples.tobytes()
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 8 if deflate else 1}
    tags |= {262: photometric, 273: 8, 277: band_count, 278: height, 279: len(strip)}
    tags |= dict(extra_tags)
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(strip)) + strip + directory


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_file_keep_their_contrast(bit_depth):
    samples = (RAMP * (2**bit_depth - 1)).round().astype("<u2")
    gray = Image.fromarray(samples[..., 0])
    for content, expected in [
        (encode_image(gray, "PNG"), RAMP[..., :1]),
        (encode_image(gray, "TIFF"), RAMP[..., :1]),
        (encode_16_bit_rgb_png(samples), RAMP),
        (encode_tiff(samples), RAMP),
        (encode_tiff(samples, deflate=True), RAMP),
        (encode_tiff(samples[..., :1], photometric=0), 1 - RAMP[..., :1]),
    ]:
        assert np.abs(np.asarray(open_image(content)) - 255 * expected).max() <= 1


@pytest.mark.parametrize(
    ("extra_tags", "expected"), [({}, ORANGE), ({338: 0}, ORANGE), ({338: 2}, (255,) * 3)]
)
def test_a_fourth_band_is_alpha_only_if_the_file_says_so(extra_tags, expected):
    samples = np.full((4, 4, 4), (*ORANGE, 0), np.uint8)
    assert open_image(encode_tiff(samples, extra_tags=extra_tags)).getpixel((0, 0)) == expected


@pytest.mark.parametrize(("stroke", "background"), [(255, 128), (0, 255)])
def test_strokes_on_a_transparent_background_stay_visible(stroke, background):
    image = Image.new("LA", (8, 8))
    image.paste((stroke, 255), (0, 3, 8, 5))
    pixels = np.asarray(open_image(encode_image(image, "PNG")))
    assert (pixels[3, 0, 0], pixels[0, 0, 0]) == (stroke, background)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    noise = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)
    content = encode_image(Image.fromarray(noise), "JPEG", **options)
    for missing_bytes in (1, 2):
        assert np.array_equal(open_image(content[:-missing_bytes]), open_image(content))
    for length in range(len(content) - 4, 0, -7):
        with pytest.raises(UnreadableImage):
            open_image(content[:length])


def test_a_mistyped_exif_tag_does_not_prevent_rotation():
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    assert open_image(encode_image(Image.new("RGB", (16, 8)), "JPEG", exif=exif)).size == (8, 16)


def make_large_xmp():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", "x" * 2**21, zip=True)
    return chunks


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        ("PNG", "RGB", {"exif": b"not exif"}),
        ("WEBP", "RGB", {"exif": b"not exif", "lossless": True}),
        ("JPEG", "RGB", {"exif": b"Exif\0\0not exif"}),
        ("JPEG", "CMYK", {"icc_profile": bytes(16) + b"CMYK" + bytes(200)}),
        ("PNG", "RGB", {"pnginfo": make_large_xmp()}),
        ("PNG", "RGB", {"icc_profile": bytes(2**21)}),
    ],
)
def test_invalid_or_large_metadata_does_not_affect_the_pixels(file_format, mode, options):
    content = encode_image(make_solid_image("RGB", ORANGE).convert(mode), file_format, **options)
    assert np.abs(np.asarray(open_image(content)) - np.array(ORANGE)).max() <= 2


def test_a_png_text_chunk_with_a_wrong_checksum_is_ignored():
    content = encode_image(make_solid_image("RGB", ORANGE), "PNG")
    damaged = encode_png_chunk(b"tEXt", b"Title\0wren").replace(b"wren", b"crow")
    assert open_image(content[:33] + damaged + content[33:]).getpixel((0, 0)) == ORANGE
