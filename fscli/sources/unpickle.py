"""Reading pickles of arrays and plain values, without running anything that they name."""

import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fscli.errors import UsageError, format_truncated_list


def _make_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of the type '{code}'")
    return dtype


def _make_scalar(dtype: np.dtype, content: bytes | str) -> Any:
    return np.frombuffer(
        _encode_latin1(content) if isinstance(content, str) else content, dtype
    ).item()


def _encode_latin1(text: str, _: str = "") -> bytes:
    return text.encode("latin1")


def _make_array(content: bytes, dtype: np.dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    flat = np.frombuffer(content, dtype)
    return flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)


# Replacements for NumPy's own constructors, which can be made to read arbitrary memory.
_ALLOWED_GLOBALS = {
    "numpy.ndarray": None,
    "numpy.dtype": _make_dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.uint8),
    "numpy.core.multiarray.scalar": _make_scalar,
    "numpy.core.numeric._frombuffer": _make_array,
    "_codecs.encode": _encode_latin1,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "builtins.list": list,
    "__builtin__.list": list,
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if key not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which is not data")
        return _ALLOWED_GLOBALS[key]


def load_pickle(path: Path) -> Any:
    """A pickle from Python 2 or 3."""
    try:
        with path.open("rb") as file:
            return _RestrictedUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise UsageError(
            f"Cannot read {path} as a pickle of arrays: {str(error).rstrip('.') or 'too large'}.\n"
            "A failed download may be truncated or be a web page. Fetch it again from its authors."
        ) from None


@contextmanager
def open_pickled_dict(path: Path, expected: str) -> Iterator[dict[str, Any]]:
    """A dictionary with `str` keys. A lookup or type error in the block reports `expected`."""
    content, keys = load_pickle(path), []
    try:
        keys = list(map(decode_text, content.keys()))
        yield dict(zip(keys, content.values(), strict=True))
    except (KeyError, TypeError, ValueError, AttributeError):
        found = format_truncated_list(keys, 8) or "none"
        raise UsageError(f"{path} must hold {expected}. Its keys are: {found}.") from None


def decode_text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)
