"""A view that stays current on a terminal while a run goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dotnet_bpf.analysis.hot_spots import HotSpots
from dotnet_bpf.model import Profile
from dotnet_bpf.model.units import quantity
from dotnet_bpf.report.style import Style
from dotnet_bpf.report.terminal.layout import fit, fixed
from dotnet_bpf.report.terminal.table import method_sections

if TYPE_CHECKING:
    from rich.live import Live


class Screen:
    """It leaves no trace. Close it before printing anything else; the next `show` opens it again."""

    def __init__(self) -> None:
        self._live: Live | None = None

    def show(self, lines: Callable[[int, int], Sequence[str]]) -> None:
        """`lines` is given the width and the height that they may take."""
        from rich.live import Live
        from rich.text import Text

        if self._live is None:
            self._live = Live(auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False)
            self._live.start()
        width, height = self._live.console.size
        self._live.update(Text("\n".join(lines(width, height - 2)), no_wrap=True, overflow="crop"), refresh=True)

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None


def profile_lines(profiles: Sequence[Profile], style: Style, width: int, height: int) -> list[str]:
    """The hottest methods of each event since the run began."""
    sections = []
    for profile in profiles:
        sections.append(fixed(f"{profile.recording.event} so far: {quantity(profile.total, profile.recording.unit)}"))
        sections += (
            method_sections(HotSpots(profile, style.plumbing), style._replace(width=width)) if profile.total else ()
        )
    room = max(1, height - 1)
    lines = fit(sections, style._replace(width=None, height=room)).split("\n")[:room]
    seconds = profiles[0].recording.duration_ns / 1e9
    return [*lines, f"{seconds:,.0f} s. Ctrl-C gives the full report, and how far it can be trusted."]
