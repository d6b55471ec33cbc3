// Threads that were asleep before the run began. No program runs in them, so collect/offcpu/sleepers.py finds their
// registers with an iterator, and runs the walker in its own process, over copies of the pages that the walk asks for.
#include "programs/offcpu/waits.h"

struct sleeper_bytes {
    char bytes[sizeof(struct sleeper)];
};

BPF_ARRAY(sleeper_scratch, struct sleeper_bytes, 1);
BPF_ARRAY(sleeper_walk, struct sleeper_walk, 1);

static __always_inline void finish_sleeper(struct walk *walk)
{
    u32 first = 0;
    struct sleeper_walk result = {LOST_STACK, walk->notes[NOTE_MISSING_PAGE]};
    walk->notes[NOTE_OF_COPY] = walk->notes[NOTE_MISSING_PAGE] = 0;
    asm volatile("" ::: "memory");
    if (result.missing_page)
        walk->owner = 0;
    else
        result.stack = finish_walk(walk);
    sleeper_walk.update(&first, &result);
}

// The arguments are the pid, ip, sp, bp and link.
int walk_sleeper(struct bpf_raw_tracepoint_args *ctx)
{
    struct walk *walk = begin_walk(ctx->args[0] << 32);
    if (!walk)
        return 0;
    walk->notes[NOTE_OF_COPY] = true;
    // A rule that was worked out from a missing page is wrong, so no other walk may find it in the cache.
    walk->rule_salt = mix(walk->rule_salt, walk->stack.time_ns);
    start_at(walk, ctx->args[1], ctx->args[2], ctx->args[3], ctx->args[4], AT_ANY);
    wait_steps.call(ctx, 0);
    finish_sleeper(walk);
    return 0;
}

// Begins a wait for a task, unless its switches have been seen already. The arguments are the task, its pid, and a tag
// that stands for its stack. It returns whether it did.
int adopt_sleeper(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[0], now = bpf_ktime_get_ns();
    struct wait wait = {{.stack = LOST_STACK, .pid = ctx->args[1], .tag = ctx->args[2]}, now, now};
    if (waits.lookup(&task))
        return false;
    add_wait(task, &wait);
    return true;
}

// Gives a wait a tag that stands for a better stack, if it is still under way. The arguments are the task, when the
// wait began, and the tag.
int retag_wait(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[0];
    struct wait *wait = waits.lookup(&task);
    if (wait && wait->counted_to_ns && wait->began_ns == ctx->args[1])
        wait->key.tag = ctx->args[2];
    return 0;
}

// The start of what the kernel passes to a task iterator.
struct task_iteration {
    struct {
        struct seq_file *output;
    } *meta;
    struct task_struct *task;
};

// The name tells the loader which kind of iterator this is.
int bpf_iter__task(struct task_iteration *ctx)
{
    u32 first = 0;
    struct task_struct *task = ctx->task;
    struct sleeper *sleeper = (struct sleeper *)sleeper_scratch.lookup(&first);
    struct saved_registers saved = {};
    if (!task || !sleeper)
        return 0;
    read_saved_registers(&saved, task);
    sleeper->task = (u64)task;
    sleeper->ip = IP(&saved);
    sleeper->sp = SP(&saved);
    sleeper->bp = BP(&saved);
    sleeper->link = LINK(&saved);
    if (get_run_settings().kernel_frames)
        sleeper->kernel_bytes = bpf_get_task_stack(task, sleeper->kernel_frames, 8 * MAX_KERNEL_FRAMES, 0);
    bpf_seq_write(ctx->meta->output, sleeper, sizeof(*sleeper));
    return 0;
}
