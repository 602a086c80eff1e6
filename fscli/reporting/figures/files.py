"""Saving each figure as PDF and PNG, and their captions in one text file."""

import itertools
import re
from collections import Counter
from pathlib import Path

from fscli.reporting.figures.selection import ReportFigures
from fscli.runtime.progress import log
from fscli.runtime.text_output import escape_control_characters
from fscli.store.atomic_writes import compute_checksum
from fscli.store.output_files import prepare_output_file, write_output_file


def save_figures(figures: ReportFigures, directory: Path) -> None:
    stem_counts: Counter[str] = Counter()
    captions = []
    for section, figure_set in figures.items():
        data = section.rows[0].first.data.name if section else "summary"
        prefix = re.sub(r"[^a-z0-9]+", "-", data.lower())[:60].strip("-") or "data"
        for chart in figure_set.charts:
            stem = f"{prefix}-{chart.name}"
            stem_counts[stem] += 1
            name = f"{stem}-{stem_counts[stem]}"
            for format in ("pdf", "png"):
                file = prepare_output_file(directory / f"{name}.{format}", "--figures")
                write_output_file(file, chart.encode(format))
            subject = f"{section.title}. " if section else ""
            captions.append(f"{name}: {subject}{chart.title}. {chart.caption}")
        for omission in figure_set.omissions:
            log.info(escape_control_characters(omission))
    file = prepare_output_file(_choose_captions_file(directory), "--figures")
    text = "".join(f"{escape_control_characters(caption)}\n" for caption in captions)
    write_output_file(file, _append_checksum(text.encode()))
    log.info(f"Saved {len(captions)} figures in {directory}, with their captions in {file.name}")


def _choose_captions_file(directory: Path) -> Path:
    """`captions.txt`, or a numbered name if that file has text that fscli did not write."""
    numbered = (f"captions-{number}.txt" for number in itertools.count(2))
    paths = (directory / name for name in itertools.chain(["captions.txt"], numbered))
    return next(path for path in paths if not path.exists() or _is_unedited(path))


def _is_unedited(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    return content == _append_checksum(content[: -len(_append_checksum(b""))])


def _append_checksum(content: bytes) -> bytes:
    return content + f"checksum: {compute_checksum(content).hex()}\n".encode()
