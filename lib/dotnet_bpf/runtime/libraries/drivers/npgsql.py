"""Npgsql, the driver of PostgreSQL. Releases 8 to 10 were read."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.abi.requests import RecipePart
from dotnet_bpf.formats.masking import POSTGRESQL
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.activities import epoch_ns
from dotnet_bpf.runtime.libraries.collections import linked, list_items
from dotnet_bpf.runtime.libraries.drivers.driver import (
    CANCEL,
    CONNECT,
    GOODBYE,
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

_NPGSQL = "Npgsql"
_IDLE_TRANSACTION = ord("I")
_MAX_HOST = 256


def _field(owner: str, name: str) -> LibraryField:
    return LibraryField(_NPGSQL, f"Npgsql.Npgsql{owner}", name)


_COMMAND = Recipe(
    r"NpgsqlCommand\+<ExecuteReader>d",
    {
        RecipePart.TEXT: Read("<>4__this", (_field("Command", "_commandText"),)),
        RecipePart.BATCH: Read("<>4__this", (_field("Command", "InternalBatchCommands"),)),
        RecipePart.BATCH_TEXT: Read("", (_field("BatchCommand", "_commandText"),)),
        RecipePart.SUBJECT: Read("<>4__this"),
    },
)
_WAIT = Recipe(
    r"PoolingDataSource\+<<Get>g__RentAsync",
    {
        RecipePart.WAIT: Read("timeout"),
        RecipePart.DETAIL: Read(
            "conn", (_field("Connection", "Settings"), _field("ConnectionStringBuilder", "_timeout"))
        ),
    },
    wait_start=lambda deadline, seconds: epoch_ns(deadline) - seconds % 2**32 * 10**9,
    is_wall_clock=True,
)


def _pools(clr: ClrRuntime, heap: ClrHeap) -> Iterator[PoolState]:
    reporters = list_items(static_of(clr, heap, _NPGSQL, "Npgsql.MetricsReporter", "Reporters"))
    for pool in (each for each in heap.fields(reporters, "_dataSource") if each.type.has_field("Connectors")):
        settings, idle = pool.field("Settings"), pool.number("_idleCount")
        host = settings.field("_host").string(_MAX_HOST)
        channel = pool.field("_idleConnectorReader").field("_parent")
        if channel.type.has_field("_blockedReaders"):  # it keeps those that have given up
            readers = channel.field("_blockedReaders").field("_array").held()
        else:
            readers = list(linked(channel.field("_blockedReadersHead"), "Next"))
        yield PoolState(
            host if ":" in host else f"{host}:{settings.number('_port')}",
            max(0, pool.number("_numConnectors") - idle),
            idle,
            pool.number("MaxConnections"),
            heap.numbers(readers, "_completionReserved", "B").count(0),
            [_held(each) for each in pool.field("Connectors").held() if each.field("Connection")],
        )


def _held(connector: ClrObject) -> HeldConnection:
    reader = connector.field("DataReader")
    command = connector.field("_currentCommand") or (reader and reader.field("Command"))
    in_transaction = connector.number("TransactionStatus") != _IDLE_TRANSACTION
    # The reader keeps the last command of whoever had the connection before.
    is_its_own = bool(command) and command.field("InternalConnection") == connector.field("Connection")
    texts = texts_of(command, _COMMAND) if is_its_own else []
    return held_connection(connector.field("_socket"), texts, in_transaction=in_transaction)._replace(
        is_unused=not is_its_own
    )


NPGSQL = Driver(
    _NPGSQL,
    _NPGSQL,
    POSTGRESQL,
    (_COMMAND, _WAIT),
    {
        r"Connector(::Close$|::WriteTerminate)": GOODBYE,
        r"Connector::(DoCancelRequest|PerformPostgresCancellation)": CANCEL,
        r"Connector\+<+(Open|RawOpen|Connect|Authenticate)": CONNECT,
        r"Transaction\+<Commit>": "COMMIT",
        r"Transaction\+<+(Rollback|DisposeAsync)|Connector::Rollback": "ROLLBACK",
        r"Command\+<+(Prepare|Unprepare)": "[prepare]",
        r"Npgsql(Binary|RawCopy|CopyText)": "[copy]",
        r"Connector(::PerformKeepAlive|\+<Wait>)": "[ping]",
    },
    _pools,
    _WAIT.machine,
    "MultiplexingWriteLoop",
    "NpgsqlConnection",
)
