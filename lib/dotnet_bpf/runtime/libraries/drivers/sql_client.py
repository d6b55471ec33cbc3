"""Microsoft.Data.SqlClient, the driver of SQL Server. Releases 5 to 7 were read. Its events give the text."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.formats.masking import SQL_SERVER
from dotnet_bpf.runtime.coreclr.objects import ClrHeap
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.collections import concurrent_values, dictionary_contents, queue_length, stack_length
from dotnet_bpf.runtime.libraries.drivers.driver import CANCEL, CONNECT, Driver, PoolState, static_of

_SQL_CLIENT = "Microsoft.Data.SqlClient"
EVENT_SOURCE, EXECUTION_KEYWORD, BEGIN_EXECUTE = f"{_SQL_CLIENT}.EventSource", 1, 1
_MAX_HOST = 256


def _pools(clr: ClrRuntime, heap: ClrHeap) -> Iterator[PoolState]:
    factory = static_of(clr, heap, _SQL_CLIENT, f"{_SQL_CLIENT}.SqlConnectionFactory", "Instance", "SingletonInstance")
    for group in dictionary_contents(factory.field("_connectionPoolGroups")) if factory else ():
        for pool in (
            concurrent_values(group.field("_poolCollection")) if group.type.has_field("_poolCollection") else ()
        ):
            idle = sum(stack_length(pool.field(name)) for name in ("_stackNew", "_stackOld"))
            # One thread takes the opens that are pending from their queue, and waits for each in turn.
            yield PoolState(
                group.field("_connectionOptions")
                .field("_dataSource")
                .string(_MAX_HOST)
                .removeprefix("tcp:")
                .replace(",", ":"),
                max(0, pool.number("_totalObjects") - idle),
                idle,
                group.field("_poolGroupOptions").number("_maxPoolSize"),
                pool.number("_waitCount") + queue_length(pool.field("_pendingOpens")),
            )


SQL_CLIENT = Driver(
    "SqlClient",
    _SQL_CLIENT,
    SQL_SERVER,
    (),
    {
        r"::(SendAttention|Cancel)$": CANCEL,
        r"::(OpenLoginEnlist|AttemptOneLogin|LoginNoFailover|Connect)$": CONNECT,
        r"Transaction::Commit$": "COMMIT",
        r"Transaction::(Rollback|Dispose)$": "ROLLBACK",
        r"::BeginSqlTransaction$": "BEGIN",
    },
    _pools,
    r"DbConnectionPool::TryGetConnection",
)
