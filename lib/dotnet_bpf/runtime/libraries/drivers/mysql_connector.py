"""MySqlConnector, the driver of MySQL and MariaDB. Releases 2.4 and 2.6 were read."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.abi.requests import RecipePart
from dotnet_bpf.formats.masking import MYSQL
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.collections import dictionary_contents, linked, list_items, weak_targets
from dotnet_bpf.runtime.libraries.drivers.driver import (
    CONNECT,
    GOODBYE,
    RESET,
    Driver,
    HeldConnection,
    PoolState,
    Read,
    Recipe,
    held_connection,
    static_of,
    texts_of,
)
from dotnet_bpf.runtime.libraries.fields import LibraryField

_MYSQL = "MySqlConnector"
_MAX_HOST = 256


def _field(owner: str, name: str) -> LibraryField:
    return LibraryField(_MYSQL, f"{_MYSQL}.MySql{owner}", name)


_BATCH = (
    _field("BatchCommand", "Batch"),
    _field("Batch", "BatchCommands"),
    _field("BatchCommandCollection", "m_commands"),
)
_COMMAND = Recipe(
    r"CommandExecutor\+<ExecuteReaderAsync>d",
    {
        RecipePart.TEXT: Read("command", (_field("Command", "CommandText|m_commandText"),)),
        RecipePart.BATCH: Read("command", _BATCH),
        RecipePart.BATCH_TEXT: Read("", (_field("BatchCommand", "CommandText"),)),
        RecipePart.SUBJECT: Read("command"),
    },
)
_WAIT = Recipe(r"ConnectionPool\+<GetSessionAsync>d", {RecipePart.WAIT: Read("startingTimestamp")})


def _pools(clr: ClrRuntime, heap: ClrHeap) -> Iterator[PoolState]:
    for pool in list_items(static_of(clr, heap, _MYSQL, f"{_MYSQL}.Core.ConnectionPool", "s_allPools")):
        settings, gate = pool.field("ConnectionSettings"), pool.field("m_sessionSemaphore")
        hosts = settings.field("HostNames")
        names = ",".join(each.string(_MAX_HOST) for each in hosts.held()) if hosts else "[local socket]"
        leased = [
            each for each in dictionary_contents(pool.field("m_leasedSessions")) if each.type.has_field("m_socket")
        ]
        yield PoolState(
            f"{names}:{settings.number('Port')}" if hosts else names,
            len(leased),
            pool.field("m_sessions").number("count"),
            settings.number("MaximumPoolSize"),
            gate.number("m_waitCount") + sum(1 for _ in linked(gate.field("m_asyncHead"), "Next")),
            list(map(_held, leased)),
        )


def _held(session: ClrObject) -> HeldConnection:
    owners = weak_targets(list(filter(None, [session.field("OwningConnection")])))
    in_transaction = any(each.field("CurrentTransaction") for each in owners if each)
    texts = texts_of(session.field("DataReader").field("Command"), _COMMAND)
    return held_connection(session.field("m_socket"), texts, in_transaction=in_transaction)


MYSQL_CONNECTOR = Driver(
    _MYSQL,
    _MYSQL,
    MYSQL,
    (_COMMAND, _WAIT),
    {
        r"ServerSession\+<DisposeAsync>": GOODBYE,
        r"ServerSession\+<(Connect|OpenTcpSocket|InitSsl)": CONNECT,
        r"ServerSession\+<TryResetConnectionAsync>": RESET,
        r"ServerSession\+<TryPingAsync>": "[ping]",
        r"ServerSession\+<PrepareAsync>": "[prepare]",
        r"MySqlConnection\+<BeginTransactionAsync>": "BEGIN",
    },
    _pools,
    _WAIT.machine,
    connection_type="MySqlConnection",
)
