"""From call frame information to the walker's rule. bpf/arch/aarch64/step.h says what each means here."""

from dotnet_bpf.abi.unwind import RULE_SAVED_BP_SHIFT, RULE_WORDS_SHIFT, RuleKind
from dotnet_bpf.arch import cfi

FRAME_POINTER, _STACK_POINTER = 29, 31
RETURN_ADDRESS_AT_FIRST = cfi.UNCHANGED
IGNORED_OPCODES = (0x2D,)  # it says that the return address is signed, and the walker strips every one
EXPRESSIONS: dict[bytes, int] = {}


def rule_for(frame: cfi.Frame) -> int:
    register, offset, bp, return_address = frame
    is_known = register in (_STACK_POINTER, FRAME_POINTER) and not offset % 8 and 0 <= offset < 8 << 20
    words = offset // 8 << RULE_WORDS_SHIFT
    if return_address == cfi.UNCHANGED:
        return RuleKind.FRAMELESS | words if is_known and register == _STACK_POINTER else RuleKind.UNKNOWN
    has_record = bp == return_address - 8
    if not is_known or return_address >= 0 or not (has_record or bp == cfi.UNCHANGED):
        return RuleKind.UNKNOWN
    if register == FRAME_POINTER:
        return RuleKind.BP | words if bp == -offset else RuleKind.UNKNOWN
    if return_address <= -(8 << 8):
        return RuleKind.FRAMED if has_record else RuleKind.UNKNOWN
    return (RuleKind.SP if has_record else RuleKind.LINK_SAVED) | -return_address // 8 << RULE_SAVED_BP_SHIFT | words
