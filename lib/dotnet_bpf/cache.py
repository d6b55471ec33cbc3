"""A disposable cache on disk. Whatever goes wrong with it, the caller simply builds the value again."""

from __future__ import annotations

import contextlib
import os
import stat
import threading
import zlib
from collections.abc import Callable, Iterable
from typing import BinaryIO

_VERSION = "v1"
_MAX_BYTES = 512 << 20
_CHUNK_BYTES = 1 << 20


def cached(kind: str, key: str, build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, built and stored if they are missing or damaged.

    `kind` names the content and its version, such as "unwind-1".
    """
    data = load(kind, key)
    if data is None:
        data = build()
        store(kind, key, data)
    return data


def load(kind: str, key: str) -> bytes | None:
    if file := open_file(kind, key):
        with contextlib.suppress(OSError), file:
            stored_checksum, data = file.read(4), file.read()
            return data if stored_checksum == _checksum(key, data) else None
    return None


def store(kind: str, key: str, data: bytes) -> None:
    _write(kind, key, len(data), (_checksum(key, data), data))


def open_file(kind: str, key: str) -> BinaryIO | None:
    """What `store_file` kept. It has no checksum, so the caller checks it."""
    folder = _open_folder()
    if folder is None:
        return None
    try:
        return open(os.open(_file_name(kind, key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb")
    except OSError:
        return None
    finally:
        os.close(folder)


def store_file(kind: str, key: str, file: BinaryIO) -> None:
    """For what is too large to hold in memory."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    _write(kind, key, size, iter(lambda: file.read(_CHUNK_BYTES), b""))


def location() -> str:
    """The cache's folder: under XDG_CACHE_HOME if that is ours, else the usual place for this user."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not (os.path.isabs(base) and _is_ours(base)):
        base = "/var/cache" if os.geteuid() == 0 else os.path.expanduser("~/.cache")
    return os.path.join(base, "dotnet-bpf", _VERSION)


def is_usable() -> bool:
    store("check", "", b"usable")
    return load("check", "") is not None


def _write(kind: str, key: str, size: int, pieces: Iterable[bytes]) -> None:
    folder = _open_folder()
    if folder is None:
        return
    temporary = f".{os.getpid()}-{threading.get_ident()}.tmp"
    try:
        _make_room(folder, size)
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as f:
            f.writelines(pieces)
        os.replace(temporary, _file_name(kind, key), src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary, dir_fd=folder)
    finally:
        os.close(folder)


def _is_ours(path: str) -> bool:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    try:
        return os.stat(path).st_uid == os.geteuid()
    except OSError:
        return False


def _open_folder() -> int | None:
    path = location()
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    status = os.fstat(folder)
    # Root loads these bytes into the kernel's tables, so nobody else may be able to write them.
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        os.close(folder)
        return None
    return folder


def _file_name(kind: str, key: str) -> str:
    import hashlib

    return f"{kind}-{hashlib.blake2b(os.fsencode(key), digest_size=16).hexdigest()}"


def _checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(os.fsencode(key))).to_bytes(4, "little")


def _make_room(folder: int, needed: int) -> None:
    """Removes the oldest entries, since every deployment adds new ones."""
    with os.scandir(folder) as entries:
        files = sorted((entry.stat().st_mtime, entry.stat().st_size, entry.name) for entry in entries)
    excess = sum(size for _, size, _ in files) + needed - _MAX_BYTES
    for _, size, name in files:
        if excess <= 0:
            break
        os.unlink(name, dir_fd=folder)
        excess -= size
