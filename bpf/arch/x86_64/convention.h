// The registers of the calling convention, which managed code shares with C.
#include "arch/cpu.h"

#define ARGUMENT_REGISTERS 6
#define ARGUMENTS_IN(regs) {(regs)->di, (regs)->si, (regs)->dx, (regs)->cx, (regs)->r8, (regs)->r9}
#define FIRST_ARGUMENT(regs) ((regs)->di)
#define SECOND_ARGUMENT(regs) ((regs)->si)
#define THIRD_ARGUMENT(regs) ((regs)->dx)
#define RESULT_IN(regs) ((regs)->ax)
#define SECOND_RESULT_IN(regs) ((regs)->dx)
