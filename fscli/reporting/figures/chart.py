"""What every figure shares: its style, its caption and its encoding."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

from fscli.runtime.text_output import escape_control_characters

COLORS = ("#2563eb", "#ea7317", "#0f9d76", "#c2418f", "#7c5cd6", "#b59a00", "#1ba3c6", "#6b4f3a")
GRAY = "#7b8494"
MAX_LABEL_LENGTH = 28


@dataclass(frozen=True)
class Chart:
    name: str
    """The kind of figure, for file names."""
    title: str
    caption: str
    figure: Figure

    def encode(self, format: str) -> bytes:
        file = io.BytesIO()
        # Without a date, the same results give the same file.
        metadata = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        with apply_style():
            self.figure.savefig(file, format=format, dpi=200, metadata=metadata)
        return file.getvalue()


@contextmanager
def apply_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        # Names are text, never TeX. SVG leaves them to the browser, which has more glyphs.
        matplotlib.rc("text", parse_math=False, color="#1c2433")
        matplotlib.rc("svg", fonttype="none", hashsalt="fscli")
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        matplotlib.rc("pdf", fonttype=42)
        matplotlib.rc("font", size=9)
        matplotlib.rc("axes", edgecolor="#c5cbd6", titlesize=9.5, axisbelow=True)
        matplotlib.rc("axes.spines", top=False, right=False)
        matplotlib.rc("grid", color="#e9ecf2")
        matplotlib.rc("legend", frameon=False, fontsize=8.5)
        for ticks in ("xtick", "ytick"):
            matplotlib.rc(ticks, color="#c5cbd6", labelcolor="#4b5565")
        yield


def create_figure(height: float = 3.6, width: float = 6.0) -> Figure:
    return Figure((width, height), layout="constrained")


def truncate_label(name: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Shorten `name` in the middle, since either end may distinguish it from others."""
    text = escape_control_characters(name)
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2 - 1]}…{text[-(max_length // 2) :]}"
    )
