"""The options of --push."""

from __future__ import annotations

import argparse
import os
import re

from dotnet_bpf.cli.messages import warn
from dotnet_bpf.errors import Error, UsageError
from dotnet_bpf.export.push import Pusher
from dotnet_bpf.export.pyroscope import Server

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


def make_pusher(options: argparse.Namespace) -> Pusher | None:
    variable = os.environb.pop(TOKEN_VARIABLE.encode(), b"")  # a program that we start must not get it
    if "push" not in options:
        return None
    if options.push is None:
        if options.push_label or options.push_header or options.push_token_file:
            raise UsageError("--push-label, --push-header and --push-token-file need --push")
        return None
    if options.push_token_file:
        token = _TokenFile(options.push_token_file).read
    else:
        text = _checked_token(variable, f"${TOKEN_VARIABLE}") if variable else ""
        token = lambda: text  # noqa: E731
    server = Server(options.push, dict(options.push_label), dict(options.push_header), token)
    return Pusher(server, lambda diagnostic: warn([diagnostic]))


class _TokenFile:
    """A file that is read for each request, since tokens are rotated. While it is unusable, the last token serves."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)  # bcc changes the working folder while it compiles
        self._token = self._load()

    def read(self) -> str:
        try:
            if os.path.isfile(self._path):  # a pipe can be read only once
                self._token = self._load()
        except Error:
            pass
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
