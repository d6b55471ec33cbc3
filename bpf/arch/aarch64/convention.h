// The registers of the calling convention, which managed code shares with C.
#include "arch/cpu.h"

#define ARGUMENT_REGISTERS 8
#define ARGUMENTS_IN(regs) \
    {(regs)->x0, (regs)->x1, (regs)->x2, (regs)->x3, (regs)->x4, (regs)->x5, (regs)->x6, (regs)->x7}
#define FIRST_ARGUMENT(regs) ((regs)->x0)
#define SECOND_ARGUMENT(regs) ((regs)->x1)
#define THIRD_ARGUMENT(regs) ((regs)->x2)
#define RESULT_IN(regs) ((regs)->x0)
#define SECOND_RESULT_IN(regs) ((regs)->x1)
#define RESULT_BUFFER_IN(regs) ((regs)->x8) // only at the first instruction

#define PUSHED_BY_CALL 0

// At a function's first instruction.
static __always_inline u64 return_address_in(struct pt_regs *regs)
{
    return regs->lr;
}

// At the first instruction of a function: whether an earlier call, which began so, may still be under way.
static __always_inline bool is_under_way(struct pt_regs *regs, u64 sp, u64 return_address)
{
    return regs->sp < sp || (regs->sp == sp && regs->lr == return_address);
}
