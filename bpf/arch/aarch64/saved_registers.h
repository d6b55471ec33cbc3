// The registers with which a task entered the kernel.
#include "arch/cpu.h"
#include "helpers.h"

// All of them would take half of a program's stack.
struct saved_registers {
    u64 x0, x1, x2;
    u64 fp, lr, sp, pc, pstate;
};

static __always_inline void read_saved_registers(struct saved_registers *into, void *task)
{
    void *all = (void *)task_pt_regs(task);
    read_kernel_memory(into, 24, all);
    read_kernel_memory((void *)into + 24, 40, all + __builtin_offsetof(struct pt_regs, fp));
}
