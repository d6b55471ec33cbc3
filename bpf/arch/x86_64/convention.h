// The registers of the calling convention, which managed code shares with C.
#include "arch/cpu.h"
#include "helpers.h"

#define ARGUMENT_REGISTERS 6
#define ARGUMENTS_IN(regs) {(regs)->di, (regs)->si, (regs)->dx, (regs)->cx, (regs)->r8, (regs)->r9}
#define FIRST_ARGUMENT(regs) ((regs)->di)
#define SECOND_ARGUMENT(regs) ((regs)->si)
#define THIRD_ARGUMENT(regs) ((regs)->dx)
#define RESULT_IN(regs) ((regs)->ax)
#define SECOND_RESULT_IN(regs) ((regs)->dx)
#define RESULT_BUFFER_IN(regs) 0 // the method returns its address

#define PUSHED_BY_CALL 8

static __always_inline u64 return_address_at(u64 sp)
{
    u64 word = 0;
    read_user_memory(&word, sizeof(word), (void *)sp);
    return word;
}

// At a function's first instruction.
static __always_inline u64 return_address_in(struct pt_regs *regs)
{
    return return_address_at(SP(regs));
}

// At the first instruction of a function: whether an earlier call, which began so, may still be under way.
static __always_inline bool is_under_way(struct pt_regs *regs, u64 sp, u64 return_address)
{
    return SP(regs) <= sp && return_address_at(sp) == return_address;
}
