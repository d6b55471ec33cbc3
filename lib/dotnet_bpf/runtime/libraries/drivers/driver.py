"""What is known of one client library."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from dotnet_bpf.abi.requests import MAX_BATCH_TEXTS, MAX_TEXT_LENGTH, RecipePart
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.masking import SqlDialect
from dotnet_bpf.runtime.coreclr.objects import ClrHeap, ClrObject
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.libraries.collections import list_items
from dotnet_bpf.runtime.libraries.fields import FieldPath, follow

CONNECT = "[connect]"  # the label of all that it takes to open a connection
RESET = "[reset]"  # that of what a driver sends when a connection leaves its pool
CANCEL = "[cancel]"  # it gets no answer
GOODBYE = "[goodbye]"  # that of a message that is no call


class Read(NamedTuple):
    """The way from a state machine to a value."""

    variable: str  # empty if it begins at another object
    path: FieldPath = ()


class Recipe(NamedTuple):
    """What the kernel reads of an async method that is at work when a call is sent."""

    machine: str  # a pattern for its state machine's type
    parts: Mapping[RecipePart, Read]
    # For a wait for a pool: from its two values to its start, and whether that is on the wall clock.
    wait_start: Callable[[int, int], int] = lambda timestamp, _: timestamp
    is_wall_clock: bool = False
    reads_body: Callable[[int], bool] = lambda _: True  # by the detail: whether the method waits for a whole response

    @property
    def has_text(self) -> bool:
        return RecipePart.TEXT in self.parts


class HeldConnection(NamedTuple):
    """A connection that is out of its pool."""

    descriptor: int
    texts: Sequence[str]  # of its last statement or batch, if the driver still has them
    is_reading: bool  # it certainly waits for the server
    in_transaction: bool
    is_unused: bool = False  # whoever has it has certainly run no statement on it


class PoolState(NamedTuple):
    peer: str
    busy: int
    idle: int
    limit: int | None
    waiting: int
    held: Sequence[HeldConnection] = ()


class Driver(NamedTuple):
    library: str
    assembly: str  # which is its namespace too
    dialect: SqlDialect | None  # None for HTTP
    recipes: Sequence[Recipe]
    labels: Mapping[str, str]  # for calls that have no text, by a pattern for one of their frames. The first counts
    pools: Callable[[ClrRuntime, ClrHeap], Iterable[PoolState]]  # it raises FormatError
    waits_for_pool: str  # a pattern for the frame in which a caller does that
    writer_loop: str = ""  # a pattern for the frames that send for all the calls on a shared connection
    connection_type: str = ""  # what the application holds while it has a connection

    @property
    def kind(self) -> str:
        return "sql" if self.dialect else "http"


def held_connection(socket: ClrObject, texts: Sequence[str], *, in_transaction: bool) -> HeldConnection:
    """Raises FormatError."""
    handle = socket.field("_handle") if socket else None
    if not handle:
        return HeldConnection(-1, texts, False, in_transaction)
    context = handle.field("_asyncContext")
    # The queue is a struct, whose first word is its last operation.
    is_reading = bool(context) and "Operation" in context.field("_receiveQueue").type.name
    return HeldConnection(handle.number("handle"), texts, is_reading, in_transaction)


def texts_of(command: ClrObject, recipe: Recipe) -> list[str]:
    """What the kernel would read of this command, if the recipe's variable held it. Raises FormatError."""
    own, batch, item = (recipe.parts[part].path for part in (RecipePart.TEXT, RecipePart.BATCH, RecipePart.BATCH_TEXT))
    if (text := follow(command, own)) and (whole := text.string(MAX_TEXT_LENGTH)):
        return [whole]
    texts = (follow(each, item) for each in list_items(follow(command, batch))[:MAX_BATCH_TEXTS])
    return [each.string(MAX_TEXT_LENGTH) for each in texts if each]


def static_of(clr: ClrRuntime, heap: ClrHeap, assembly: str, owner: str, *names: str) -> ClrObject:
    """The static field that has one of these names. It is a null until its type is loaded. Raises FormatError."""
    if not (loaded := clr.find_type(assembly, owner)):
        return heap.object(0)
    for name in names[:-1]:
        with contextlib.suppress(FormatError):
            return heap.static(loaded, name)
    return heap.static(loaded, names[-1])
