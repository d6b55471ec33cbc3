"""Starting a program that waits, just before its exec, until we are ready to watch it."""

from __future__ import annotations

import contextlib
import os
import pwd
import resource
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from dotnet_bpf.errors import Error
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.user import invoking_user

# We and bcc raise these for ourselves later on. The child gets them as we found them.
_INHERITED_LIMITS = {limit: resource.getrlimit(limit) for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_READY, _GO = b"r", b"g"
_CANNOT_RUN = 127


class _Identity(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    variables: dict[str, str]


class Launch:
    """A child that runs as the user who ran sudo. If we die before `release`, it exits without running."""

    def __init__(self, command: Sequence[str], extra_environment: Mapping[str, str] | None = None) -> None:
        if not command or not command[0]:
            raise Error("no command follows `--`. Give the program to start, as in `-- dotnet app.dll`.")
        self._program = command[0]
        self._status: int | None = None
        identity = _sudo_identity()
        environment = {name: value for name, value in os.environ.items() if not (identity and name.startswith("SUDO_"))}
        environment.update(identity.variables if identity else {}, **(extra_environment or {}))
        self._gate, childs_end = socket.socketpair()
        with childs_end:
            self.pid = os.fork()
            if self.pid == 0:
                self._gate.close()
                _run_child(childs_end, command, environment, identity)
        if (answer := self._gate.recv(1024)) != _READY:
            self._fail(answer)
        self.process = Process(self.pid)

    def release(self) -> None:
        """Lets the child exec, and returns once it has."""
        try:
            self._gate.sendall(_GO)
            failure = self._gate.recv(1024)  # a successful exec closes the other end
        except OSError:
            failure = b"it was killed before it began"
        if failure:
            self._fail(failure)
        self._gate.close()

    def poll(self) -> int | None:
        """Like `wait`, but None if the child still runs."""
        if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status

    def wait(self) -> int:
        """The exit status, or minus the signal's number. A child that was never released ends at once."""
        self._gate.close()
        if self._status is None:
            self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return self._status

    def _fail(self, reason: bytes) -> NoReturn:
        self.wait()
        raise Error(
            f"cannot run {self._program}: {reason.decode(errors='replace')}. "
            "Check the command, and give its full path, since sudo changes PATH."
        )


def _sudo_identity() -> _Identity | None:
    user = invoking_user()
    if user is None:
        return None
    uid, gid = user
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return _Identity(uid, gid, [gid], {"HOME": "/"})
    name = account.pw_name
    variables = {"HOME": account.pw_dir, "USER": name, "LOGNAME": name, "SHELL": account.pw_shell}
    return _Identity(uid, gid, os.getgrouplist(name, gid), variables)


def _run_child(
    gate: socket.socket, command: Sequence[str], environment: dict[str, str], identity: _Identity | None
) -> NoReturn:
    try:
        _reset_signals()
        for limit, values in _INHERITED_LIMITS.items():
            resource.setrlimit(limit, values)
        if identity:
            os.setgroups(identity.groups)
            os.setgid(identity.gid)
            os.setuid(identity.uid)
        gate.sendall(_READY)
        if gate.recv(1) == _GO:
            os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        with contextlib.suppress(OSError):
            gate.sendall((getattr(error, "strerror", None) or str(error)).encode())
    finally:
        os._exit(_CANNOT_RUN)


def _reset_signals() -> None:
    """What our own parent ignored, as nohup does, stays ignored."""
    for number in signal.valid_signals():
        if number in _IGNORED_BY_PYTHON or callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
