"""bpf/programs/requests.c in the kernel: what it is told, and what it has counted."""

from __future__ import annotations

import threading
from collections import Counter

from dotnet_bpf.abi import requests as abi
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.abi.requests import RecordKind, RequestCounter, RequestKey, RequestSum, RequestSwitch
from dotnet_bpf.errors import Error, FormatError
from dotnet_bpf.kernel.bpf.program import Size
from dotnet_bpf.kernel.bpf.sources import Variant
from dotnet_bpf.model import Diagnostic, WarningCode
from dotnet_bpf.requests.layout import PathFinder, request_layout
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.targets.target import Target
from dotnet_bpf.unwind.unwinder import Unwinder

VARIANT = Variant("requests")

_SIZES = {"request_records": Size(8 << 20)}
# A duty cycle keeps the rate low, and a recorder loads one program for each service.
_SAMPLED_SIZES = {"request_records": Size(1 << 20), "request_sums": Size(16384), "counts": Size(1)}
_LOSSES = {
    RequestCounter.UNREAD: (
        WarningCode.REQUESTS_UNREAD,
        "{:,} requests are left out, since they ended before Kestrel's newest code or types had been read",
    ),
    RequestCounter.UNLISTED: (WarningCode.REQUESTS_UNREAD, "{:,} requests are left out, since the BPF map was full"),
    RequestCounter.RECORDS_LOST: (
        WarningCode.REQUESTS_UNREAD,
        "{:,} records of calls, of slow requests or of requests with no route came too fast to be read",
    ),
    RequestCounter.CALLS_LOST: (WarningCode.OUTGOING_MISSED, "{:,} calls are left out, since a BPF map was full"),
}


class RequestsProgram:
    def __init__(
        self,
        target: Target,
        clr: ClrRuntime,
        unwinder: Unwinder,
        slower_than_ns: int,
        *,
        with_calls: bool,
        is_sampled: bool,
    ) -> None:
        self.target, self.clr, self.unwinder = target, clr, unwinder
        self.loaded = loaded = unwinder.load(VARIANT, _SAMPLED_SIZES if is_sampled else _SIZES)
        self.read_records = loaded.ring("request_records").read
        self._layout = loaded.map("request_layout", U32, abi.REQUEST_LAYOUT)
        self._paths = loaded.map("field_paths", U32, abi.FIELD_PATH)
        self._machines = loaded.map("machine_recipes", U64, U32)
        self._switches = loaded.map("request_switches", U32, U64)
        self._counters = loaded.map("request_counters", U32, U64)
        self._sums = loaded.map("request_sums", abi.REQUEST_KEY, abi.REQUEST_SUM)
        self._finder = PathFinder(clr, with_recipes=with_calls)
        self._told: set[int] = set()
        self._reading = threading.Lock()
        self._lost: Counter[RequestCounter] = Counter()
        events = clr.layout.event_pipe
        self._settings = abi.RequestSettings(
            slower_than_ns=slower_than_ns,
            sends_unrouted=not is_sampled,
            pid=target.pid,
            clock_offset_ns=target.process.monotonic_offset_ns(),
            event_provider_at=events.provider.offset,
            event_id_at=events.event_id.offset,
            provider_name_at=events.provider_name.offset,
        )
        self.clock_offset_ns = self._settings.clock_offset_ns
        self.search_for_kestrel(0)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        message = "this release of {} cannot be read in full, so some texts, waits or statuses are missing: {}"
        faults = list(self._finder.faults.items())
        return [Diagnostic(WarningCode.OUTGOING_MISSED, message.format(*each)) for each in faults]

    def search_for_kestrel(self, frames: int) -> None:
        """Sets how far up the stack Kestrel's loop may be at a request's end."""
        settings = self._settings._replace(frames_to_kestrel=frames)
        self.loaded.map("request_settings", U32, abi.REQUEST_SETTINGS)[0] = settings

    def want_event(self, provider: str, event_id: int, kind: RecordKind) -> None:
        self.loaded.map("wanted_events", abi.EVENT_KEY, U32)[abi.EventKey(provider.encode(), event_id)] = kind

    def switch(self, which: RequestSwitch, value: int) -> None:
        self._switches[which] = value

    def count(self, which: RequestCounter) -> int:
        return self._counters[which]

    def read_layout(self) -> None:
        """Tells the kernel of the types that have been loaded since the last time."""
        try:
            with self._reading:
                if self.clr.loader.modules():
                    self._tell_of_types()
        except FormatError as error:
            if self.target.process.alive:
                raise Error(f"this release of ASP.NET Core cannot be read: {error}.") from None

    def peek_sums(self) -> list[tuple[RequestKey, RequestSum]]:
        return self._sums.items()

    def take_sums(self) -> list[tuple[RequestKey, RequestSum]]:
        """Those of the epochs that have ended."""
        items = [item for item in self._sums.items() if item[0].epoch != self.unwinder.epoch]
        self._sums.delete_all(key for key, _ in items)
        return items

    def take_losses(self) -> list[Diagnostic]:
        before, self._lost = self._lost, Counter({which: self._counters[which] for which in _LOSSES})
        lost = self._lost - before
        return [Diagnostic(_LOSSES[which][0], _LOSSES[which][1].format(n), count=n) for which, n in lost.items()]

    def _tell_of_types(self) -> None:
        self._layout[0] = request_layout(self.clr)
        for path_id, steps in self._finder.new_paths():
            self._paths[path_id] = abi.FieldPath(
                len(steps), b"".join(abi.FIELD_STEP.pack(abi.FieldStep(*it)) for it in steps)
            )
        for method_table in self._finder.machines.keys() - self._told:
            self._machines[method_table] = self._finder.machines[method_table]
            self._told.add(method_table)
