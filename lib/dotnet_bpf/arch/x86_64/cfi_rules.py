"""From call frame information to the walker's rule. bpf/abi/unwind.h describes that."""

from dotnet_bpf.abi.unwind import RULE_SAVED_BP_SHIFT, RULE_WORDS_SHIFT, RuleKind
from dotnet_bpf.arch import cfi

FRAME_POINTER, _STACK_POINTER = 6, 7
RETURN_ADDRESS_AT_FIRST = cfi.ELSEWHERE
IGNORED_OPCODES = ()
# The DWARF expressions that give the CFA in a PLT entry and in the signal trampoline.
EXPRESSIONS = {
    bytes.fromhex("770880003f1a3b2a332422"): cfi.BY_PLT_EXPRESSION,
    bytes.fromhex("77a00106"): cfi.BY_SIGNAL_EXPRESSION,
}

_FAULT_FRAME_BYTES = (144, 152)  # the red zone, two words, and perhaps one for alignment
_KINDS = {_STACK_POINTER: int(RuleKind.SP), FRAME_POINTER: int(RuleKind.BP)}


def rule_for(frame: cfi.Frame) -> int:
    register, offset, bp, return_address = frame
    # For a fault, CoreCLR pushes its address and the frame pointer beyond the red zone, as if a call were made.
    if register == _STACK_POINTER and bp == return_address - 8 == -offset and offset in _FAULT_FRAME_BYTES:
        return RuleKind.FAULT | offset // 8 << RULE_WORDS_SHIFT
    if return_address != -8 or not (bp == cfi.UNCHANGED or -(8 << 8) < bp < 0):
        return RuleKind.UNKNOWN
    saved_bp = 0 if bp == cfi.UNCHANGED else -bp // 8
    if register == cfi.BY_PLT_EXPRESSION:
        return RuleKind.PLT | saved_bp << RULE_SAVED_BP_SHIFT
    if register not in _KINDS or offset % 8 or not 0 < offset < 8 << 20:
        return RuleKind.UNKNOWN
    return _KINDS[register] | saved_bp << RULE_SAVED_BP_SHIFT | offset // 8 << RULE_WORDS_SHIFT
