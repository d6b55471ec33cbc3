"""The offsets with which the kernel reads a request, and the text of a call. They are the running program's own."""

from __future__ import annotations

from collections.abc import Iterator

from dotnet_bpf.abi.requests import PathId, RecipePart, RequestLayout
from dotnet_bpf.errors import FormatError
from dotnet_bpf.runtime.coreclr.runtime import ClrRuntime
from dotnet_bpf.runtime.coreclr.types import ClrType
from dotnet_bpf.runtime.libraries import activities, kestrel, tasks
from dotnet_bpf.runtime.libraries.drivers import RECIPES, recipe_number
from dotnet_bpf.runtime.libraries.drivers.driver import Driver, Read
from dotnet_bpf.runtime.libraries.fields import field_name, steps_of

Steps = list[tuple[int, int]]

_PATHS = {
    PathId.ITEMS: kestrel.ITEMS,
    PathId.CONTENT_TYPE: kestrel.CONTENT_TYPE,
    PathId.GRPC_TRAILER: kestrel.GRPC_TRAILER,
    PathId.OTHER_HEADERS: kestrel.OTHER_HEADERS,
    PathId.UNSENT_BYTES: kestrel.UNSENT_BYTES,
    PathId.BOX_LOCALS: activities.BOX_LOCALS,
    PathId.TASK_LOCALS: activities.TASK_LOCALS,
}
_OPTIONAL = {PathId.GRPC_TRAILER}, {RecipePart.RESPONSE, RecipePart.DETAIL}  # which some releases lack


def request_layout(clr: ClrRuntime) -> RequestLayout:
    """What belongs to types that are not loaded yet is 0. Raises FormatError."""
    loop, context = kestrel.find_loop(clr), kestrel.STARTED.owner_in(clr)
    if not (loop and context):
        return RequestLayout()
    activity = activities.TRACE_ID.owner_in(clr)
    return RequestLayout(
        context_type=context.method_table,
        activity_type=activity.method_table if activity else 0,
        state_at=loop.offset(tasks.STATE_FIELD),
        context_at=loop.offset(field_name(loop, "context")),
        status_at=kestrel.STATUS.offset_in(clr),
        path_at=kestrel.PATH.offset_in(clr),
        own_port_at=kestrel.OWN_PORT.offset_in(clr),
        peer_port_at=kestrel.PEER_PORT.offset_in(clr),
        upgraded_at=kestrel.IS_UPGRADED.offset_in(clr),
        aborted_at=kestrel.IS_ABORTED.offset_in(clr),
        started_at=kestrel.STARTED.offset_in(clr),
        activity_feature_at=kestrel.ACTIVITY_FEATURE.offset_in(clr),
        trace_id_at=activities.TRACE_ID.offset_in(clr),
        span_id_at=activities.SPAN_ID.offset_in(clr),
        parent_at=activities.PARENT.offset_in(clr),
        operation_at=activities.OPERATION.offset_in(clr),
        duration_at=activities.DURATION.offset_in(clr),
    )


class PathFinder:
    """Finds each path of fields once, as soon as the types on it are loaded."""

    def __init__(self, clr: ClrRuntime, *, with_recipes: bool) -> None:
        self.machines: dict[int, int] = {}  # the recipe of each MethodTable
        self.faults: dict[str, str] = {}  # by library, what this release of it lacks
        self._clr = clr
        self._paths = dict(_PATHS)
        self._unlisted = {driver.assembly for driver, _ in RECIPES.values()} if with_recipes else set()
        self._unloaded: dict[int, str] = {}  # the name of each recipe's state machine
        self._reads: dict[tuple[int, RecipePart], ClrType] = {}

    def new_paths(self) -> Iterator[tuple[int, Steps]]:
        """Each with its id."""
        for path_id, path in list(self._paths.items()):
            try:
                if steps := steps_of(self._clr, path):
                    del self._paths[path_id]
                    yield path_id, steps
            except FormatError as error:
                del self._paths[path_id]
                if path_id not in _OPTIONAL[0]:
                    self.faults["ASP.NET Core"] = str(error)
        self._find_machines()
        for (number, part), machine in list(self._reads.items()):
            driver, recipe = RECIPES[number]
            try:
                if steps := self._steps(machine, recipe.parts[part]):
                    del self._reads[number, part]
                    yield PathId.OF_RECIPES + number * RecipePart.COUNT + part, steps
            except FormatError as error:
                del self._reads[number, part]
                if part not in _OPTIONAL[1]:
                    self._note(driver, error)

    def _find_machines(self) -> None:
        for assembly in list(self._unlisted):
            if definitions := self._clr.definitions(assembly):
                self._unlisted.remove(assembly)
                names = map(definitions.type_name, definitions.made_up_types())
                self._unloaded |= {number: name for name in names if (number := recipe_number(name))}
        for number, name in list(self._unloaded.items()):
            driver, recipe = RECIPES[number]
            if machine := self._clr.find_type(driver.assembly, name):
                del self._unloaded[number]
                self.machines[machine.method_table] = number
                self._reads |= {(number, part): machine for part in recipe.parts}

    def _steps(self, machine: ClrType, read: Read) -> Steps | None:
        first = [(0, machine.offset(field_name(machine, read.variable)))] if read.variable else []
        rest = steps_of(self._clr, read.path)
        return None if rest is None else first + rest

    def _note(self, driver: Driver, error: FormatError) -> None:
        self.faults.setdefault(driver.library, str(error))
