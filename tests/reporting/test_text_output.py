import pytest

from fscli.runtime.text_output import format_columns


@pytest.mark.parametrize(
    ("text", "width"),
    [
        ("abc", 3),
        ("雀", 2),
        ("e\u0301", 1),
        ("a\u200bb", 2),
        ("👩\u200d🔬", 2),
        ("\u1112\u1161", 2),
    ],
)
def test_columns_align_by_display_width(text, width):
    lines = format_columns([("12345", "x"), (text, "x")]).splitlines()
    assert lines == ["12345  x", f"{text}{' ' * (7 - width)}x"]
