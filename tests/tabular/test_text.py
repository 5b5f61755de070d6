import pytest

from gridfd.tabular.text import decode_text, normalize_number, normalize_whitespace


@pytest.mark.parametrize(
    "text", ["龘", "a,𠮷\n", "file\n鱻麤.cfg", "⚡", "x,🔥🔥\n", "Ω±°", "É", "site\n€§¶\n"]
)
def test_decode_text_detects_short_utf8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_decode_text_detects_utf16_and_utf32(encoding):
    assert decode_text("file,label\na.cfg,AG\n".encode(encoding)) == "file,label\na.cfg,AG\n"


def test_normalize_whitespace_composes_accents_and_collapses_spaces():
    assert normalize_whitespace("Su\u0308d\u00a0 1") == "S\u00fcd 1"


@pytest.mark.parametrize(
    ("text", "decimal_mark", "expected"),
    [("1.234,5", ",", "1234.5"), ("−1'234.5", ".", "-1234.5"), ("1,23", ".", None), ("", ".", None)],
)
def test_normalize_number_converts_only_valid_numbers(text, decimal_mark, expected):
    assert normalize_number(text, decimal_mark) == expected
