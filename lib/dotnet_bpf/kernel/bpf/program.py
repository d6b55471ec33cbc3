"""A compiled C file in the kernel."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from dotnet_bpf.abi.layout import U32, RecordLayout
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf import features, routines
from dotnet_bpf.kernel.bpf.btf import kernel_function_id
from dotnet_bpf.kernel.bpf.compiler import compile_program
from dotnet_bpf.kernel.bpf.links import link_raw_tracepoint
from dotnet_bpf.kernel.bpf.maps import BpfMap, MapFlag, MapSpec, create_map
from dotnet_bpf.kernel.bpf.ring import Ring
from dotnet_bpf.kernel.bpf.sources import Variant
from dotnet_bpf.kernel.bpf.syscall import AttachType, ProgramType, buffer, load_code
from dotnet_bpf.progress import waiting_for

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

_LOG_BYTES = 1 << 24
_LOG_LINES = 200
_ITERATOR_PREFIX = "bpf_iter__"

_log = logging.getLogger(__name__)


class Size(NamedTuple):
    """What replaces SIZED_AT_LOAD."""

    capacity: int  # in entries, or a ring's bytes
    preallocated: bool = True


class MapSet:
    """Maps by name. They hang on descriptors, which `close` or our death closes."""

    def __init__(self, specs: Mapping[str, MapSpec]) -> None:
        self.specs = dict(specs)
        self.descriptors: dict[str, int] = {}
        with contextlib.ExitStack() as cleanup:
            for name, spec in specs.items():
                try:
                    self.descriptors[name] = create_map(name, spec)
                except OSError as error:
                    raise Error(
                        f"cannot make the BPF map {name} with {spec.capacity:,} entries: {error.strerror}. "
                        "Lower --stack-storage-size."
                    ) from None
                cleanup.callback(os.close, self.descriptors[name])
            self._cleanup = cleanup.pop_all()

    def map(self, name: str, key: RecordLayout[_Key], value: RecordLayout[_Value]) -> BpfMap[_Key, _Value]:
        spec = self.specs[name]
        assert (key.size, value.size) == (spec.key_size, spec.value_size), f"in C, {name} is {spec}"
        return BpfMap(name, self.descriptors[name], key, value)

    def ring(self, name: str) -> Ring:
        ring = Ring(self.descriptors[name], self.specs[name].capacity)
        self._cleanup.callback(ring.close)
        return ring

    def close_with(self, descriptor: int) -> None:
        self._cleanup.callback(os.close, descriptor)

    def close(self) -> None:
        self._cleanup.close()


class Program(MapSet):
    """A program's own maps, and its functions, which are loaded as they are asked for.

    Where it declares a map that `shared` has, it uses that one.
    """

    def __init__(self, variant: Variant, sizes: Mapping[str, Size] = {}, shared: MapSet | None = None) -> None:
        features.require_bpf()  # before bcc prints its own complaints
        self._variant = variant
        self._compiled = compile_program(variant)
        self._loaded: dict[str, int] = {}
        self._shared = shared.descriptors if shared else {}
        own = {}
        for name, spec in self._compiled.maps.items():
            if shared and name in shared.specs:
                assert spec == shared.specs[name]._replace(capacity=spec.capacity), f"in C, {name} is {spec}"
            elif size := sizes.get(name):
                flags = spec.flags if size.preallocated else spec.flags | MapFlag.NO_PREALLOC
                own[name] = spec._replace(capacity=size.capacity, flags=flags)
            else:
                own[name] = spec
        super().__init__(own)

    @property
    def function_names(self) -> list[str]:
        return list(self._compiled.functions)

    def code(self, name: str) -> bytes:
        """A function's instructions, which refer to this program's maps."""
        return self._compiled.functions[name].linked(self.descriptors | self._shared)

    def function(self, name: str) -> int:
        """Loads a function, once, and gives its descriptor."""
        if name not in self._loaded:
            kind = ProgramType(self._compiled.functions[name].kind)
            self._loaded[name] = load_function(name, self.code(name), kind, str(self._variant))
            self._cleanup.callback(os.close, self._loaded[name])
        return self._loaded[name]

    def function_as(self, name: str, kind: ProgramType, maps: Mapping[str, str], fentry: str = "") -> int:
        """Loads a function again, as another type of program, with other maps in place of these."""
        descriptors = self.descriptors | self._shared
        code = self._compiled.functions[name].linked(descriptors | {old: descriptors[new] for old, new in maps.items()})
        function = load_function(name, code, kind, str(self._variant), fentry)
        self._cleanup.callback(os.close, function)
        return function

    def link_tail_call(self, array: str, function: str, index: int = 0) -> None:
        """Makes `function` the one that this program array calls."""
        self.map(array, U32, U32)[index] = self.function(function)

    def link_tail_call_as(self, array: str, function: str, kind: ProgramType, fentry: str = "") -> None:
        """The same for a caller of another type, for which the function is loaded again."""
        self.map(array, U32, U32)[0] = self.function_as(function, kind, {}, fentry)

    def fentry_function(self, name: str, walker: str, kernel_function: str) -> int:
        """Loads a tracepoint's function again for fentry, with `fentry_steps` in place of `steps` for its walker."""
        self.link_tail_call_as("fentry_steps", walker, ProgramType.TRACING, kernel_function)
        return self.function_as(name, ProgramType.TRACING, {"steps": "fentry_steps"}, kernel_function)

    def attach_raw_tracepoint(self, tracepoint: str, function: str) -> int:
        """A descriptor; closing it detaches."""
        try:
            return link_raw_tracepoint(self.function(function), tracepoint)
        except OSError as error:
            raise Error(f"cannot attach to the tracepoint {tracepoint}: {error.strerror}.") from None


def load_function(name: str, code: bytes, kind: ProgramType, origin: str, fentry: str = "") -> int:
    """Loads a function and gives its descriptor. A refusal is one line, and the verifier's log goes to `logging`."""
    attach_type, btf_id = AttachType.DEFAULT, 0
    if kind is ProgramType.KPROBE and features.has_uprobe_batches():
        attach_type = AttachType.UPROBE_BATCH
    elif fentry:
        attach_type, btf_id = AttachType.FENTRY, kernel_function_id(fentry)
    elif kind is ProgramType.TRACING:
        attach_type, btf_id = AttachType.ITERATOR, kernel_function_id(f"bpf_iter_{name.removeprefix(_ITERATOR_PREFIX)}")
    with waiting_for(f"the kernel to verify {name}"), contextlib.ExitStack() as opened:
        types, table = 0, routines.function_table(code)
        if table:
            opened.callback(os.close, types := routines.load_types(name))
        try:
            return load_code(name, code, kind, attach_type, btf_id, None, types, table)
        except OSError as error:
            log = buffer(_LOG_BYTES)
            with contextlib.suppress(OSError):
                os.close(load_code(name, code, kind, attach_type, btf_id, log, types, table))
            lines = log.value.decode(errors="replace").splitlines()
            _log.info("the end of the verifier's log for %s:\n%s", name, "\n".join(lines[-_LOG_LINES:]))
            # A log that fills its buffer lacks its end on older kernels.
            reason = _reason(lines) if len(log.value) < _LOG_BYTES - 1 else None
            raise Error(
                f"Linux {os.uname().release} refused the BPF function {name} of {origin}: "
                f"{(reason or error.strerror or '').rstrip('.')}. -v shows the verifier's log."
            ) from None


def _reason(lines: list[str]) -> str | None:
    """The verifier's last words, before its statistics."""
    return next((line for line in reversed(lines) if line and not line.startswith("processed ")), None)
