"""The names of a process's Kubernetes pod, from the node alone. No API server is asked."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from dotnet_bpf.process.limits.container import Container
from dotnet_bpf.process.live import Process

# The node's root as we may see it: on the node, under `kubectl debug node`, and in a pod that shares the node's PIDs.
_NODE_ROOTS = ("", "/host", "/proc/1/root")
_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_POD = r"[a-z0-9](?:[-.a-z0-9]{0,251}[a-z0-9])?"
_ADDRESS = re.compile(rf"({_LABEL})/({_POD})(?:/({_LABEL}))?")
_CONTAINER_LOG = re.compile(rf"({_POD})_({_LABEL})_({_LABEL})-([0-9a-f]{{12}})[0-9a-f]{{52}}\.log")
_POD_LOGS = re.compile(rf"({_LABEL})_({_POD})_([-0-9a-f]+)")
_TERMINATION_LOG = re.compile(rf"/pods/[-0-9a-f]+/containers/({_LABEL})/[0-9a-f]+ /")
_SEARCH_DOMAIN = re.compile(rf"^search ({_LABEL})\.svc\.", re.MULTILINE)
_NAMESPACE_FILE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_MAX_FILE_BYTES = 4096


class Pod(NamedTuple):
    """Each is empty if it is not known."""

    namespace: str = ""
    name: str = ""
    container: str = ""

    @classmethod
    def parse(cls, text: str) -> Pod | None:
        """From NAMESPACE/POD[/CONTAINER]."""
        found = _ADDRESS.fullmatch(text)
        return cls(*found.groups("")) if found else None

    def includes(self, other: Pod) -> bool:
        return self[:2] == other[:2] and self.container in ("", other.container)

    def __str__(self) -> str:
        return "/".join(filter(None, self)) if self.namespace and self.name else ""


def names_pod(text: str) -> bool:
    """For a command that also takes files."""
    return Pod.parse(text) is not None and not os.path.isdir(text.partition("/")[0])


def find_pod(process: Process, container: Container) -> Pod:
    """The kubelet's logs tell it. A sidecar cannot see those, and has to go by what the process was told."""
    if not (container.id or container.pod):
        return Pod()
    for root in _NODE_ROOTS:
        for log in _matches(f"{root}/var/log/containers", _CONTAINER_LOG):
            if log[4] == container.id:
                return Pod(log[2], log[1], log[3])
    if not container.pod:
        return Pod()
    name = next(iter(_TERMINATION_LOG.findall(process.mounts())), "")
    for root in _NODE_ROOTS:
        for logs in _matches(f"{root}/var/log/pods", _POD_LOGS):
            if logs[3] == container.pod:
                return Pod(logs[1], logs[2], name)
    return _as_told(process)._replace(container=name)


def _as_told(process: Process) -> Pod:
    """A pod on the node's network has the node's name."""
    namespace = _text_of(process, _NAMESPACE_FILE).strip()
    namespace = namespace or next(iter(_SEARCH_DOMAIN.findall(_text_of(process, "/etc/resolv.conf"))), "")
    has_own_name = _text_of(process, "/etc/hosts").startswith("# Kubernetes-managed hosts file.")
    name = process.environment().get("HOSTNAME", "") if has_own_name else ""
    return Pod(namespace if re.fullmatch(_LABEL, namespace) else "", name if re.fullmatch(_POD, name) else "")


def _matches(folder: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    with contextlib.suppress(OSError):
        return list(filter(None, map(pattern.fullmatch, os.listdir(folder))))
    return []


def _text_of(process: Process, path: str) -> str:
    if (descriptor := process.open_file(path)) is None:
        return ""
    with open(descriptor, encoding="ascii", errors="replace") as file:
        return file.read(_MAX_FILE_BYTES)
