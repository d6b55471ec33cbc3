"""What a tool might leave behind in a target."""

import contextlib
import os
import time
from pathlib import Path


def traces(pid):
    """The target's sockets, which each event session needs, and the files in /tmp that bear its pid."""
    links = []
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.readlink(entry))
    files = {path.name for pattern in (f"*-{pid}-*", f"*-{pid}.*") for path in Path("/tmp").glob(pattern)}
    return {link for link in links if link.startswith("socket:")} | files


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result
