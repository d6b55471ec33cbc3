// Counts the stack of each sample of a perf event.
#include "unwind/counts.h"

BPF_PROG_ARRAY(steps, 1);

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
        start_at(walk, IP(&ctx->regs), SP(&ctx->regs), BP(&ctx->regs), AT_ANY);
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
    if (continue_walk(walk))
        steps.call(ctx, 0);
    u64 thread = walk->thread;
    count_stack(thread, finish_walk(walk), 0, 1);
    return 0;
}
