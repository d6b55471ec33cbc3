"""The agent that makes Mono write its map at once. It is built from assets/Flusher.cs and lives only in memory."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator

from dotnet_bpf import cache
from dotnet_bpf.errors import Error
from dotnet_bpf.process.system_calls import sealed_file
from dotnet_bpf.process.user import invoking_user

SOURCE = os.path.join(os.path.dirname(__file__), "assets", "Flusher.cs")

_BUILD_SECONDS = 30
_BUILD_ENVIRONMENT = {"PATH": os.defpath, "MONO_DISABLE_SHARED_AREA": "1"}  # none of the target's Mono options


def open_flusher(mono: str) -> int:
    """A descriptor of the agent, which a child inherits. Any user can read it, and nothing is left to remove."""
    with open(SOURCE, "rb") as file:
        source = file.read()
    # The user's own Mono may build it, so it is never handed to another user or another Mono.
    key = f"{invoking_user()} {mono} {source!r}"
    descriptor = sealed_file("Flusher.exe", cache.cached("mono-flusher-1", key, lambda: _build(mono, source)))
    os.set_inheritable(descriptor, True)
    return descriptor


def _build(mono: str, source: bytes) -> bytes:
    failures = []
    for compiler in _compilers(mono):
        try:
            return _compile(compiler, source)
        except Error as failure:
            failures.append(f"{compiler[-1]} failed: {failure}")
    raise Error(failures[0] if failures else "no C# compiler was found")


def _compilers(mono: str) -> Iterator[list[str]]:
    """This Mono's own first, since sudo's PATH may not lead to them."""
    libraries = os.path.join(os.path.dirname(os.path.dirname(mono)), "lib", "mono", "4.5")
    for name in ("mcs", "csc"):
        if os.path.isfile(own := os.path.join(libraries, f"{name}.exe")):
            yield [mono, own]
        elif other := shutil.which(name):
            yield [other]


def _compile(compiler: list[str], source: bytes) -> bytes:
    import subprocess
    import tempfile

    user = invoking_user()
    with tempfile.TemporaryDirectory(prefix="dotnet-bpf-") as folder:
        with open(os.path.join(folder, "Flusher.cs"), "wb") as file:
            file.write(source)
            os.fchmod(file.fileno(), 0o644)
        if user:
            os.chown(folder, *user)
        try:
            # The shell hands the result back, so that root opens nothing in the user's folder.
            done = subprocess.run(
                ["/bin/sh", "-c", '"$@" -nologo Flusher.cs >&2 && cat Flusher.exe', "sh", *compiler],
                cwd=folder,
                env=_BUILD_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_BUILD_SECONDS,
                user=user[0] if user else None,
                group=user[1] if user else None,
                extra_groups=[] if user else None,
            )
        except (OSError, subprocess.TimeoutExpired) as failure:
            raise Error(str(failure)) from None
    if done.returncode or not done.stdout.startswith(b"MZ"):
        raise Error(done.stderr.decode(errors="replace").strip().partition("\n")[0] or f"status {done.returncode}")
    return done.stdout
