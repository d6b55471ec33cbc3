"""Native allocations, summed in the kernel by stack: all of them, or those that have not been freed."""

from __future__ import annotations

import contextlib
from collections import Counter

from dotnet_bpf.collect.base import Request
from dotnet_bpf.collect.malloc.probes import AllocatorProbes
from dotnet_bpf.errors import Error
from dotnet_bpf.kernel.bpf.maps import Table
from dotnet_bpf.kernel.bpf.program import ProgramType
from dotnet_bpf.kernel.uprobes import best_attach_type
from dotnet_bpf.model import RawProfile, RawStack, Recording, Unit
from dotnet_bpf.run.throttle import Brake
from dotnet_bpf.targets.tracker import Follow, Targets
from dotnet_bpf.unwind.counts import StackCounts, full_table_warnings
from dotnet_bpf.unwind.unwinder import Walker, walker_text

MAX_BLOCKS = 1 << 21  # each takes kernel memory only while it is listed

_WEIGHT, _ATTACHMENT, _TAG = (0,), (1,), (2,)  # the settings of bpf/programs/malloc.c
_HITS, _DROPPED = 0, 1  # its tallies
_UNSURE_LEAF = "[may have been freed]"


def create(request: Request, targets: Targets) -> Malloc:
    return Malloc(request, targets)


def source_text(request: Request) -> str:
    return walker_text("programs/malloc.c", request.storage_size, _defines(request))


def _defines(request: Request) -> dict[str, int]:
    return {"BY_THREAD": request.threads, "UNFREED": request.unfreed, "MAX_BLOCKS": MAX_BLOCKS}


class _Switch:
    """What the brake works. Allocations are tagged, so that those that lived through a pause can be told."""

    def __init__(self, probes: AllocatorProbes, settings: Table, tallies: Table) -> None:
        self._probes = probes
        self._settings = settings
        self._tallies = tallies
        self._attachment = 0
        self._tag = 0
        self.watched_tag: int | None = None  # of the blocks whose free would certainly have been seen

    def hits(self) -> int:
        return self._tallies.counter(_HITS)

    def set_weight(self, weight: int) -> None:
        self._settings.set(_WEIGHT, (weight,))
        if weight == 1:  # the brake is off
            self._tag += 1
            self._settings.set(_TAG, (self._tag,))
            self.watched_tag = self._tag
        elif weight:
            self.watched_tag = None

    def pause(self) -> None:
        self._probes.pause()

    def resume(self) -> None:
        self._probes.resume()
        self._attachment += 1
        self._settings.set(_ATTACHMENT, (self._attachment,))


class Malloc:
    def __init__(self, request: Request, targets: Targets) -> None:
        self._request = request
        self._targets = targets
        with contextlib.ExitStack() as undo:
            self._walker = Walker(targets, "programs/malloc.c", request.storage_size, _defines(request))
            undo.callback(self._walker.close)
            program, attach_type = self._walker.program, best_attach_type()
            self._walker.link("steps", "walk_allocation", ProgramType.KPROBE, attach_type)
            on_site = program.function("on_site", ProgramType.KPROBE, attach_type)
            undo.pop_all()
        self._counts = StackCounts(self._walker)
        self._tallies = program.table("tallies")
        self._probes = AllocatorProbes(targets, on_site, attach_type, frees=request.unfreed)
        self._switch = _Switch(self._probes, program.table("settings"), self._tallies)
        self._brake = Brake(self._switch, request.max_rate)
        self._dropped_before = 0
        self._running = False

    def arm(self) -> None:
        self._walker.wait_ready()
        self._probes.follow_targets()
        if not self._probes and self._targets.follow is Follow.NONE:
            reason = next((f" ({text})" for text in self._targets.warnings if "allocations" in text), "")
            raise Error(
                f"no malloc can be probed in this process{reason}. It must load its C library as a shared file."
            )
        self._switch.set_weight(1)
        self._brake.start()
        self._running = True

    def descriptors(self) -> list[int]:
        return self._walker.descriptors()

    def poll(self) -> None:
        self._walker.poll()
        self._probes.follow_targets()

    def disarm(self) -> None:
        self._brake.stop()
        self._switch.set_weight(0)
        self._probes.close()
        self._running = False

    def drain(self) -> RawProfile:
        stacks = self._unfreed() if self._request.unfreed else self._allocated()
        warnings = full_table_warnings(stacks, self._request.storage_size)
        estimates = [warning] if (warning := self._brake.take_warning()) else []
        if any(stack.leaf for stack in stacks):
            estimates.append(
                f"frees are not seen while the brake is on, so the blocks under {_UNSURE_LEAF} may be no leak. "
                "--max-rate 0 sees every free, and slows the target"
            )
        if dropped := self._take_dropped():
            room = f", or {MAX_BLOCKS:,} blocks were unfreed already" if self._request.unfreed else ""
            warnings.append(f"{dropped:,} allocations are left out: their return was not seen{room}")
        recording = Recording(
            "malloc", Unit.BYTES, estimated=bool(estimates), lost_events=dropped, warnings=estimates + warnings
        )
        return RawProfile(recording, dict(stacks))

    def close(self) -> None:
        self._walker.close()

    def _allocated(self) -> Counter[RawStack]:
        stacks: Counter[RawStack] = Counter()
        for (_, stack), size in self._counts.drain(running=self._running).items():
            stacks[stack] += size
        return stacks

    def _unfreed(self) -> Counter[RawStack]:
        """Each report has all that was allocated since the start of the run, and is not freed now."""
        sizes = self._counts.peek()
        watched_tag = self._switch.watched_tag  # read last, since the brake may have come on meanwhile
        stacks: Counter[RawStack] = Counter()
        for (tag, stack), size in sizes.items():
            if self._targets.at(stack.pid, stack.time_ns):  # or else the process ended two reports ago
                stacks[stack if tag == watched_tag else stack._replace(leaf=_UNSURE_LEAF)] += size
        return stacks

    def _take_dropped(self) -> int:
        dropped = self._tallies.counter(_DROPPED) - self._dropped_before
        if not self._request.unfreed:
            self._dropped_before += dropped
        return dropped
