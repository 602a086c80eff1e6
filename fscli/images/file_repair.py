"""Byte-level edits for files whose pixels are intact, but which Pillow refuses."""

import io
import zlib

from PIL import PngImagePlugin

JPEG_SIGNATURE = b"\xff\xd8"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_END_MARKER = b"\xff\xd9"
_ORIENTATION_CHUNK_TYPES = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")


def terminate_jpeg(content: bytes) -> list[bytes]:
    """Copies of a JPEG with an end marker, and different scan data before it in each.

    libjpeg fills a truncated scan with gray once it finds an end marker. The last scan is complete
    if the appended data has no effect, that is, if all copies decode to the same pixels.
    """
    body = content.rstrip(b"\xff")
    if _lacks_progressive_scans(body):
        return []
    restart_markers = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
    fillers = [bytes([value]) * 256 for value in (0x00, 0x55, 0xAA, 0xE7)]
    return [body + filler.join([b"", *restart_markers, _JPEG_END_MARKER]) for filler in fillers]


def _lacks_progressive_scans(content: bytes) -> bool:
    """Whether a progressive JPEG has no scan for the lowest bit of some coefficient."""
    _, frame_marker, frame = content.rpartition(b"\xff\xc2")
    if not frame_marker or b"\xff\xc0" in frame:  # Then those bytes were part of the metadata.
        return False
    coefficient_count = 0
    for scan in frame.split(b"\xff\xda")[1:]:
        header = scan[: int.from_bytes(scan[:2])]
        if len(header) >= 8 and header[-1] & 0x0F == 0:
            coefficient_count += header[2] * (header[-2] - header[-3] + 1)
    return coefficient_count != 64 * int.from_bytes(frame[7:8])


def strip_png_metadata(content: bytes) -> bytes:
    """Keep the critical chunks, the transparency, and valid chunks that can hold an orientation."""
    chunks, start = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while start < len(content):
        end = start + 12 + int.from_bytes(content[start : start + 4])
        chunk, start = content[start:end], end
        chunk_type = chunk[4:8]
        if chunk_type == b"IEND" or not chunk_type.isalpha():
            return b"".join([*chunks, chunk])
        is_required = chunk_type[:1].isupper() or chunk_type == b"tRNS"
        if is_required or (chunk_type in _ORIENTATION_CHUNK_TYPES and _is_valid_chunk(chunk)):
            chunks.append(chunk)
    return b"".join(chunks)


def _is_valid_chunk(chunk: bytes) -> bool:
    """Whether the checksum is right and Pillow parses it; it refuses over 1 MB of inflated text."""
    try:
        PngImagePlugin.PngStream(io.BytesIO(chunk[8:])).call(chunk[4:8], 0, len(chunk) - 12)
    except (ValueError, SyntaxError, OSError):
        return False
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
