"""Real programs under load."""

import struct

from harness import dotnet
from harness.programs import Target

BUSY_LOOP = "'ready'; while ($true) { 1..200 | ForEach-Object { \"$_\" -replace '1', '2' } | Sort-Object | Out-Null }"


def powershell(**variables):
    return Target(dotnet.powershell_command(BUSY_LOOP), dotnet.environment(**variables))


def web_service(version="10.0"):
    """The demo's shop, which sends itself requests."""
    dll = dotnet.compile_csharp(dotnet.ROOT / "demo" / "Shop.cs", web=True)
    return Target(dotnet.dotnet_command(dll, version, web=True))


def read_jitdump(path):
    """The address, size and name of each body in a runtime's jitdump."""
    data, at = path.read_bytes(), 40
    while at + 56 < len(data):
        length, address, size = struct.unpack_from("<4xI24xQQ", data, at)
        yield address, size, data[at + 56 : data.index(b"\0", at + 56)].decode(errors="replace")
        at += length
