// Sums the time between a thread's leaving a CPU and its return, by the stack at which it left.
#define WALKS_COPIES
#include "programs/offcpu/sleepers.h"

// The arguments of sched_switch. It runs in the thread that leaves.
#define LEAVING_TASK(ctx) ((ctx)->args[1])
#define ENTERING_TASK(ctx) ((ctx)->args[2])
#define TASK_RUNNING 0
#define TASK_DEAD 0x80

#define NOTE_TASK 2
#define NOTE_TAG 3

static __always_inline u32 leaving_state(struct bpf_raw_tracepoint_args *ctx)
{
    u32 state = TASK_RUNNING;
    if (ctx->args[0]) // preempted in the kernel, whatever it was about to do
        return state;
#if WITH_STATE_ARGUMENT
    state = ctx->args[3];
#elif defined(TASK_STATE_OFFSET) // else such a kernel is refused
    read_kernel_memory(&state, sizeof(state), (void *)(LEAVING_TASK(ctx) + TASK_STATE_OFFSET));
#endif
    return state;
}

static __always_inline void finish_leaving(struct walk *walk)
{
    u64 thread = walk->thread, task = walk->notes[NOTE_TASK], began = walk->stack.time_ns;
    u32 tag = walk->notes[NOTE_TAG];
    begin_wait(task, thread, finish_walk(walk), tag, began);
}

int on_switch(struct bpf_raw_tracepoint_args *ctx)
{
    end_wait(ENTERING_TASK(ctx));

    u64 task = LEAVING_TASK(ctx);
    u32 state = leaving_state(ctx);
    if (state & TASK_DEAD) { // by now it may have no id to tell whether it was traced
        if (waits.lookup(&task))
            waits.delete(&task);
        return 0;
    }
    if (state == TASK_RUNNING && !counts_preemption())
        return 0;
    u64 thread = traced_thread();
    if (!thread)
        return 0;

    u32 tag = state == TASK_RUNNING ? TAG_PREEMPTED : TAG_BLOCKED;
    struct walk *walk = begin_walk(thread);
    if (!walk) {
        begin_wait(task, thread, LOST_STACK, tag, bpf_ktime_get_ns());
        return 0;
    }
    walk->notes[NOTE_TASK] = task;
    walk->notes[NOTE_TAG] = tag;
    if (tag == TAG_BLOCKED)
        add_kernel_frames(walk, ctx);
    start_at_kernel_entry(walk);
    wait_steps.call(ctx, 0);
    finish_leaving(walk);
    return 0;
}

int walk_wait(struct bpf_raw_tracepoint_args *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    unwind_stack(walk);
    if (!lacks_page(walk))
        follow_continuations(walk);
    if (is_of_copy(walk))
        finish_sleeper(walk);
    else
        finish_leaving(walk);
    return 0;
}
