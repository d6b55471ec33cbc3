"""Short names for C++ and Rust functions: like a managed frame, with no parameters and no type arguments."""

from __future__ import annotations

import re
import sys

# Each back reference can double the demangled text, so a hostile name of 300 bytes would fill the memory.
MAX_MANGLED_BYTES = 1024
MAX_BACK_REFERENCES = 24
MAX_PACK_EXPANSIONS = 2

_BACK_REFERENCE = r"[ST][0-9A-Z]{0,2}_"
_RUST_BACK_REFERENCE = r"B[0-9a-zA-Z]{0,3}_"
_TOKEN = r"\(anonymous namespace\)|\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|[<>]=?|->\*?| [\w ]+(?:\[\])?)|->|\w+|."
_QUALIFIERS = r"(?: (?:const|volatile|restrict|&&?))+(?=::|$)"
_DECORATIONS = r"\[abi:\w+\]|\[clone [\w.]+\]|::h[0-9a-f]{16}$|^(?:non-virtual |virtual |covariant return )thunk to "


def short_name(symbol: str) -> str:
    """A name that is not mangled, or cannot be demangled, stays as it is, less its symbol version."""
    symbol = symbol.partition("@")[0] or symbol
    if not symbol.startswith(("_Z", "_R")) or not _is_tame(symbol):
        return symbol
    full = _demangle(symbol)[: 16 * MAX_MANGLED_BYTES]
    return (full if symbol.startswith("_R") else _shorten(full)) or symbol


def _demangle(symbol: str) -> str:
    if sys.version_info >= (3, 11):
        from pycxxfilt import demangle

        failure = ValueError
    else:  # pycxxfilt has no release for it
        from cxxfilt import Error as failure
        from cxxfilt import demangle
    try:
        return demangle(symbol) or ""
    except failure:
        return ""


def _is_tame(symbol: str) -> bool:
    references = re.findall(_RUST_BACK_REFERENCE if symbol.startswith("_R") else _BACK_REFERENCE, symbol)
    expansions = symbol.count("Dp") + symbol.count("sp") if "J" in symbol else 0
    return (
        len(symbol) <= MAX_MANGLED_BYTES
        and len(references) <= MAX_BACK_REFERENCES
        and expansions <= MAX_PACK_EXPANSIONS
    )


def _shorten(full: str) -> str:
    kept: list[str] = []
    depth = 0
    for token in re.findall(_TOKEN, re.sub(_DECORATIONS, "", full)):
        if token in ("(", "<"):
            depth += 1
        elif token in (")", ">"):
            depth -= 1
        elif depth == 0:
            kept.append(token.replace(" ", "\0") if token != " " else token)
    name = re.sub(_QUALIFIERS, "", "".join(kept).rstrip())
    # Only a template's name has its return type before it.
    return (name if " for " in name else name.rpartition(" ")[2].lstrip("*&")).replace("\0", " ")
