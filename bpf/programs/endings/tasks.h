// Reading the kernel's record of a task, at the offsets that user space has found.
#include "abi/endings.h"
#include "unwind/targets.h"

BPF_ARRAY(ending_settings, struct ending_settings, 1);

static __always_inline struct ending_settings *get_ending_settings(void)
{
    u32 first = 0;
    return ending_settings.lookup(&first);
}

static __always_inline u64 kernel_word(u64 address)
{
    u64 word = 0;
    read_kernel_memory(&word, sizeof(word), (void *)address);
    return word;
}

static __always_inline u32 kernel_u32(u64 address)
{
    u32 value = 0;
    read_kernel_memory(&value, sizeof(value), (void *)address);
    return value;
}

// A thread may have a name of its own, so this takes its leader's.
static __always_inline void read_process_name(struct kernel_offsets *at, u64 task, char *into)
{
    read_kernel_memory(into, 16, (void *)(kernel_word(task + at->group_leader) + at->comm));
}
