"""What call frame information says of one instruction, as far as finding the caller needs."""

from typing import NamedTuple

# Where a register's value is: an offset from the CFA, or one of these, which no aligned offset equals.
UNCHANGED, UNDEFINED, ELSEWHERE = 1, 2, 3
# In place of the CFA's register.
BY_PLT_EXPRESSION, BY_SIGNAL_EXPRESSION, BY_OTHER_EXPRESSION = -1, -2, -3


class Frame(NamedTuple):
    cfa_register: int
    cfa_offset: int
    bp: int  # the place of the caller's frame pointer
    return_address: int  # and that of this
