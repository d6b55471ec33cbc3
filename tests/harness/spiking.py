"""tests/targets/Spiking.cs, and a recorder whose incidents are read as they come."""

import json
import os
import time

from harness import dotnet
from harness.programs import Target, Tool

# By their orders. The last needs --slower-than.
SPIKES = {
    "refresh 400": ("contention", "Spiking.Prices::Refresh"),
    "compact": ("gc", "Spiking.Archive::Compact"),
    "break 500": ("errors", "Spiking.Orders::Place"),
    "export 900": ("slow-route", "Spiking.Orders::ExportAsync"),
}


def told(incident):
    return incident["kind"], incident["method"]


def spiking(version="10.0", *orders, prefix=(), name=None, stderr=None, **variables):
    """With a name of its own, no recorder of another test follows it."""
    command = dotnet.dotnet_command(dotnet.compile_csharp("Spiking.cs", web=True, name=name), version, web=True)
    target = Target([*prefix, *command], dotnet.environment(**variables), stderr=stderr)
    for order in orders:
        target.ask(order)
    return target


class Recorder(Tool):
    def __init__(self, folder, *arguments, **options):
        self.folder, self._read = folder, 0
        super().__init__("dotnet-recorder", "--json", *(["-o", folder] if folder else []), *arguments, **options)

    def incidents(self):
        """All so far."""
        text = os.pread(self._output.fileno(), 1 << 24, 0).decode() if self.result is None else self.result.stdout
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def next_incident(self, seconds=25):
        deadline = time.monotonic() + seconds
        while len(incidents := self.incidents()) <= self._read:
            assert time.monotonic() < deadline and self.popen.poll() is None, (incidents, self.messages)
            time.sleep(0.05)
        self._read += 1
        return incidents[self._read - 1]

    def path(self, incident, suffix):
        return self.folder / next(name for name in incident["files"] if name.endswith(suffix))
