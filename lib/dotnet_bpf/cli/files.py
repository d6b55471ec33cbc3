"""Output files: checked before the run, replaced whole, and owned by the user who ran sudo."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO

from dotnet_bpf.errors import Error
from dotnet_bpf.process.shared_folder import give_to_invoking_user
from dotnet_bpf.process.user import invoking_user

TEMPORARY = re.compile(r"\.dotnet-bpf-[\da-f]{12}\.tmp")  # a file's name while it is being written


def is_stream(path: str) -> bool:
    """Whether it is a device, a pipe or one of our own descriptors, which is written into and never replaced."""
    if os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return True
    return os.path.exists(path) and not os.path.isfile(path)


class OutputFile:
    """A path that was found to be writable. Nothing is there, or changed, until a write succeeds.

    A `private` file holds addresses or values of the target, so only its owner may read it.
    """

    def __init__(self, path: str, *, private: bool = False) -> None:
        self.path = path
        self._mode = 0o600 if private else 0o666
        with self._explained():
            if os.path.isdir(path) or path.endswith("/"):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if os.path.exists(path) and not os.access(path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            self._refuse_planted_link()
            if not is_stream(self.path):
                temporary, descriptor = self._create_temporary()
                os.close(descriptor)
                os.unlink(temporary)

    def write(self, data: bytes) -> None:
        with self.open() as file:
            file.write(data)

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """A file that takes the path's place if the block ends well."""
        with self._explained():
            self._refuse_planted_link()
            if is_stream(self.path):
                with open(self.path, "ab") as file:
                    yield file
                return
            temporary, descriptor = self._create_temporary()
            try:
                with open(descriptor, "wb") as file:
                    yield file
                os.replace(temporary, os.path.realpath(self.path))
            except BaseException:
                os.unlink(temporary)
                raise

    def _refuse_planted_link(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(self.path)
            if stat.S_ISLNK(status.st_mode) and status.st_uid not in (0, os.geteuid(), *(invoking_user() or ())[:1]):
                raise Error(f"cannot write {self.path}: it is another user's link. Choose another path.")

    def _create_temporary(self) -> tuple[str, int]:
        path = os.path.join(os.path.dirname(os.path.realpath(self.path)), f".dotnet-bpf-{os.urandom(6).hex()}.tmp")
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, self._mode)
        with contextlib.suppress(OSError):  # there is no old file, or the file system has no modes
            os.fchmod(descriptor, os.stat(self.path).st_mode & self._mode)
        give_to_invoking_user(descriptor)
        return path, descriptor

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Error(f"cannot write {self.path}: {error.strerror}. Choose another path.") from error
