"""The text of a call as it is shown, which by default has no values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import groupby

from dotnet_bpf.formats.masking import SqlDialect, host_of, mask_url
from dotnet_bpf.runtime.coreclr.objects import decode_string

UNREAD = "[unread]"

_CACHED = 4096


class Texts:
    def __init__(self, *, unmasked: bool) -> None:
        self._unmasked = unmasked
        self.url = functools.lru_cache(_CACHED)(self._url)
        self.statement = functools.lru_cache(_CACHED)(self._statement)

    def statements(self, dialect: SqlDialect, texts: Sequence[str], *, has_more: bool = False) -> str:
        """A batch reads the same however often it repeats a statement."""
        masked = (" ".join(each.split()) if self._unmasked else dialect.mask(each) for each in texts)
        parts = []
        for text, run in groupby(masked):
            parts += [text, "..."] if len(list(run)) > 1 else [text]
        return "; ".join([*parts, "..."] if has_more and parts[-1:] != ["..."] else parts)

    def _statement(self, dialect: SqlDialect, start: bytes, length: int) -> str:
        return self.statements(dialect, [decode_string(start, length)])

    def _url(self, verb: bytes, start: bytes, length: int) -> tuple[str, str]:
        """The text, and the host. Both are empty if it is no URL."""
        url = decode_string(start, length)
        if 2 * length > len(start):  # the cut may have hidden the end of the credentials
            url = url if "/" in url.partition("://")[2] else ""
        shown, method = mask_url(url, keep_values=self._unmasked), verb.decode("utf-16-le", "replace").rstrip("\0")
        return (f"{method} {shown}".lstrip(), host_of(url)) if shown else ("", "")
