// Counts and times the calls of managed methods. ReadyToRun code comes here by uprobe, JIT code by breakpoint.
#include "programs/hit_cost.h"
#include "programs/probe/arguments.h"
#include "programs/probe/jit.h"
#include "programs/probe/latency.h"

struct last_hit {
    u64 thread, address, cookie, time_ns;
};

#define SAME_TRAP_NS 1000000000

BPF_HASH(sites, u64, struct site_value, MAX_BODIES * (WITH_LATENCY ? 8 : 1));
BPF_ARRAY(hits, u64, 2);
BPF_ARRAY(hit_weight, u64, 1);
BPF_PERCPU_ARRAY(last_hits, struct last_hit, 1);
BPF_PROG_ARRAY(uprobe_steps, 1);
BPF_PROG_ARRAY(breakpoint_steps, 1);

// What an entry carries past the walk.
struct call {
    struct site_value site;
    u64 sp;
    u32 weight, started;
};

static __always_inline void count_hits(u32 which, u64 number)
{
    u64 *count = hits.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, number);
}

// A thread may have two events for one address (see kernel/breakpoints.py). Both run within one trap.
static __always_inline bool is_echo(struct bpf_perf_event_data *ctx)
{
    u32 first = 0;
    struct last_hit *last = last_hits.lookup(&first);
    struct last_hit hit = {bpf_get_current_pid_tgid(), IP(&ctx->regs), attach_cookie(ctx), bpf_ktime_get_ns()};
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
    if (!WITH_LATENCY)
        return;
    start_timing(thread, call->sp, call->site.method, call->site.body, stack, call->weight);
    if (call->site.roles & ROLE_EXIT)
        stop_timing(thread, call->sp, call->site.method, 0);
}

static __always_inline void finish_call(struct walk *walk)
{
    struct call call = *(struct call *)walk->notes;
    u64 thread = walk->thread;
    u32 frames = walk->stack.user_depth;
    count_call(thread, &call, finish_walk(walk));
    u32 extra = extra_hits(call.started, frames);
    if (extra)
        count_hits(HITS_ALL, extra);
}

// The walk to carry on, if this hit is a call that counts.
static __always_inline struct walk *take_hit(struct pt_regs *regs)
{
    u32 first = 0;
    u64 thread = traced_thread(), address = IP(regs);
    u64 *weight = hit_weight.lookup(&first);
    struct site_value *site = sites.lookup(&address);
    if (!thread || !weight || !site)
        return NULL;
    struct call call = {*site, SP(regs), *weight, cost_clock()};
    count_hits(HITS_ALL, 1);
    if (!call.weight)
        return NULL;

    if (!(call.site.roles & ROLE_ENTRY)) {
        bool returned = call.site.roles & ROLE_RETURN_SITE;
        if (WITH_LATENCY)
            stop_timing(thread, call.sp - 8 * returned, call.site.method, returned ? address : 0);
        return NULL;
    }
    struct walk *walk = begin_walk(thread);
    // A value is too large for the program's stack, and the walk's frames are not in use yet.
    struct argument_value *scratch = walk ? (struct argument_value *)walk->frames : NULL;
    if (call.site.plan && !inspect_call(regs, call.site.plan, call.site.body, call.weight, scratch)) {
        if (WITH_LATENCY)
            forget_timing(thread, call.sp, call.site.method);
        if (walk)
            walk->owner = 0;
        return NULL;
    }
    if (!walk) {
        count_call(thread, &call, LOST_STACK);
        return NULL;
    }
    if (get_probe_settings().hands_over) {
        walk->owner = 0; // the next step is somebody else's function, which finishes no walk
        return walk;
    }
    *(struct call *)walk->notes = call;
    start_at(walk, address, call.sp, BP(regs), AT_BOUNDARY);
    return walk;
}

int on_uprobe(struct pt_regs *ctx)
{
    struct walk *walk = take_hit(ctx);
    if (walk) {
        uprobe_steps.call(ctx, 0);
        if (!get_probe_settings().hands_over)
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
    count_hits(HITS_BREAKPOINT, 1);
    struct walk *walk = is_echo(ctx) ? NULL : take_hit(&ctx->regs);
    if (walk) {
        breakpoint_steps.call(ctx, 0);
        if (!get_probe_settings().hands_over)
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
