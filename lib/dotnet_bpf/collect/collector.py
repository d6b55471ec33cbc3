"""The interface of a collector, and what the collectors of a run share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import NamedTuple, Protocol

from dotnet_bpf.kernel.symbols import KernelSymbols
from dotnet_bpf.model import Recording, Sample, Unit
from dotnet_bpf.model.sync import Sync
from dotnet_bpf.model.throttling import Throttleable
from dotnet_bpf.targets.target import Target
from dotnet_bpf.targets.tracker import Tracker
from dotnet_bpf.unwind.unwinder import StackOptions, Unwinder


class Context(Protocol):
    """What the collectors of one run share. run/session.py provides it."""

    tracker: Tracker
    options: StackOptions
    kernel_symbols: KernelSymbols
    origin_ns: int  # when the timeline begins

    def need_unwinder(self) -> Unwinder:
        """The run's one unwinder. A run of the runtime's events alone has none."""

    def poll(self) -> None:
        """Follows the targets, and takes in new stacks."""

    def end_epoch(self) -> None:
        """Afterwards, all that was counted before has its stack in the store, and grows no more."""


class Flush(NamedTuple):
    """The moment up to which samples are taken."""

    sync: Sync
    ended: Collection[Target]  # they are freed once these samples have been symbolized
    for_report: bool  # or else only so that they can be freed


class Collector(ABC):
    """The counter of one event. Its targets may come, go and gain a runtime while it runs.

    Its constructor does all that is slow. The run loop calls `poll`, and meanwhile another thread may call `flush`,
    `take_samples` and `take_recording`, in that order.
    """

    unit: Unit  # of its samples' weights
    throttled: tuple[Throttleable, int] | None = None  # what the throttle works on, and the highest rate

    def prepare(self) -> None:  # noqa: B027
        """Attaches it, without counting yet. All of a run's collectors do this before any starts."""

    @abstractmethod
    def start(self, time_ns: int) -> None:
        """Counts from this moment, which all collectors share. It must be quick."""

    @abstractmethod
    def stop(self, time_ns: int) -> None:
        """Counts up to this moment, which all collectors share. It must be quick, and may come without a start."""

    def poll(self) -> None:  # noqa: B027
        """Follows the targets. It must not wait."""

    def detach(self) -> None:  # noqa: B027
        """Leaves nothing attached. It follows `stop`."""

    def flush(self) -> Iterable[int]:
        """Counts what is still under way, and gives the ids of the stacks that it will need again."""
        return ()

    @abstractmethod
    def take_samples(self, flush: Flush) -> list[Sample]:
        """The samples since the last call. The targets' symbols are in step with the flush."""

    @abstractmethod
    def take_recording(self) -> Recording:
        """What only it knows of the samples since the last call. The process and the times are added later."""
