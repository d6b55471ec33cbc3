"""Where the kernel learns of calls: at the sockets, and where those do not tell enough, at two native functions."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from enum import Enum, auto

from dotnet_bpf.abi.layout import U32
from dotnet_bpf.abi.requests import RecordKind, RequestSwitch
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.kernel.bpf.links import link_fentry
from dotnet_bpf.kernel.bpf.syscall import ProgramType
from dotnet_bpf.model import Diagnostic, Diagnostics, WarningCode
from dotnet_bpf.process.sockets import listeners
from dotnet_bpf.requests.native_probes import NativeProbe, probe_of_decryption, probe_of_events
from dotnet_bpf.requests.program import RequestsProgram
from dotnet_bpf.runtime.eventpipe.session import NO_EVENT, Provider, Session
from dotnet_bpf.runtime.libraries.drivers import sql_client
from dotnet_bpf.runtime.libraries.drivers.http_client import HTTP, HttpEvent

_WALKER = "follow_call"
_SEND_FUNCTION = "tcp_sendmsg"
_UNUSED_KEYWORD = 1 << 30  # no keyword at all would mean every one
_FIRST_WITH_EVENT_FILTER = 10

_log = logging.getLogger(__name__)


class Extra(Enum):
    """What costs the target more, and so is asked for only once there is a use for it."""

    HTTP_FAILURES = auto()
    HTTP2 = auto()
    SQL_CLIENT = auto()
    TLS_STATUSES = auto()


_PROVIDERS = {
    Extra.HTTP_FAILURES: Provider(HTTP, _UNUSED_KEYWORD, level=2),
    Extra.HTTP2: Provider(HTTP, _UNUSED_KEYWORD, level=4),
    Extra.SQL_CLIENT: Provider(sql_client.EVENT_SOURCE, sql_client.EXECUTION_KEYWORD, level=4),
}
_EVENTS: dict[Extra, dict[int, RecordKind]] = {
    Extra.HTTP_FAILURES: {HttpEvent.FAILED: RecordKind.HTTP_FAILURE},
    Extra.HTTP2: {HttpEvent.START: RecordKind.HTTP_START, HttpEvent.STOP: RecordKind.HTTP_STOP},
    Extra.SQL_CLIENT: {sql_client.BEGIN_EXECUTE: RecordKind.STATEMENT},
}
_WITHOUT = {
    Extra.HTTP_FAILURES: "HTTP calls that fail before they are sent are not counted",
    Extra.HTTP2: "calls over HTTP/2 are not seen",
    Extra.SQL_CLIENT: "SqlClient's statements have no text",
    Extra.TLS_STATUSES: "calls over HTTPS have no status, so an error from the server does not count as a failure",
}


class CallHooks:
    """Any thread may call. The hooks on sockets stay while it is switched off, so that calls under way can end."""

    def __init__(self, program: RequestsProgram) -> None:
        self.diagnostics = Diagnostics()
        self.extras: set[Extra] = set()
        self._program = program
        self._lock = threading.Lock()
        self._links: list[int] = []
        self._traffic_links: list[int] = []  # every send and receive on the machine pays for these
        self._at_send_function: int | None = None
        self._is_on = False
        self._events: NativeProbe | None = None
        self._decryption: NativeProbe | None = None
        self._sessions: list[Session] = []

    def attach(self) -> None:
        """Raises Error."""
        loaded, process = self._program.loaded, self._program.target.process
        loaded.link_tail_call("steps", _WALKER)
        self._links.append(loaded.attach_raw_tracepoint("inet_sock_set_state", "on_new_state"))
        own, ports = set(process.descriptors().values()), loaded.map("listening_ports", U32, U32)
        for port, inode in listeners(process.pid):
            if f"socket:[{inode}]" in own:
                ports[port] = port
        self._attach_to_traffic()

    def rest(self, *, has_open_calls: bool) -> None:
        """For a long pause, in which no request is timed either. `resume` ends it."""
        with self._lock:
            self._program.switch(RequestSwitch.RESTING, 1)
            while self._traffic_links and not has_open_calls:
                os.close(self._traffic_links.pop())

    def resume(self) -> None:
        """Raises Error."""
        with self._lock:
            self._program.switch(RequestSwitch.RESTING, 0)
            if self._links and not self._traffic_links:
                self._attach_to_traffic()

    def want(self, extra: Extra) -> None:
        with self._lock:
            if extra not in self.extras:
                self.extras.add(extra)
                if self._is_on:
                    self._begin(extra)

    def switch_on(self) -> None:
        with self._lock:
            if self._links:
                self._is_on = True
                for extra in self.extras:
                    self._begin(extra)
                self._program.switch(RequestSwitch.CALLS, 1)

    def switch_off(self, *, wait: bool = True) -> None:
        with self._lock:
            self._is_on = False
            self._program.switch(RequestSwitch.CALLS, 0)
            self._program.switch(RequestSwitch.TLS, 0)
            sessions, self._sessions = self._sessions, []
            for session in sessions:
                session.request_stop()
            for probe in filter(None, (self._events, self._decryption)):
                probe.detach()
        for session in sessions if wait else ():
            session.stop(timeout=1.0)

    def detach(self) -> None:
        self.switch_off(wait=False)
        with self._lock:
            for links in self._links, self._traffic_links:
                while links:
                    os.close(links.pop())

    def _attach_to_traffic(self) -> None:
        self._traffic_links.append(self._program.loaded.attach_raw_tracepoint("tcp_rcv_space_adjust", "on_receive"))
        self._traffic_links.append(self._link_sends())

    def _link_sends(self) -> int:
        """The tracepoint is new in Linux 6.16."""
        loaded = self._program.loaded
        if self._at_send_function is None:
            with contextlib.suppress(Error):
                return loaded.attach_raw_tracepoint("tcp_sendmsg_locked", "on_send")
            self._at_send_function = loaded.fentry_function("on_send", _WALKER, _SEND_FUNCTION)
        try:
            return link_fentry(self._at_send_function)
        except OSError as error:
            raise Error(f"cannot attach to the kernel's {_SEND_FUNCTION}: {error.strerror}.") from None

    def _begin(self, extra: Extra) -> None:
        target, loaded = self._program.target, self._program.loaded
        with self._warning_of(extra):
            if extra is Extra.TLS_STATUSES:
                self._decryption = self._decryption or probe_of_decryption(target, loaded.function("on_tls_read"))
                self._decryption.attach()
                self._program.switch(RequestSwitch.TLS, 1)
                return
            if not self._events:
                loaded.link_tail_call_as("event_steps", _WALKER, ProgramType.KPROBE)
                self._events = probe_of_events(target, loaded.function("on_client_event"))
            self._events.attach()
            provider = _PROVIDERS[extra]
            for event_id, kind in _EVENTS[extra].items():
                self._program.want_event(provider.name, event_id, kind)
            if target.runtime and target.runtime.major >= _FIRST_WITH_EVENT_FILTER:
                provider = provider._replace(only_ids=NO_EVENT)
            self._sessions.append(target.events.enable(provider))

    @contextlib.contextmanager
    def _warning_of(self, extra: Extra) -> Iterator[None]:
        try:
            yield
        except (Error, FormatError, OSError) as error:
            if self._program.target.process.alive:
                reason = str(getattr(error, "strerror", error)).removesuffix(".")
                self.diagnostics.add(Diagnostic(WarningCode.OUTGOING_MISSED, f"{_WITHOUT[extra]}: {reason}"))
