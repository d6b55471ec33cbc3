// The registers with which a task entered the kernel.
#include "arch/cpu.h"
#include "helpers.h"

#define saved_registers pt_regs

static __always_inline void read_saved_registers(struct saved_registers *into, void *task)
{
    read_kernel_memory(into, sizeof(*into), (void *)task_pt_regs(task));
}
