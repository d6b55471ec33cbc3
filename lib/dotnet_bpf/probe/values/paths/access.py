"""The steps from a register or the stack to a value."""

from __future__ import annotations

from dotnet_bpf.abi.probe import MAX_STEPS, STEP, Action, CountPlace, Moment, Operand, Reading, Step
from dotnet_bpf.probe.values.paths.convention import Place
from dotnet_bpf.probe.values.shapes import WORD, Unreadable

Part = tuple[int, int]  # an offset from where the access has come to, and a size


class Access:
    """The reads that lead to a value, which grow as its path is followed. Its methods raise Unreadable."""

    def __init__(self, subject: str, place: Place, moment: Moment = Moment.ENTRY) -> None:
        self.subject = subject  # for messages
        self.may_be_null = False
        self.blocked = ""  # why the rest of the way is not known yet
        self.caveats: list[str] = []
        self.counted_types: dict[int, CountPlace] = {}  # by MethodTable, if it ends at the count of an interface
        self._place = place
        self._moment = moment
        self._steps: list[Step] = []
        self._offset = 0
        self._has_left_place = False
        if place.by_pointer:
            self.follow()

    def follow(self) -> None:
        """Goes to where the pointer here leads."""
        self._add(Action.FOLLOW, WORD, 0)
        self._offset, self._has_left_place = 0, True

    def enter_object(self) -> None:
        """Goes to the object that is referred to here."""
        self.follow()
        self.may_be_null = True

    def require_flag(self, offset: int) -> None:
        self._add(Action.TEST, 1, offset)
        self.may_be_null = True

    def advance(self, offset: int) -> None:
        self._offset += offset

    def block(self, reason: str) -> None:
        """A type that is not loaded has no objects, so a null before it is all that there is to read for now."""
        self.blocked = self.blocked or reason

    def operand(self, read: Reading, first: Part, second: Part | None = None) -> Operand:
        steps = b"".join(map(STEP.pack, self._steps))
        if self.blocked:
            return Operand(self._moment, self._place.storage, Reading.UNKNOWN, first[1], steps=steps)
        second_offset, second_size = (self._locate(*second), second[1]) if second else (0, 0)
        storage = self._place.storage
        return Operand(self._moment, storage, read, first[1], second_size, self._locate(*first), second_offset, steps)

    def _add(self, action: Action, size: int, offset: int) -> None:
        if len(self._steps) == MAX_STEPS:
            raise Unreadable(f"{self.subject} leads through more than {MAX_STEPS} references")
        if not self.blocked:
            self._steps.append(Step(action, self._locate(offset, size)))

    def _locate(self, offset: int, size: int) -> int:
        found = self._offset + offset if self._has_left_place else self._place.locate(self._offset + offset, size)
        if found is None:
            raise Unreadable(
                f"{self.subject} is a floating-point number in a register of its own kind, which BPF cannot read. "
                "One in a field of an object can be read"
            )
        return found
