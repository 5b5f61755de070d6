"""Decode bytes to text, and normalize hand-typed names and numbers."""

import math
import re
import unicodedata

lazy import charset_normalizer

from gridfd.errors import InputError

# Lower-case spellings of a missing value.
MISSING_VALUES = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
# Recorders and serial transfers pad the last block of a file with either byte.
PADDING_BYTES = b"\0\x1a"
DECIMAL_MARKS = (".", ",")

# The other decimal mark, a space or an apostrophe may separate thousands.
_NUMBER = r"[+-]?(\d*|[1-9]\d?\d?([%s\s'’]\d{3})+)([%s]\d+)?(?<=\d)([eE][+-]?\d{1,3})?"
_NUMBER_PATTERNS = {".": re.compile(_NUMBER % (",", ".")), ",": re.compile(_NUMBER % (".", ","))}
_TO_PYTHON_SYNTAX = {".": str.maketrans("", "", ",'’"), ",": str.maketrans(",", ".", ".'’")}
_TO_ASCII = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
# Input files are mostly digits, with too few letters to distinguish all code pages.
_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_CODE_PAGES = ["cp1252", "cp1251", "cp866", "gb18030", "cp932"]


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode a text file, without its byte order mark and trailing `PADDING_BYTES`.

    Args:
        data: The content of the file.
        encoding: A Python codec name, or None to detect the encoding.

    Raises:
        InputError: `data` is invalid in `encoding`, or in every candidate encoding.
    """
    unpadded = data.rstrip(PADDING_BYTES)
    # In UTF-16 and UTF-32, a trailing zero byte is part of a character.
    is_multibyte = b"\0" in unpadded
    if not is_multibyte:
        data = unpadded
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, ValueError) as error:
            raise InputError(f"cannot be read as {encoding!r}: {error}") from None
    if data.isascii() and not is_multibyte:
        return data.decode("ascii")
    # No threshold: a garbled channel name is preferable to a rejected file.
    matches = charset_normalizer.from_bytes(data, cp_isolation=_UNICODE + _CODE_PAGES, threshold=math.inf)
    if not matches:
        raise InputError("the encoding could not be detected; set the encoding, or save the file as UTF-8")
    if is_multibyte and matches[0].encoding.startswith("utf"):
        return str(matches[0])
    # The ranking favours common letters, but text in a code page is rarely valid UTF-8 by accident.
    return str(max(matches, key=lambda match: "utf_8" in match.could_be_from_charset))


def normalize_whitespace(name: str) -> str:
    """Collapse whitespace to single spaces, compose accents (NFC) and remove invisible characters."""
    visible = re.sub("[\0\u200b\ufeff]", "", name)
    return " ".join(unicodedata.normalize("NFC", visible).split())


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores letter case, whitespace and character width."""
    casefolded = unicodedata.normalize("NFKC", name).casefold()
    return normalize_whitespace(casefolded).replace(" ", "")


def normalize_number(text: str, decimal_mark: str) -> str | None:
    """Convert a localized number to Python syntax.

    Args:
        text: For example "1 234,5".
        decimal_mark: "." or ",".

    Returns:
        Text that `float` accepts, or None if `text` is not a number with `decimal_mark`.
    """
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    return "".join(text.translate(_TO_PYTHON_SYNTAX[decimal_mark]).split())
