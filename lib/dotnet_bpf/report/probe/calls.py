"""Single calls, as they are printed during a run."""

from __future__ import annotations

import functools
from collections import Counter

from dotnet_bpf.analysis.async_frames import readable_stack
from dotnet_bpf.model import Stack
from dotnet_bpf.probe.results import Call
from dotnet_bpf.report.probe.text import await_text, duration, shown_stacks, value_text
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.stacks import stack_rows
from dotnet_bpf.report.text import printable, time_of_day

_MAX_STACKS = 10_000  # that are remembered


class SlowCalls:
    """The text of slow calls, with their values. A stack is printed once, and after that goes by its number."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._numbers: dict[tuple[str, ...], int] = {}
        self._printed = 0

    def text(self, call: Call) -> str:
        labels, took = _labels(call.stack, self._style), call.duration_ns or 0
        heading = f"{time_of_day(call.start_ns + took)} {printable(call.stack[0].name)} took {duration(took)}"
        heading += f" on thread {call.thread}" + (f" with {_values(call)}" if call.values else "")
        heading += ", and failed" if call.failed else ""
        waits = [f"  waited {duration(waited):>9} for {await_text(site)}" for site, waited in call.waits]
        if labels in self._numbers:
            return "\n".join([f"{heading} (stack {self._numbers[labels]})", *waits])
        if len(self._numbers) == _MAX_STACKS:
            self._numbers.clear()
        self._numbers[labels] = self._printed = self._printed + 1
        rows = (f"    {row}" for row in stack_rows(labels, readable_stack(call.stack, self._style.plumbing)))
        return "\n".join([f"{heading} (stack {self._printed}):", *waits, *rows, ""])


class CallLines:
    """The text of single calls: one line for each, and a heading before the first."""

    def __init__(self, style: Style) -> None:
        self._style = style
        self._heading = f"{'TIME':<12} {'TID':>7} {'DURATION':>10}  METHOD(VALUES) <- CALLER\n"

    def text(self, call: Call) -> str:
        heading, self._heading = self._heading, ""
        method, caller, *_ = *_labels(call.stack, self._style), "[unknown]"
        took = duration(call.duration_ns) if call.duration_ns else "-"
        called = f"{method}({_values(call)}){' failed' if call.failed else ''}"
        return f"{heading}{time_of_day(call.start_ns)} {call.thread:>7} {took:>10}  {called} <- {caller}"


@functools.lru_cache(_MAX_STACKS)
def _labels(stack: Stack, style: Style) -> tuple[str, ...]:
    (labels,) = shown_stacks(Counter({stack: 1}), style)
    return labels


def _values(call: Call) -> str:
    return ", ".join(f"{printable(name)}={value_text(value)}" for name, value in call.values.items())
