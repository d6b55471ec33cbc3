"""What this kernel can do. Each feature is tried, since distributions backport them and the version tells little."""

from __future__ import annotations

import errno
import functools
import mmap
import os
import resource
from collections.abc import Callable
from contextlib import ExitStack, suppress

from dotnet_bpf.arch import machine
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.compiler import FROM_MAP, LOAD_64_BITS
from dotnet_bpf.kernel.bpf.links import link_raw_tracepoint, link_uprobes
from dotnet_bpf.kernel.bpf.maps import MapFlag, MapSpec, MapType, create_map
from dotnet_bpf.kernel.bpf.syscall import INSTRUCTION, AttachType, ProgramType, buffer, load_code
from dotnet_bpf.process.capabilities import require_tracing

_SMALLEST_MAP = MapSpec(MapType.HASH, 4, 4, 1)
RETURN_ZERO = INSTRUCTION.pack(0xB7, 0, 0, 0) + INSTRUCTION.pack(0x95, 0, 0, 0)
# r1 = 0; *(r10 - 8) = r1; r1 = atomic_xchg(r10 - 8, r1)
_EXCHANGE = (
    INSTRUCTION.pack(0xB7, 1, 0, 0) + INSTRUCTION.pack(0x7B, 0x1A, -8, 0) + INSTRUCTION.pack(0xDB, 0x1A, -8, 0xE1)
)
_LOAD_WORD = 0x79
_CALL = 0x85
_LOG_BYTES = 4096
# The newest of those that the programs call. The older ones came with these.
_HELPERS = {"bpf_get_current_task_btf": 158, "bpf_get_attach_cookie": 174, "bpf_task_pt_regs": 175}


def require_bpf() -> None:
    """Raises an Error that names all that this process or this kernel lacks."""
    require_tracing()
    with suppress(ValueError):  # before Linux 5.11 maps count as locked memory, of which perf's rings have taken all
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    try:
        os.close(create_map("check", _SMALLEST_MAP))
    except OSError as error:
        raise Error(
            f"the kernel does not allow BPF here ({error.strerror}). In a container, seccomp or a user namespace "
            "may forbid it, so run this on the host. Otherwise check /sys/kernel/security/lockdown."
        ) from None
    if missing := missing_features():
        raise Error(
            f"this kernel ({os.uname().release}) lacks {', '.join(missing)}. "
            "Linux has had all that is needed since 5.15, and some distributions backport it."
        )


@functools.cache
def missing_features() -> list[str]:
    present = {
        "BPF ring buffers": _works(lambda: create_map("check", MapSpec(MapType.RING_BUFFER, 0, 0, mmap.PAGESIZE))),
        "BPF's atomic exchange": _works(lambda: load_code("check", _EXCHANGE + RETURN_ZERO, ProgramType.KPROBE)),
        "its own BTF (CONFIG_DEBUG_INFO_BTF)": _has_btf(),
        "the state in sched_switch, from 5.18": machine.HAS_FIXED_TASK_STATE or sched_switch_passes_state(),
        **{f"the helper {name}": _has_helper(number) for name, number in _HELPERS.items()},
    }
    return [feature for feature, works in present.items() if not works]


@functools.cache
def allocates_in_tracing() -> bool:
    """Whether a tracing program may use a hash map that is not preallocated, as from Linux 6.1 on.

    Older kernels answer a uprobe's program with a WARN, which can panic the host. A perf event's they just refuse.
    """
    with ExitStack() as opened:
        descriptor = create_map("check", _SMALLEST_MAP._replace(flags=MapFlag.NO_PREALLOC))
        opened.callback(os.close, descriptor)
        use = INSTRUCTION.pack(LOAD_64_BITS, FROM_MAP << 4 | 1, 0, descriptor) + bytes(INSTRUCTION.size)
        return _works(lambda: load_code("check", use + RETURN_ZERO, ProgramType.PERF_EVENT))


@functools.cache
def sched_switch_passes_state() -> bool:
    """Whether the tracepoint has its fourth argument, as from Linux 5.18 on."""
    return _has_argument("sched_switch", 3)


@functools.cache
def exit_tracepoint_has_memory() -> bool:
    """Whether sched_process_exit comes before the memory goes. Linux 6.16 moved it, and gave it a second argument."""
    return _has_argument("sched_process_exit", 1)


def _has_argument(tracepoint: str, index: int) -> bool:
    with ExitStack() as opened:

        def attach() -> int:
            read = INSTRUCTION.pack(_LOAD_WORD, 0x10, 8 * index, 0)
            function = load_code("check", read + RETURN_ZERO, ProgramType.RAW_TRACEPOINT)
            opened.callback(os.close, function)
            return link_raw_tracepoint(function, tracepoint)

        return _works(attach)


@functools.cache
def has_uprobe_batches() -> bool:
    """Whether uprobes can be attached in batches.

    The first kernels with batches probed only one thread for a pid. The fix also made a negative pid invalid.
    """
    try:
        function = load_code("check", RETURN_ZERO, ProgramType.KPROBE, AttachType.UPROBE_BATCH)
    except OSError:
        return False
    try:
        return (_batch_refusal(function, 0), _batch_refusal(function, -1)) == (errno.EBADF, errno.EINVAL)
    finally:
        os.close(function)


def _batch_refusal(function: int, pid: int) -> int | None:
    try:
        os.close(link_uprobes(function, "/", {0: 0}, pid))  # a folder, so nothing is ever probed
    except OSError as error:
        return error.errno
    return None


def _has_helper(number: int) -> bool:
    """Whether the kernel knows a helper. Only the log tells, since a call with no arguments may be refused anyway."""
    log, call = buffer(_LOG_BYTES), INSTRUCTION.pack(_CALL, 0, 0, number)
    _works(lambda: load_code("check", call + RETURN_ZERO, ProgramType.KPROBE, log=log))
    return not any(complaint in log.value for complaint in (b"invalid func", b"unknown func", b"cannot use helper"))


def _has_btf() -> bool:
    """Whether the kernel has its BTF. A container may hide /sys, so this tries a helper that needs it."""
    number = _HELPERS["bpf_get_current_task_btf"]
    call = INSTRUCTION.pack(_CALL, 0, 0, number)
    return _works(lambda: load_code("check", call + RETURN_ZERO, ProgramType.KPROBE)) or not _has_helper(number)


def _works(create: Callable[[], int]) -> bool:
    try:
        os.close(create())
    except OSError:
        return False
    return True
