// What the oldest bcc that we support, 0.18 with LLVM 11, lacks or gets wrong. kernel/bpf/features.py probes for each.

// The size of a map that user space sets when it creates the map.
#define SIZED_AT_LOAD 1

// bcc looks the first three up in kallsyms, which only root can, and otherwise puts an obsolete helper in their place.
static long (*read_user_memory)(void *into, u64 size, const void *from) = (void *)112;
static long (*read_kernel_memory)(void *into, u32 size, const void *from) = (void *)113;
static long (*read_user_string)(void *into, u32 size, const void *from) = (void *)114;
static u64 (*attach_cookie)(void *ctx) = (void *)174;
static long (*task_pt_regs)(void *task) = (void *)175;

// LLVM 11 has no atomic exchange, so these give the instruction's bytes. bcc's clang checks the names of clobbered
// registers as the host's, which leaves only r8 and r9.
static __always_inline u64 exchange(u64 *word, u64 value)
{
    asm volatile("r8 = %1\n r9 = %0\n .byte 0xdb, 0x98, 0, 0, 0xe1, 0, 0, 0\n %0 = r9"
                 : "+r"(value) : "r"(word) : "r8", "r9", "memory");
    return value;
}

// The instruction compares with r0, which cannot be named as clobbered, so r0 is saved and restored.
static __always_inline u64 compare_exchange(u64 *word, u64 expected, u64 value)
{
    u64 saved;
    asm volatile("r8 = %2\n r9 = %3\n %1 = r0\n r0 = %0\n .byte 0xdb, 0x98, 0, 0, 0xf1, 0, 0, 0\n %0 = r0\n"
                 ".ifnc %0,r0\n r0 = %1\n.endif"
                 : "+&r"(expected), "=&r"(saved) : "r"(word), "r"(value) : "r8", "r9", "memory");
    return expected;
}
