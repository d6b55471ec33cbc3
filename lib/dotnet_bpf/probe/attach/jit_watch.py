"""Hearing of a method's new code before it first runs. bpf/programs/probe/jit.h is the other half."""

from __future__ import annotations

import contextlib
import os
import select
import struct
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from dotnet_bpf.abi.layout import U8, U32, U64
from dotnet_bpf.abi.probe import AT_FIRST_INSTRUCTION, NEW_CODE, ROW_BITS, WANTED_KEY, JitWord, NewCode, WantedKey
from dotnet_bpf.arch import instructions, machine
from dotnet_bpf.background import Worker, quick_thread_switches, set_urgent
from dotnet_bpf.errors import FormatError
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.formats.ecma335.metadata import ROW_MASK, Table
from dotnet_bpf.formats.elf.file import Elf
from dotnet_bpf.formats.source import FileSource
from dotnet_bpf.kernel.bpf.maps import MapFull
from dotnet_bpf.kernel.bpf.program import Program
from dotnet_bpf.kernel.uprobes import Uprobes
from dotnet_bpf.model import Mapping
from dotnet_bpf.probe.selection.methods import ProbedMethod
from dotnet_bpf.runtime.coreclr.loading.loader import LoadedModule
from dotnet_bpf.symbols.managed.assemblies import Assembly
from dotnet_bpf.targets.target import Target

_MAX_FUNCTION_BYTES = 2048
_GET_JIT_BYTES = 128
_COMPILER_WORDS = 96


class CompileMethod(NamedTuple):
    """The uprobes that the JIT's entry point needs."""

    address: int
    descriptor: int
    cookies: dict[int, int]


class JitWatch:
    """Uprobes on the JIT. `on_code` runs on a thread of ours, while the thread that compiled the code waits."""

    def __init__(self, program: Program, target: Target, on_code: Callable[[NewCode], None]) -> None:
        self._program = program
        self._target = target
        self._on_code = on_code
        self._held = program.map("held_code", U64, U8)
        self._wanted = program.map("wanted_methods", WANTED_KEY, U64)
        self._searched = program.map("searched_modules", U64, U8)
        self._words = program.map("jit_words", U32, U64)
        self._keys: dict[WantedKey, int] = {}
        self._modules: set[LoadedModule] = set()
        self._ring = program.ring("new_code_ring")
        self._cleanup = contextlib.ExitStack()
        self._worker: Worker | None = None
        self.uprobes: list[Uprobes] = []  # the caller detaches them
        self.overflowed = False  # there was no room for all that it was to watch for

    def watch_for(self, methods: Iterable[ProbedMethod], modules: Collection[LoadedModule]) -> None:
        """Watches for these methods, and for all code of any module that is not among the searched `modules`."""
        places = _Places(self._target)
        keys = {
            WantedKey(address, method.code.token & ROW_BITS): method.number
            for method in methods
            for address in places.of_il(method)
        }
        try:
            self._searched.delete_all(module.address for module in self._modules.difference(modules))
            self._wanted.delete_all(self._keys.keys() - keys.keys())
            for key, number in keys.items() - self._keys.items():
                self._wanted[key] = number
            for module in set(modules) - self._modules:
                self._searched[module.address] = 1
            self._keys, self._modules = keys, set(modules)
        except MapFull:
            self.overflowed = True
        self._words[JitWord.TELLS_OF_MODULES] = bool(modules) and not self.overflowed

    def compilations(self) -> int | None:
        """A number that rises whenever the JIT has compiled anything. None if it is not watched."""
        return self._words[JitWord.COMPILATIONS] if self.uprobes else None

    def start(self) -> None:
        """Does nothing if this runtime's JIT cannot be watched."""
        found = find_compile_method(self._target)
        if found is None:
            return
        self._program.link_tail_call("wait_steps", "wait_for_arming")
        function = self._program.function("on_compile")
        self._start_thread()
        uprobes = Uprobes(function, self._target.pid, found.descriptor, found.cookies)
        with contextlib.suppress(OSError):
            uprobes.attach()
            self.uprobes.append(uprobes)
            # On overlayfs, the path may lead to a copy of the library that the process has not mapped.
            if self._target.process.read(found.address, len(instructions.BREAKPOINT)) != instructions.BREAKPOINT:
                self.uprobes.pop().detach()

    def is_held(self, code: NewCode) -> bool:
        """Whether the code is still unpublished, so that nothing can have called it."""
        return self._held.get(code.address) is not None

    def read(self, code: NewCode) -> bytes | None:
        """The bytes of held code. With W^X they are still in a buffer, whose address follows the header's."""
        process, word = self._target.process, machine.WORD
        words = struct.unpack(
            f"<{_COMPILER_WORDS}Q", process.read(code.compiler, word * _COMPILER_WORDS).ljust(word * _COMPILER_WORDS)
        )
        header = code.address - word
        buffer = words[words.index(header) + 1] if header in words[:-1] else 0
        for source in (code.address, buffer + word):
            data = process.read(source, min(code.size, instructions.MAX_CODE_BYTES))
            if len(data) == code.size and data[0]:
                return data if self.is_held(code) else None
        return None

    def check(self) -> None:
        if self._worker:
            self._worker.check()

    def stop(self) -> None:
        """The target's threads wait no more after this."""
        self._words[JitWord.TELLS_OF_MODULES] = 0
        self._wanted.delete_all(key for key, _ in self._wanted.items())
        self._cleanup.close()

    def _start_thread(self) -> None:
        stop = os.eventfd(0, os.EFD_CLOEXEC)
        thread = self._worker = Worker("jit-watch", partial(self._listen, stop))
        self._cleanup.enter_context(quick_thread_switches())
        self._cleanup.callback(os.close, stop)
        thread.start()
        self._cleanup.callback(thread.join)
        self._cleanup.callback(os.eventfd_write, stop, 1)

    def _listen(self, stop: int) -> None:
        set_urgent(True)
        waiter = select.poll()
        for descriptor in (stop, self._ring.fileno()):
            waiter.register(descriptor, select.POLLIN)
        stopping = False
        while not stopping:
            stopping = stop in dict(waiter.poll())
            for record in self._ring.read():
                code = NEW_CODE.unpack(record)
                self._on_code(code)
                self._held.delete(code.address)


def find_compile_method(target: Target) -> CompileMethod | None:
    """The JIT's entry point: the first virtual method of what `getJit` returns. A single-file host exports none."""
    library = next((row for row in target.space.mappings() if row.executable and _is_jit(row)), None)
    descriptor = target.space.open(library) if library else None
    if library is None or descriptor is None:
        return None
    try:
        elf = Elf(FileSource(descriptor))
        get_jit = elf.offset_of(elf.symbol("getJit") or 0) or 0
        bias = library.start - library.offset
        address = instructions.first_loaded_address(elf.source[get_jit : get_jit + _GET_JIT_BYTES], bias + get_jit) or 0
        for _object_then_table in range(2):
            address = target.process.memory.pointer(address)
            if library.start <= address < library.end:
                offset = address - bias
                epilog = instructions.native_epilog(elf.source[offset : offset + _MAX_FUNCTION_BYTES], offset)
                return CompileMethod(address, descriptor, {**epilog, offset: AT_FIRST_INSTRUCTION}) if epilog else None
    except FormatError:
        pass
    return None


def _is_jit(row: Mapping) -> bool:
    return os.path.basename(row.path) == "libclrjit.so"


class _Places:
    """Where the process has the bytes of its assemblies, at one moment."""

    def __init__(self, target: Target) -> None:
        self._rows: dict[str, list[Mapping]] = defaultdict(list)
        for row in target.space.mappings():
            self._rows[row.path].append(row)
        self._program = target.process.executable()
        self._in_memory = {image.assembly: image.address for image in target.assemblies.memory_images().values()}

    def of_il(self, method: ProbedMethod) -> Iterator[int]:
        """The addresses of the method's IL. A file may be mapped twice, and the JIT may be given either mapping."""
        for assembly in method.copies:
            if (offset := _il_offset(assembly, method.code.token)) is None:
                continue
            if assembly in self._in_memory:
                yield self._in_memory[assembly] + offset
            for row in self._rows[assembly.path] or self._rows[self._program]:
                if row.offset <= offset < row.file_offset(row.end):
                    yield row.start + offset - row.offset


def _il_offset(assembly: Assembly, token: int) -> int | None:
    try:
        rva = assembly.metadata.row(Table.METHOD_DEF, token & ROW_MASK)[0]
        return assembly.file_offset(il.read_header(assembly.pe, rva).code_rva)
    except FormatError:
        return None
