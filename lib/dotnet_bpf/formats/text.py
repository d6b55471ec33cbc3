"""From the bytes of a file that a user gives us to its text."""

from __future__ import annotations

from typing import NamedTuple

import webencodings


class Decoded(NamedTuple):
    text: str
    encoding: str  # Python's name for it


def decode_text(data: bytes, errors: str = "replace") -> Decoded:
    """UTF-8, or what a byte-order mark says. The mark is left out."""
    text, encoding = webencodings.decode(data, webencodings.UTF8, errors)
    return Decoded(text, encoding.codec_info.name)
