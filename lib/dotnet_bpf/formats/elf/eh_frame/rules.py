"""Runs call frame instructions, keeping only what finds a caller: the CFA, the frame pointer and the return address.

bpf/abi/unwind.h describes the rules that come out.
"""

from __future__ import annotations

from dotnet_bpf.abi.unwind import RuleKind
from dotnet_bpf.arch import cfi, cfi_rules
from dotnet_bpf.formats.elf.eh_frame.records import Cie
from dotnet_bpf.formats.leb128 import read_signed, read_unsigned

_BP = cfi_rules.FRAME_POINTER
_MAX_SAVED_STATES = 64
_MAX_OFFSET = 0xFFFFFFFF

_NOP, _ADVANCE_1, _ADVANCE_2, _ADVANCE_4, _OFFSET_EXTENDED, _RESTORE_EXTENDED = 0x00, 0x02, 0x03, 0x04, 0x05, 0x06
_SET_UNDEFINED, _SAME_VALUE, _REGISTER, _REMEMBER_STATE, _RESTORE_STATE = 0x07, 0x08, 0x09, 0x0A, 0x0B
_DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION, _EXPRESSION = 0x0C, 0x0D, 0x0E, 0x0F, 0x10
_OFFSET_SIGNED, _DEF_CFA_SIGNED, _DEF_CFA_OFFSET_SIGNED = 0x11, 0x12, 0x13
_VAL_OFFSET, _VAL_OFFSET_SIGNED, _VAL_EXPRESSION, _ARGS_SIZE = 0x14, 0x15, 0x16, 0x2E
_ADVANCE, _OFFSET, _RESTORE = 0x40, 0x80, 0xC0  # these hold an operand in their low six bits
_ADVANCE_WIDTHS = {_ADVANCE: 0, _ADVANCE_1: 1, _ADVANCE_2: 2, _ADVANCE_4: 4}

# The CFA's register and offset, and the places of the frame pointer and the return address.
_State = tuple[int, int, int, int]


class Interpreter:
    """Turns the instructions of one CIE's functions into rules."""

    def __init__(self, cie: Cie) -> None:
        self._cie = cie
        self._saved: list[_State] = []
        self._known_rules: dict[_State, int] = {}
        self._initial = (cfi.BY_OTHER_EXPRESSION, 0, cfi.UNCHANGED, cfi_rules.RETURN_ADDRESS_AT_FIRST)
        self.rows(cie.instructions)
        self._initial = self._state()

    def rows(self, code: bytes) -> list[int]:
        """`offset | rule << 32` at offset 0 and at each change. From a bad instruction on, the rule is UNKNOWN.

        This loop is most of a cold start, so it handles the commonest instructions itself.
        """
        self._cfa_register, self._cfa_offset, self._bp, self._return = self._initial
        self._saved.clear()
        known_rules, factor = self._known_rules, self._cie.code_factor
        wanted_saves = (_OFFSET + _BP, _OFFSET + self._cie.return_register)
        rows: list[int] = []
        at = offset = 0
        last_rule = -1
        end = len(code)
        while offset <= _MAX_OFFSET:
            try:
                while at < end:
                    opcode = code[at]
                    at += 1
                    if _ADVANCE < opcode < _OFFSET:
                        step = opcode - _ADVANCE
                        break
                    if opcode == _DEF_CFA_OFFSET and code[at] < 0x80:
                        self._cfa_offset = code[at]
                        at += 1
                    elif _OFFSET <= opcode < _RESTORE and opcode not in wanted_saves and code[at] < 0x80:
                        at += 1
                    elif opcode in _ADVANCE_WIDTHS:
                        start, at = at, at + _ADVANCE_WIDTHS[opcode]
                        if step := int.from_bytes(code[start:at], "little"):
                            break
                    elif opcode != _NOP and opcode not in cfi_rules.IGNORED_OPCODES:
                        at = self._execute(opcode, code, at)
                else:
                    step = _MAX_OFFSET + 1
            except IndexError:
                self._return, self._cfa_register, step = cfi.ELSEWHERE, cfi.BY_OTHER_EXPRESSION, _MAX_OFFSET + 1
            state = self._cfa_register, self._cfa_offset, self._bp, self._return
            rule = known_rules.get(state)
            if rule is None:
                rule = known_rules[state] = self._rule() << 32
            if rule != last_rule:
                rows.append(offset | rule)
                last_rule = rule
            offset += step * factor
        return rows

    def _state(self) -> _State:
        return self._cfa_register, self._cfa_offset, self._bp, self._return

    def _execute(self, opcode: int, code: bytes, at: int) -> int:
        """Returns the position of the next instruction. Raises IndexError if this one is unknown or cut short."""
        if opcode == _DEF_CFA_OFFSET:
            self._cfa_offset, at = read_unsigned(code, at)
        elif opcode >= _RESTORE:
            self._restore(opcode - _RESTORE)
        elif opcode >= _OFFSET:
            slot, at = read_unsigned(code, at)
            self._save(opcode - _OFFSET, slot)
        elif opcode == _REMEMBER_STATE and len(self._saved) < _MAX_SAVED_STATES:
            self._saved.append(self._state())
        elif opcode == _RESTORE_STATE:
            self._cfa_register, self._cfa_offset, self._bp, self._return = self._saved.pop()
        elif opcode == _DEF_CFA_OFFSET_SIGNED:
            slot, at = read_signed(code, at)
            self._cfa_offset = slot * self._cie.data_factor
        else:
            at = self._execute_with_operand(opcode, code, *read_unsigned(code, at))
        return at

    def _execute_with_operand(self, opcode: int, code: bytes, operand: int, at: int) -> int:
        if opcode == _DEF_CFA:
            self._cfa_register = operand
            self._cfa_offset, at = read_unsigned(code, at)
        elif opcode == _DEF_CFA_REGISTER:
            self._cfa_register = operand
        elif opcode == _DEF_CFA_SIGNED:
            slot, at = read_signed(code, at)
            self._cfa_register, self._cfa_offset = operand, slot * self._cie.data_factor
        elif opcode == _DEF_CFA_EXPRESSION:
            self._cfa_register = cfi_rules.EXPRESSIONS.get(code[at : at + operand], cfi.BY_OTHER_EXPRESSION)
            at += operand
        elif opcode in (_OFFSET_EXTENDED, _OFFSET_SIGNED):
            slot, at = (read_signed if opcode == _OFFSET_SIGNED else read_unsigned)(code, at)
            self._save(operand, slot)
        elif opcode == _RESTORE_EXTENDED:
            self._restore(operand)
        elif opcode in (_SET_UNDEFINED, _SAME_VALUE):
            self._place(operand, cfi.UNDEFINED if opcode == _SET_UNDEFINED else cfi.UNCHANGED)
        elif opcode in (_REGISTER, _VAL_OFFSET, _VAL_OFFSET_SIGNED, _EXPRESSION, _VAL_EXPRESSION):
            size, at = read_unsigned(code, at)
            at += size if opcode in (_EXPRESSION, _VAL_EXPRESSION) else 0
            self._place(operand, cfi.ELSEWHERE)
        elif opcode != _ARGS_SIZE:
            raise IndexError
        return at

    def _save(self, register: int, slot: int) -> None:
        offset = slot * self._cie.data_factor
        self._place(register, cfi.ELSEWHERE if offset % 8 else offset)

    def _restore(self, register: int) -> None:
        self._place(register, self._initial[2 if register == _BP else 3])

    def _place(self, register: int, place: int) -> None:
        if register == _BP:
            self._bp = place
        elif register == self._cie.return_register:
            self._return = place

    def _rule(self) -> int:
        if self._return == cfi.UNDEFINED:
            return RuleKind.END
        if self._cfa_register == cfi.BY_SIGNAL_EXPRESSION and self._cie.is_signal_frame:
            return RuleKind.SIGNAL
        return cfi_rules.rule_for(cfi.Frame(*self._state()))
