// Counts and times the calls of managed methods. ReadyToRun code comes here by uprobe, JIT code by breakpoint.
#include "programs/probe/arguments.h"
#include "programs/probe/jit.h"
#include "programs/probe/latency.h"

#define ROLE_ENTRY 1
#define ROLE_EXIT 2        // a `ret`
#define ROLE_RETURN_SITE 4 // in a caller, the instruction after the call

struct site {
    u32 roles, method, body, plan;
};

struct last_hit {
    u64 thread, address, cookie, time_ns;
};

#define ALL_HITS 0
#define BREAKPOINT_HITS 1
#define SAME_TRAP_NS 1000000000

BPF_HASH(sites, u64, struct site, MAX_SITES);
BPF_ARRAY(hits, u64, 2);
BPF_ARRAY(hit_weight, u64, 1);
BPF_PERCPU_ARRAY(last_hits, struct last_hit, 1);
BPF_PROG_ARRAY(uprobe_steps, 1);
BPF_PROG_ARRAY(breakpoint_steps, 1);

// What an entry carries past the walk.
struct call {
    struct site site;
    u64 sp, weight;
};

static __always_inline void count_hit(u32 which)
{
    u64 *count = hits.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, 1);
}

// A thread may have two events for one address (see kernel/breakpoints.py). Both run within one trap.
static __always_inline bool is_echo(struct bpf_perf_event_data *ctx)
{
    u32 first = 0;
    struct last_hit *last = last_hits.lookup(&first);
    struct last_hit hit = {bpf_get_current_pid_tgid(), ctx->regs.ip, bpf_get_attach_cookie(ctx), bpf_ktime_get_ns()};
    if (!last)
        return false;
    if (last->thread == hit.thread && last->address == hit.address && last->cookie != hit.cookie &&
        hit.time_ns - last->time_ns < SAME_TRAP_NS)
        return true;
    *last = hit;
    return false;
}

static __always_inline void count_call(u64 thread, struct call *call, u64 stack)
{
    count_stack(thread, stack, call->site.body, call->weight);
    if (!TIMED)
        return;
    start_timing(thread, call->sp, call->site.method, call->site.body, stack, call->weight);
    if (call->site.roles & ROLE_EXIT)
        stop_timing(thread, call->sp, call->site.method, 0);
}

static __always_inline void finish_call(struct walk *walk)
{
    struct call call = *(struct call *)walk->notes;
    u64 thread = walk->thread;
    count_call(thread, &call, finish_walk(walk));
}

// The walk to carry on, if this hit is a call that counts.
static __always_inline struct walk *take_hit(struct pt_regs *regs)
{
    u32 first = 0;
    u64 thread = traced_thread(), address = regs->ip;
    u64 *weight = hit_weight.lookup(&first);
    struct site *site = sites.lookup(&address);
    if (!thread || !weight || !site)
        return NULL;
    struct call call = {*site, regs->sp, *weight};
    count_hit(ALL_HITS);
    if (!call.weight)
        return NULL;

    if (!(call.site.roles & ROLE_ENTRY)) {
        bool returned = call.site.roles & ROLE_RETURN_SITE;
        if (TIMED)
            stop_timing(thread, call.sp - 8 * returned, call.site.method, returned ? address : 0);
        return NULL;
    }
    struct walk *walk = begin_walk(thread);
    // A value is too large for the program's stack, and the walk's frames are not in use yet.
    struct value *scratch = walk ? (struct value *)walk->stack.frames : NULL;
    if (call.site.plan && !inspect_call(regs, call.site.plan, call.site.body, call.weight, scratch)) {
        if (TIMED)
            forget_timing(thread, call.sp, call.site.method);
        if (walk)
            walk->owner = 0;
        return NULL;
    }
    if (!walk) {
        count_call(thread, &call, LOST_STACK);
        return NULL;
    }
    if (HANDS_OVER) {
        walk->owner = 0; // the next step is somebody else's function, which finishes no walk
        return walk;
    }
    *(struct call *)walk->notes = call;
    start_at(walk, address, call.sp, regs->bp, AT_BOUNDARY);
    return walk;
}

int on_uprobe(struct pt_regs *ctx)
{
    struct walk *walk = take_hit(ctx);
    if (walk) {
        uprobe_steps.call(ctx, 0);
        if (!HANDS_OVER)
            finish_call(walk);
    }
    return 0;
}

int walk_from_uprobe(struct pt_regs *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    if (continue_walk(walk))
        uprobe_steps.call(ctx, 0);
    finish_call(walk);
    return 0;
}

int on_breakpoint(struct bpf_perf_event_data *ctx)
{
    count_hit(BREAKPOINT_HITS);
    struct walk *walk = is_echo(ctx) ? NULL : take_hit(&ctx->regs);
    if (walk) {
        breakpoint_steps.call(ctx, 0);
        if (!HANDS_OVER)
            finish_call(walk);
    }
    return 0;
}

int walk_from_breakpoint(struct bpf_perf_event_data *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    if (continue_walk(walk))
        breakpoint_steps.call(ctx, 0);
    finish_call(walk);
    return 0;
}
