// All that the shared walker knows about the CPU: its registers and a few of its instructions.

struct pt_regs {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
    u64 sample_period;
    u64 addr;
};

#define IP(regs) ((regs)->ip)
#define SP(regs) ((regs)->sp)
#define BP(regs) ((regs)->bp)
#define IN_USER_MODE(regs) (((regs)->cs & 3) == 3)
#define LINK(regs) 0
#define REPEATS_BREAKPOINT_AFTER_SIGNAL 0

// Where a task's state is, for kernels whose sched_switch does not pass it. It follows thread_info.
#define TASK_STATE_OFFSET 24

// Where a signal's trampoline finds the interrupted registers, in words from its stack pointer.
#define SIGNAL_BP_WORD 15
#define SIGNAL_SP_WORD 20
#define SIGNAL_IP_WORD 21

// A PLT entry has pushed one word by this offset.
#define PLT_HAS_PUSHED(ip) (((ip) & 15) >= 11)

// Each of these takes the next eight bytes of code as a little-endian number.
#define IS_PUSH(code) (((code) & 0xf8) == 0x50)
#define IS_PUSH_BP(code) (((code) & 0xff) == 0x55)
#define IS_PUSH_HIGH(code) (((code) & 0xf8ff) == 0x5041)
#define IS_POP(code) (((code) & 0xf8) == 0x58)
#define IS_POP_BP(code) (((code) & 0xff) == 0x5d)
#define IS_POP_HIGH(code) (((code) & 0xf8ff) == 0x5841)
#define IS_SUB_SP_8(code) (((code) & 0xffffff) == 0xec8348)
#define IS_SUB_SP_32(code) (((code) & 0xffffff) == 0xec8148)
#define IS_ADD_SP_8(code) (((code) & 0xffffff) == 0xc48348)
#define IS_VZEROUPPER(code) (((code) & 0xffffff) == 0x77f8c5)
#define IS_RET(code) (((code) & 0xff) == 0xc3)
#define IS_BREAKPOINT(code) (((code) & 0xff) == 0xcc)
#define IS_DIRECT_JUMP(code) (((code) & 0xff) == 0xe9)
// The JIT marks an indirect tail call with REX.W, which a switch's jump never has.
#define IS_INDIRECT_TAIL_CALL(code) (((code) & 0xffff) == 0x25ff || ((code) & 0x38fff8) == 0x20ff48)
// A frame larger than a page has its pages touched in turn. From .NET 5 on that is
// lea r11, [rsp - size]; a call of a helper; mov rsp, r11.
#define IS_PROBE_BY_HELPER(code) ((u32)(code) == 0x249c8d4c)
#define CALL_BYTES(first_byte) ((first_byte) == 0xe8 ? 5 : (first_byte) == 0xff ? 6 : 12) // near, indirect, through rax
#define PROBE_BY_HELPER_BYTES(ninth_byte) (8 + CALL_BYTES(ninth_byte) + 3)
// Before that it is test [rsp - n], rax for one or two pages, or else lea rax, [rsp - size] and a loop; then sub rsp.
#define IS_PROBE_OF_ONE_PAGE(code) ((u32)(code) == 0x24848548)
#define IS_PROBE_BY_LOOP(code) (((code) & 0x80000000ffffffffULL) == 0x8000000024848d48ULL)
#define PROBE_BY_LOOP_BYTES 40
#define PROBED_WORDS(code) (-(u32)((code) >> 32) / 8)
// mov rax, [rbp]; push rax: an OSR version copies the frame pointer link of the version that it replaces.
#define OSR_PROLOG_BYTES 5
#define IS_OSR_PROLOG(code) (((code) & 0xffffffffffULL) == 0x5000458b48ULL)

// These take the eight bytes before an address.
#define LAST_BYTES(code, count) ((code) >> (64 - 8 * (count)))
#define ENDS_IN_TEARDOWN(code) (IS_POP_BP(LAST_BYTES(code, 1)) || IS_ADD_SP_8(LAST_BYTES(code, 4)))
#define ENDS_IN_INDIRECT_CALL(code, length) ((LAST_BYTES(code, length) & 0x38ff) == 0x10ff)

static __always_inline bool ends_in_call(u64 code)
{
    return (LAST_BYTES(code, 5) & 0xff) == 0xe8 || ENDS_IN_INDIRECT_CALL(code, 2) || ENDS_IN_INDIRECT_CALL(code, 3) ||
           ENDS_IN_INDIRECT_CALL(code, 4) || ENDS_IN_INDIRECT_CALL(code, 6) || ENDS_IN_INDIRECT_CALL(code, 7);
}
