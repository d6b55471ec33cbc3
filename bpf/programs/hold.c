// Holds back a thread that is starting a program, so that user space can keep up with it.
//
// Each of its page faults, and each hit of a uprobe, spends one credit. With none left the thread waits for more, but
// only for a few milliseconds. So a tool that is stopped slows the start, and one that is killed leaves nothing.
#include "arch/cpu.h"
#include "helpers.h"

#define WAIT_NS 3000000
#define LOOKS_PER_CALL 3000

BPF_ARRAY(credits, u64, 1);
BPF_ARRAY(held_thread, u64, 1);
BPF_ARRAY(wait_until_ns, u64, 1);
BPF_PROG_ARRAY(fault_steps, 1);
BPF_PROG_ARRAY(uprobe_steps, 1);

// False if there is none.
static __always_inline bool spend_credit(void)
{
    u32 first = 0;
    volatile u64 *left = credits.lookup(&first), *until = wait_until_ns.lookup(&first);
    if (!left || !until)
        return true;
    u64 before = *left;
    if (before)
        compare_exchange((u64 *)left, before, before - 1);
    else
        *until = bpf_ktime_get_ns() + WAIT_NS;
    return before;
}

// True if the wait goes on.
static __always_inline bool wait_a_little(void)
{
    u32 first = 0;
    volatile u64 *left = credits.lookup(&first), *until = wait_until_ns.lookup(&first);
    if (!left || !until)
        return false;
#pragma nounroll
    for (int i = 0; i < LOOKS_PER_CALL; i++) {
        if (*left || bpf_ktime_get_ns() > *until)
            return false;
    }
    return true;
}

// Only the held thread has this event.
int on_fault(struct bpf_perf_event_data *ctx)
{
    u32 first = 0;
    u64 thread = bpf_get_current_pid_tgid();
    held_thread.update(&first, &thread);
    if (!spend_credit())
        fault_steps.call(ctx, 0);
    return 0;
}

int wait_at_fault(struct bpf_perf_event_data *ctx)
{
    if (wait_a_little())
        fault_steps.call(ctx, 0);
    return 0;
}

int on_uprobe(struct pt_regs *ctx)
{
    u32 first = 0;
    u64 *thread = held_thread.lookup(&first);
    if (thread && *thread == bpf_get_current_pid_tgid() && !spend_credit())
        uprobe_steps.call(ctx, 0);
    return 0;
}

int wait_at_uprobe(struct pt_regs *ctx)
{
    if (wait_a_little())
        uprobe_steps.call(ctx, 0);
    return 0;
}
