"""Reading what bpf/programs/probe.c counts beside the stacks: durations, argument values and slow calls."""

from __future__ import annotations

from typing import TypeVar

from dotnet_bpf.abi import probe as abi
from dotnet_bpf.abi.layout import U32, U64
from dotnet_bpf.kernel.bpf.maps import BpfMap
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.probe.request import ProbeRequest
from dotnet_bpf.probe.values.plans import literal_text
from dotnet_bpf.runtime.coreclr.type_system import TypeSystem
from dotnet_bpf.targets.pace import Pace

_Key = TypeVar("_Key", abi.CounterKey, abi.ArgumentValue)
_Value = TypeVar("_Value")


class Counters:
    def __init__(self, program: Program, request: ProbeRequest, types: TypeSystem | None) -> None:
        self._request = request
        self._types = types
        self._counters = program.map("counters", abi.COUNTER_KEY, abi.COUNTER_VALUE)
        self._values = program.map("argument_values", abi.ARGUMENT_VALUE, U64)
        self._running = program.map("running_calls", abi.FRAME_KEY, abi.RUNNING_CALL)
        self._slow = program.ring("slow_calls") if request.slower_than_ns else None
        self._type_names: dict[int, str] = {}
        self._naming = Pace()
        program.map("slower_than_ns", U32, U64)[0] = request.slower_than_ns
        literals = program.map("literals", U32, abi.TEXT)
        for index, comparison in enumerate(request.where):
            literals[index] = abi.Text(literal_text(comparison.literal))

    def name_types(self) -> None:
        """A type's name can be read only while the process lives."""

        def name_all() -> None:
            for value, _ in self._values.items():
                if value.form == abi.Form.TYPE:
                    self.type_name(value.number)

        self._naming.run(name_all)

    def type_name(self, method_table: int) -> str:
        if method_table not in self._type_names and self._types and (name := self._types.type_name(method_table)):
            self._type_names[method_table] = name
        return self._type_names.get(method_table, f"[type {method_table:#x}]")

    def take_counters(self, epoch: int) -> list[tuple[abi.CounterKey, abi.CounterValue]]:
        """Those from before this epoch."""
        return _take(self._counters, epoch)

    def take_values(self, epoch: int) -> list[tuple[abi.ArgumentValue, int]]:
        return _take(self._values, epoch) if self._request.arguments else []

    def take_slow_calls(self) -> list[abi.SlowRecord]:
        return list(map(abi.SLOW_RECORD.unpack, self._slow.read())) if self._slow else []

    def stacks_in_use(self) -> list[int]:
        return [call.stack for _, call in self._running.items()] if self._slow else []


def _take(counts: BpfMap[_Key, _Value], epoch: int) -> list[tuple[_Key, _Value]]:
    finished = [(key, value) for key, value in counts.items() if key.epoch != epoch]
    counts.delete_all(key for key, _ in finished)
    return finished
