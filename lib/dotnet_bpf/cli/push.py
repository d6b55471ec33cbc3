"""The options of --push."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.cli.console import warn
from dotnet_bpf.errors import Error, UsageError

if TYPE_CHECKING:
    from dotnet_bpf.export.push import Pusher

TOKEN_VARIABLE = "DOTNET_BPF_PUSH_TOKEN"
_MAX_TOKEN_BYTES = 1 << 14


def add_push_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Pyroscope").add_argument
    add("--push", metavar="URL", help="send each process's profiles to this Pyroscope server")
    add(
        "--push-label",
        type=_label,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="label what is pushed; an empty VALUE leaves one of our labels out (repeatable)",
    )
    add(
        "--push-header",
        type=_header,
        action="append",
        default=[],
        metavar="NAME:VALUE",
        help="add an HTTP header (repeatable)",
    )
    add(
        "--push-token-file",
        metavar="FILE",
        help=f"read the bearer token, or the password of the URL's user, from here (default: ${TOKEN_VARIABLE})",
    )
    add("--push-insecure", action="store_true", help="send a token or a password even over http:// to another host")


def make_pusher(options: argparse.Namespace) -> Pusher | None:
    variable = os.environb.pop(TOKEN_VARIABLE.encode(), b"")  # a program that we start must not get it
    if "push" not in options:
        return None
    if options.push is None:
        if options.push_label or options.push_header or options.push_token_file or options.push_insecure:
            raise UsageError("--push-label, --push-header, --push-token-file and --push-insecure need --push")
        return None
    from dotnet_bpf.export.push import Pusher
    from dotnet_bpf.export.pyroscope import Server

    if options.push_token_file:
        token = _TokenFile(options.push_token_file).read
    else:
        text = _checked_token(variable, f"${TOKEN_VARIABLE}") if variable else ""
        token = lambda: text  # noqa: E731
    labels, headers = _by_name(options.push_label, "--push-label"), _by_name(options.push_header, "--push-header")
    server = Server(options.push, labels, headers, token)
    if server.exposes_secret and not options.push_insecure:
        raise UsageError(
            f"the token or password would go to {server.address} unencrypted. Use https://, or give --push-insecure."
        )
    return Pusher(server, lambda diagnostic: warn([diagnostic]))


def _by_name(pairs: Sequence[tuple[str, str]], flag: str) -> dict[str, str]:
    values = dict(pairs)
    if twice := next((name for name, value in pairs if values[name] != value), None):
        raise UsageError(f"{flag} gives {twice} two values")
    return values


class _TokenFile:
    """A file that is read for each request, since tokens are rotated. While it is unusable, the last token serves."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)  # bcc changes the working folder while it compiles
        self._token = self._load()

    def read(self) -> str:
        if os.path.isfile(self._path):  # a pipe can be read only once
            with contextlib.suppress(Error):
                self._token = self._load()
        return self._token

    def _load(self) -> str:
        try:
            with open(self._path, "rb") as file:
                return _checked_token(file.read(_MAX_TOKEN_BYTES + 1), self._path)
        except OSError as error:
            raise Error(f"cannot read the token in {self._path}: {error.strerror}") from None


def _checked_token(data: bytes, source: str) -> str:
    token = data.decode("utf-8-sig", "replace").strip()
    if len(data) > _MAX_TOKEN_BYTES or not re.fullmatch(r"[!-~]+", token):
        raise Error(f"{source} holds no token. It should be one word of ASCII, with no `Bearer` before it.")
    return token


def _label(text: str) -> tuple[str, str]:
    if found := re.fullmatch(r"([A-Za-z_][A-Za-z0-9_.]*)=([^{},=]*)", text):
        return found[1], found[2]
    raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, with a word for KEY and none of {{}},= in VALUE")


def _header(text: str) -> tuple[str, str]:
    if found := re.fullmatch(r"([A-Za-z0-9-]+): *([ -~]+)", text):
        return found[1], found[2]
    raise argparse.ArgumentTypeError("a header reads NAME:VALUE, in ASCII")
