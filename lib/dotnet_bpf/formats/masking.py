"""Statements and URLs without their values. What is left is the shape that equal calls share."""

from __future__ import annotations

import re

_MAX_WORD = 19  # letters in a row. A longer run is taken for a token
# Whether a backslash escapes a quote is a setting of the server. So the text after one is all taken for the literal.
_STRING = r"{0} (?: [^{0}\\] | {0}{0} | \\+(?![{0}\\]) )* (?: {0} | .* )"
_NUMBER = r"(?<![\w$@:?]) (?: 0[xXbBoO]\w+ | (?:\d[\d_]*\.?[\d_]* | \.\d+) (?:[eE][-+]?\d+)? )"
# PostgreSQL and SQL Server let comments nest. Where one does, the rest is dropped.
_COMMENT = r"--[^\n]* | /\* (?: (?!/\*|\*/). )* (?: \*/ | .* )"
_DOLLAR_QUOTED = r"(?<![\w$]) \$(?P<tag>[^\W\d]\w*|)\$ .*? (?: \$(?P=tag)\$ | \Z )"
_VALUE = r"(?: -?\? | [$@:?]\w+ )"
# These stay text, since most commands import them and use none.
_VALUE_LIST = rf"(?ix) (\b(?:IN|ARRAY)\ ?[(\[]) \ ?{_VALUE} (?: \ ?,\ ?{_VALUE} )* \ ?(?=[)\]]|\Z)"
_MORE_ROWS = r"(?ix) (\bVALUES\ ?\([^()]*\)) (?: \ ?,\ ?\([^()]*(?:\)|\Z) )+"
_URL = r"(?s)\s*(?P<scheme>[A-Za-z][\w+.-]*)://(?P<authority>[^/?#\\]*)(?P<path>[^?#]*)(?P<query>\?[^#]*)?"
_WORDS = rf"[$._-]?(?:[A-Za-z]{{1,{_MAX_WORD}}}(?:[._-]+|\Z))*|[a-zA-Z]{{1,5}}\d|v\d\d?(?:\.\d\d?|[a-z]+\d?)?"
_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}


class SqlDialect:
    """How a server's statements spell their literals."""

    def __init__(self, *, names: str, strings: str = "'", more_comments: str = "", dollar_quotes: bool = False) -> None:
        """`names` matches a quoted identifier, and each character of `strings` may quote a literal."""
        quoted = [r"(?:\b[EeNnXxBb])?" + _STRING.format(quote) for quote in strings]
        literals = "|".join([*quoted, *([_DOLLAR_QUOTED] if dollar_quotes else []), _NUMBER])
        comments = "|".join(filter(None, (_COMMENT, more_comments)))
        self._token = f"(?xs) (?P<name>{names}) | (?P<comment>{comments}) | {literals}"

    def mask(self, statement: str) -> str:
        """Each literal becomes `?`, comments go, and a list of any length reads the same. It may have been cut."""
        text = re.sub(self._token, lambda token: token["name"] or (" " if token["comment"] else "?"), statement)
        return re.sub(_MORE_ROWS, r"\1, ...", re.sub(_VALUE_LIST, r"\1...", " ".join(text.split())))


POSTGRESQL = SqlDialect(names=r'"[^"]*"', dollar_quotes=True)
MYSQL = SqlDialect(names="`[^`]*`", strings="'\"", more_comments=r"\#[^\n]*")
SQL_SERVER = SqlDialect(names=r"\[[^\]']*\]", strings="'\"")  # a setting makes double quotes those of a string


def mask_path(path: str) -> str:
    """Each segment that is not plainly made of words becomes `{id}`."""
    return "/".join(segment if _is_words(segment) else "{id}" for segment in path.split("/"))


def mask_url(url: str, *, keep_values: bool = False) -> str:
    """It never has the credentials. It is empty if this is no absolute URL."""
    parts = re.match(_URL, url)
    if not parts or not host_of(url):
        return ""
    origin = f"{parts['scheme']}://{parts['authority'].rpartition('@')[2]}".lower()
    if keep_values:
        return origin + parts["path"] + (parts["query"] or "")
    return origin + mask_path(parts["path"] or "/") + ("?..." if parts["query"] else "")


def host_of(url: str) -> str:
    """Such as `example.org:443`, or else empty."""
    parts = re.match(_URL, url)
    host = parts and re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+)(?::(\d{1,5}))?", parts["authority"].rpartition("@")[2])
    if not (parts and host):
        return ""
    port = host[2] or _DEFAULT_PORTS.get(parts["scheme"].lower())
    return f"{host[1].lower()}:{port}" if port else host[1].lower()


def _is_words(segment: str) -> bool:
    """A random token changes its case far more often than a name does."""
    changes = len(re.findall("[a-z][A-Z]", segment))
    return bool(re.fullmatch(_WORDS, segment)) and 5 * changes <= len(segment)
