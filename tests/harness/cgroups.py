"""A real memory cgroup for processes that a test starts."""

import contextlib
import os
import tempfile
from pathlib import Path

from harness.leftovers import eventually

_ROOT = Path("/sys/fs/cgroup")


class MemoryCgroup:
    """A new cgroup with no swap. `prefix` goes before a command that is to run in it."""

    def __init__(self):
        parent, self._version_1 = _parent()
        self._folder = Path(tempfile.mkdtemp(prefix="dotnet-bpf-test-", dir=parent))
        self.prefix = ["sh", "-c", 'echo 0 > "$0" && exec "$@"', str(self._folder / "cgroup.procs")]
        with contextlib.suppress(OSError):  # the kernel may have no swap at all
            (self._folder / ("memory.swappiness" if self._version_1 else "memory.swap.max")).write_text("0")

    def leave(self, mib):
        """Sets the limit so that this much is left."""
        names = (
            ("memory.usage_in_bytes", "memory.limit_in_bytes") if self._version_1 else ("memory.current", "memory.max")
        )
        usage, limit = (self._folder / name for name in names)
        # On a cold machine the target has read its files into the page cache, which the kernel can take back.
        stat = dict(row.split() for row in (self._folder / "memory.stat").read_text().splitlines())
        limit.write_text(str(int(usage.read_text()) - int(stat["inactive_file"]) + (mib << 20)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert eventually(self._remove), f"{self._folder} still has processes"

    def _remove(self):
        with contextlib.suppress(OSError):
            os.rmdir(self._folder)
        return not self._folder.exists()


def _parent():
    """Our own cgroup. In version 2, only one without processes can hand the controller down, so it is an ancestor."""
    rows = (row.split(":", 2) for row in Path("/proc/self/cgroup").read_text().splitlines())
    paths = {name: path.lstrip("/") for _, names, path in rows for name in names.split(",")}
    if "memory" in paths:
        own = _ROOT / "memory" / paths["memory"]
        return own if own.exists() else _ROOT / "memory", True  # a container sees its own as the root
    own = _ROOT / paths[""]
    for folder in (own, *own.parents):
        if folder.is_relative_to(_ROOT) and "memory" in (folder / "cgroup.subtree_control").read_text().split():
            return folder, False
    raise AssertionError("no cgroup above this process hands down the memory controller")
