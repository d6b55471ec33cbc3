"""The person behind sudo."""

from __future__ import annotations

import os


def invoking_user() -> tuple[int, int] | None:
    """The uid and gid of the user who ran sudo, or None if we were not started that way."""
    try:
        uid, gid = int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
    except (KeyError, ValueError):
        return None
    return (uid, gid) if os.geteuid() == 0 and uid > 0 and gid >= 0 else None
