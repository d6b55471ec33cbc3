"""The container and the Kubernetes pod that a process runs in, as far as the names of its cgroups tell."""

from __future__ import annotations

import re
from typing import NamedTuple

_CONTAINER = re.compile(r"(?<![0-9a-f])([0-9a-f]{12})[0-9a-f]{52}(?![0-9a-f])|/lxc\.payload\.([^/\n]+)")
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32})(?![0-9a-f])")


class Container(NamedTuple):
    """Each is empty if there is none."""

    id: str  # its first 12 digits, as docker and crictl show it; under LXC, its name
    pod: str  # the pod's UID


def container_of(cgroups: str) -> Container:
    """From /proc/PID/cgroup. Of containers within each other, the innermost counts."""
    ids, pods = _CONTAINER.findall(cgroups), _POD.findall(cgroups)
    return Container("".join(ids[-1]) if ids else "", pods[-1].replace("_", "-") if pods else "")
