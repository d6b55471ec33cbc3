// All that the shared walker knows about the CPU: its registers.

struct pt_regs {
    u64 x0, x1, x2, x3, x4, x5, x6, x7, x8, others[20], fp, lr, sp, pc, pstate;
};

struct bpf_perf_event_data {
    struct pt_regs regs;
    u64 sample_period;
    u64 addr;
};

#define IP(regs) ((regs)->pc)
#define SP(regs) ((regs)->sp)
#define BP(regs) ((regs)->fp)
#define LINK(regs) ((regs)->lr)
#define IN_USER_MODE(regs) (((regs)->pstate & 15) == 0)

// The kernel single-steps past a breakpoint. If a signal's handler runs first, the breakpoint is hit once more.
#define REPEATS_BREAKPOINT_AFTER_SIGNAL 1
#define AWAITS_STEP(regs) ((regs)->pstate & 1 << 21)
