"""Decodes text as editors, shells and spreadsheets save it."""

import codecs
import re

# By how a file starts. UTF-16 without its mark shows in the zeros beside Latin letters.
_ENCODINGS = {
    re.escape(codecs.BOM_UTF32_LE): "utf-32",
    re.escape(codecs.BOM_UTF32_BE): "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"([\t\n\r -\xff]\0){3}": "utf-16-le",
    rb"(\0[\t\n\r -\xff]){3}": "utf-16-be",
}


def decode_text(data: bytes) -> str:
    """Every line ends in a line feed alone."""
    encoding = next((name for start, name in _ENCODINGS.items() if re.match(start, data)), None)
    try:
        text = data.decode(encoding, "replace") if encoding else data.decode("utf-8")
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    # The last is the end-of-file mark of DOS.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")
