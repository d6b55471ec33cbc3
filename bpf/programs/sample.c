// Counts the stack of each sample of a perf event.
#include "unwind/counts.h"

// A walk that takes this part of the clock's period may cost the next sample. See collect/shortfall.py.
#define SLOW_WALKS_IN_A_PERIOD 10

BPF_PROG_ARRAY(steps, 1);
BPF_ARRAY(slow_walks_ns, u64, 1);

static __always_inline void note_if_slow(u64 started_ns, u64 period_ns)
{
    u32 first = 0;
    u64 taken_ns = bpf_ktime_get_ns() - started_ns, *total = slow_walks_ns.lookup(&first);
    if (total && taken_ns > period_ns / SLOW_WALKS_IN_A_PERIOD)
        __sync_fetch_and_add(total, taken_ns);
}

int on_sample(struct bpf_perf_event_data *ctx)
{
    u64 thread = traced_thread();
    if (!thread)
        return 0;
    struct walk *walk = begin_walk(thread);
    if (!walk) {
        count_stack(thread, LOST_STACK, 0, 1);
        return 0;
    }
    if (IN_USER_MODE(&ctx->regs)) {
        START_FROM(walk, &ctx->regs, AT_ANY);
    } else {
        add_kernel_frames(walk, ctx);
        start_at_kernel_entry(walk);
    }
    steps.call(ctx, 0);
    count_stack(thread, finish_walk(walk), 0, 1);
    return 0;
}

int walk_sample(struct bpf_perf_event_data *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    walk_stack(walk);
    u64 thread = walk->thread, started_ns = walk->stack.time_ns;
    count_stack(thread, finish_walk(walk), 0, 1);
    note_if_slow(started_ns, ctx->sample_period);
    return 0;
}
