// What the oldest bcc that we support, 0.18 with LLVM 11, lacks or gets wrong. kernel/bpf/features.py probes for each.

// The size of a map that user space sets when it creates the map.
#define SIZED_AT_LOAD 1

// Calls a routine until it gives false.
#define REPEAT(most, call) _Pragma("nounroll") for (int pass = 0; pass < (most) && (call); pass++)

// The body of a routine that makes so many calls, and is true if all were. The verifier checks each pass of a loop, so
// thirty batches of thirty cost it a fifteenth of nine hundred calls.
#define RETURN_BATCH(count, call)                                                                                      \
    _Pragma("nounroll") for (int pass = 0; pass < (count); pass++) if (!(call)) return false;                          \
    return true

// bcc looks the first three up in kallsyms, which only root can, and otherwise puts an obsolete helper in their place.
static long (*read_user_memory)(void *into, u64 size, const void *from) = (void *)112;
static long (*read_kernel_memory)(void *into, u32 size, const void *from) = (void *)113;
static long (*read_user_string)(void *into, u32 size, const void *from) = (void *)114;
static u64 (*attach_cookie)(void *ctx) = (void *)174;
static long (*task_pt_regs)(void *task) = (void *)175;

// LLVM 11 has no atomic exchange, so the assembler makes the instruction's bytes from its operands' registers. No
// register can be named as clobbered: bcc's clang takes the name for one of the host's, and on arm64 then drops it.
#define ATOMIC(operation, word, value)                                                                                 \
    ".irp at,0,1,2,3,4,5,6,7,8,9,10\n.ifc " word ",r\\at\n.irp from,0,1,2,3,4,5,6,7,8,9\n.ifc " value ",r\\from\n"     \
    ".byte 0xdb, \\from * 16 + \\at, 0, 0, " operation ", 0, 0, 0\n.endif\n.endr\n.endif\n.endr\n"

static __always_inline u64 exchange(u64 *word, u64 value)
{
    asm volatile(ATOMIC("0xe1", "%1", "%0") : "+&r"(value) : "r"(word) : "memory");
    return value;
}

// The instruction compares with r0, so r0 is saved and restored, and its copy stands in for an operand that was there.
static __always_inline u64 compare_exchange(u64 *word, u64 expected, u64 value)
{
    u64 saved;
    asm volatile("%1 = r0\n r0 = %0\n"
                 ".ifc %2,r0\n" ATOMIC("0xf1", "%1", "%3") ".else\n"
                 ".ifc %3,r0\n" ATOMIC("0xf1", "%2", "%1") ".else\n" ATOMIC("0xf1", "%2", "%3") ".endif\n.endif\n"
                 "%0 = r0\n.ifnc %0,r0\n r0 = %1\n.endif"
                 : "+&r"(expected), "=&r"(saved) : "r"(word), "r"(value) : "memory");
    return expected;
}
