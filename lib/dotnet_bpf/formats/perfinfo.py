"""perfinfo-PID.map, in which .NET 8 and earlier list each assembly that they load."""

from __future__ import annotations

import re

from dotnet_bpf.formats.text import decode_text

MAX_PERFINFO_BYTES = 16 << 20


def loaded_images(data: bytes) -> dict[str, str]:
    """The MVID by path. An assembly that was made in memory has no path, and is left out."""
    text = decode_text(data[:MAX_PERFINFO_BYTES], "surrogateescape").text
    rows = re.findall(r"^ImageLoad;(/[^\n\0]{0,4096}?);\{([0-9a-fA-F-]{36})\};", text, re.MULTILINE)
    return {path: mvid.lower() for path, mvid in rows}
