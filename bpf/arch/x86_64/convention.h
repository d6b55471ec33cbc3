// The registers of the calling convention, which managed code shares with C.
#include "arch/x86_64/cpu.h"

#define ARGUMENT_REGISTERS 6
#define ARGUMENTS_IN(regs) {(regs)->di, (regs)->si, (regs)->dx, (regs)->cx, (regs)->r8, (regs)->r9}
#define RESULT_IN(regs) ((regs)->ax)
