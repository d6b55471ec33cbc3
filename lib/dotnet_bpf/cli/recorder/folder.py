"""The folder of incidents. It stays within a limit, and nothing in it is touched but our own files."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import stat
import time
from collections import defaultdict

from dotnet_bpf.cli.files import TEMPORARY, OutputFile
from dotnet_bpf.errors import Error
from dotnet_bpf.process.shared_folder import give_to_invoking_user

_OURS = re.compile(r"(incident-\d{8}T\d{6}\.\d{3}Z-[\w.]*-\d+-[a-z-]+)\.(html|pb\.gz|txt)", re.ASCII)
_MAX_NAME = 60
_ABANDONED_SECONDS = 600


def stem_of(time_ns: int, process: str, pid: int, kind: str) -> str:
    """The name of an incident's files, without their suffixes. The oldest sorts first."""
    seconds, nanoseconds = divmod(time_ns, 10**9)
    when = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{nanoseconds // 10**6:03}Z"
    return f"incident-{when}-{re.sub(r'[^A-Za-z0-9.]', '_', process[:_MAX_NAME])}-{pid}-{kind}"


class IncidentFolder:
    def __init__(self, path: str, max_bytes: int) -> None:
        """Makes it if need be. Raises Error if nothing can be written there."""
        self.path = path
        self._absolute = os.path.abspath(path)  # bcc changes the working folder while it compiles
        self._max_bytes = max_bytes
        self._make()
        OutputFile(os.path.join(self._absolute, "incident"))

    def write(self, stem: str, suffix: str, data: bytes) -> None:
        """The file is then whole, even after a power cut. Raises Error, and then it is absent."""
        self._make()
        self._make_room(stem, len(data))
        with OutputFile(os.path.join(self._absolute, stem + suffix), private=True).open() as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _make(self) -> None:
        if os.path.isdir(self._absolute):
            return
        try:
            os.makedirs(self._absolute)
            descriptor = os.open(self._absolute, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError as error:
            reason = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
            raise Error(f"cannot write to {self.path}: {reason}. Choose another path.") from None
        give_to_invoking_user(descriptor)
        os.close(descriptor)

    def _make_room(self, stem: str, size: int) -> None:
        """Whole incidents go, the oldest first. None goes for a file that would not fit anyway."""
        incidents = self._incidents()
        own = sum(incidents.pop(stem, {}).values())
        if own + size > self._max_bytes:
            raise Error("it is larger than --max-disk allows.")
        newest_first = sorted(incidents, reverse=True)
        totals = itertools.accumulate(sum(incidents[it].values()) for it in newest_first)
        for old, total in zip(newest_first, totals, strict=True):
            for path in incidents[old] if own + size + total > self._max_bytes else ():
                with contextlib.suppress(FileNotFoundError):  # another recorder may share the folder
                    os.unlink(path)

    def _incidents(self) -> dict[str, dict[str, int]]:
        """The sizes of each one's files. It also removes what a recorder left when it was killed in a write."""
        found: defaultdict[str, dict[str, int]] = defaultdict(dict)
        with os.scandir(self._absolute) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if not ((ours := _OURS.fullmatch(entry.name)) or TEMPORARY.fullmatch(entry.name)):
                        continue
                    status = entry.stat(follow_symlinks=False)
                    if ours and stat.S_ISREG(status.st_mode):
                        found[ours[1]][entry.path] = status.st_size
                    elif not ours and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                        os.unlink(entry.path)
        return found
