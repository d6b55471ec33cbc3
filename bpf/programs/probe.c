// Counts and times the calls of managed methods. ReadyToRun code comes here by uprobe, JIT code by breakpoint.
#include "programs/hit_cost.h"
#include "programs/probe/jit.h"
#include "programs/probe/tasks.h"

struct last_hit {
    u64 thread, address, cookie, time_ns;
};

#define SAME_TRAP_NS 1000000000

BPF_HASH(sites, u64, struct site_value, MAX_BODIES * (WITH_LATENCY ? 8 : 1));
BPF_ARRAY(hits, u64, 3);
BPF_ARRAY(hit_weight, u64, 1);
BPF_PERCPU_ARRAY(last_hits, struct last_hit, 1);
BPF_PROG_ARRAY(uprobe_steps, 1);
BPF_PROG_ARRAY(breakpoint_steps, 1);
// These lead to functions of their own, since an entry's variables fill most of a stack frame.
BPF_PROG_ARRAY(uprobe_exits, 2);
BPF_PROG_ARRAY(breakpoint_exits, 2);

// Which of those a hit goes to. One function for both would not fit a stack frame either.
enum exit_kind { PLAIN_EXIT, TASK_SITE, NO_EXIT };

// What an entry carries past the walk, in its notes.
struct call {
    u64 sp;
    u32 method, body, weight, started, roles;
    bool pending;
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

#if REPEATS_BREAKPOINT_AFTER_SIGNAL
#define FAULTS (1 << 4 | 1 << 7 | 1 << 8 | 1 << 11) // after these signals the thread goes on elsewhere

struct undone_step {
    u64 thread, address, sp;
};

BPF_TABLE("lru_hash", struct undone_step, u8, undone_steps, 4096);

// The arguments are the signal, its details, and its action, which begins with the handler.
int on_signal(struct bpf_raw_tracepoint_args *ctx)
{
    u64 signal = ctx->args[0], handler = 0;
    if (!traced_thread() || (signal < 32 && FAULTS >> signal & 1))
        return 0;
    struct saved_registers saved = registers_at_kernel_entry();
    struct undone_step step = {bpf_get_current_pid_tgid(), IP(&saved), SP(&saved)};
    u8 yes = 1;
    read_kernel_memory(&handler, sizeof(handler), (void *)ctx->args[2]);
    if (handler > 1 && AWAITS_STEP(&saved) && sites.lookup(&step.address))
        undone_steps.update(&step, &yes);
    return 0;
}

static __always_inline bool is_repeat(struct pt_regs *regs)
{
    struct undone_step step = {bpf_get_current_pid_tgid(), IP(regs), SP(regs)};
    if (!undone_steps.lookup(&step))
        return false;
    undone_steps.delete(&step);
    return true;
}
#else
#define is_repeat(regs) false
#endif

static __always_inline void begin_call(struct pt_regs *regs, u64 thread, struct call *call, u64 stack)
{
    if (!call->pending)
        count_call(thread, stack, call->body, call->weight);
    if (!WITH_LATENCY)
        return;
    struct frame_key key = {thread, call->sp, call->method};
    struct running_call running = {.stack = stack, .body = call->body, .weight = call->weight, .pending = call->pending};
    running.return_address = return_address_in(regs);
    running.result_buffer = RESULT_BUFFER_IN(regs);
    start_timing(&key, &running);
    if (!(call->roles & ROLE_EXIT))
        return;
    // The method is empty, so it has no result that a filter could ask about.
    if (!call->pending) {
        end_call(&key, &running, bpf_ktime_get_ns() - running.start_ns ?: 1);
        return;
    }
    add_to_counter(call->body, COUNTER_UNDECIDED, 0, call->weight, 0);
    forget_call(&key);
}

static __always_inline int finish_call(struct pt_regs *regs)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    walk_stack(walk);
    struct call call = *(struct call *)walk->notes;
    u64 thread = walk->thread;
    u32 frames = walk->stack.user_depth;
    begin_call(regs, thread, &call, finish_walk(walk));
    u32 extra = extra_hits(call.started, frames);
    if (extra)
        count_hits(HITS_ALL, extra);
    return 0;
}

static __always_inline bool hands_over(void)
{
    struct probe_settings *settings = get_probe_settings();
    return settings && settings->hands_over;
}

// The walk to carry on, if this hit is a call that counts.
static __always_inline struct walk *take_hit(struct pt_regs *regs, u32 *exit)
{
    u32 first = 0;
    u64 thread = traced_thread(), address = IP(regs);
    u64 *weight = hit_weight.lookup(&first);
    struct site_value *site = sites.lookup(&address);
    if (!thread || !weight || !site)
        return NULL;
    struct call call = {SP(regs), site->method, site->body, *weight * site->weight, cost_clock()};
    count_hits(HITS_ALL, 1);
    if (!call.weight)
        return NULL;
    if (!(site->roles & ROLE_ENTRY)) {
        if (WITH_LATENCY)
            *exit = site->roles & (ROLE_EXIT | ROLE_RETURN_SITE) ? PLAIN_EXIT : TASK_SITE;
        return NULL;
    }

    struct frame_key key = {thread, call.sp, call.method};
    if (WITH_LATENCY)
        abandon_call(&key);
    struct walk *walk = begin_walk(thread);
    u32 decision = inspect_entry(regs, site, &key, call.weight, walk);
    // Any sooner, and the verifier would check the inspection once for each value.
    if (WITH_LATENCY && site->roles & ROLE_RUN_START)
        *exit = TASK_SITE;
    if (decision == UNDECIDED || (decision == KEEP && !walk))
        add_to_counter(call.body, decision == KEEP ? COUNTER_STACKLESS : COUNTER_UNDECIDED, 0, call.weight, 0);
    if (!walk || decision == DROP || decision == UNDECIDED) {
        if (walk)
            walk->owner = 0;
        return NULL;
    }
    call.pending = decision == ASK_AT_EXIT;
    call.roles = site->roles;
    if (hands_over()) {
        walk->owner = 0; // the next step is somebody else's function, which finishes no walk
        return walk;
    }
    *(struct call *)walk->notes = call;
    START_FROM(walk, regs, AT_BOUNDARY);
    return walk;
}

static __always_inline int take_plain_exit(struct pt_regs *regs)
{
    u64 address = IP(regs);
    struct site_value *site = sites.lookup(&address);
    if (WITH_LATENCY && site)
        take_exit(regs, site, traced_thread());
    return 0;
}

// True if it was the start of a first run, whose walk is yet to come.
static __always_inline bool take_task_site(struct pt_regs *regs)
{
    u64 address = IP(regs);
    struct site_value *site = sites.lookup(&address);
    if (WITH_LATENCY && site)
        take_task_hit(regs, site, traced_thread());
    return current_walk();
}

int exit_from_uprobe(struct pt_regs *ctx)
{
    return take_plain_exit(ctx);
}

int exit_from_breakpoint(struct bpf_perf_event_data *ctx)
{
    return take_plain_exit(&ctx->regs);
}

int task_from_uprobe(struct pt_regs *ctx)
{
    if (take_task_site(ctx))
        uprobe_steps.call(ctx, 0);
    return 0;
}

int task_from_breakpoint(struct bpf_perf_event_data *ctx)
{
    if (take_task_site(&ctx->regs))
        breakpoint_steps.call(ctx, 0);
    return 0;
}

int on_uprobe(struct pt_regs *ctx)
{
    u32 exit = NO_EXIT;
    struct walk *walk = take_hit(ctx, &exit);
    if (exit != NO_EXIT)
        uprobe_exits.call(ctx, exit);
    if (walk) {
        uprobe_steps.call(ctx, 0);
        walk->owner = 0;
    }
    return 0;
}

int walk_from_uprobe(struct pt_regs *ctx)
{
    return finish_call(ctx);
}

int on_breakpoint(struct bpf_perf_event_data *ctx)
{
    count_hits(HITS_BREAKPOINT, 1);
    count_hits(HITS_WITH_COOKIE, attach_cookie(ctx) != 0);
    if (is_echo(ctx) || is_repeat(&ctx->regs))
        return 0;
    u32 exit = NO_EXIT;
    struct walk *walk = take_hit(&ctx->regs, &exit);
    if (exit != NO_EXIT)
        breakpoint_exits.call(ctx, exit);
    if (walk) {
        breakpoint_steps.call(ctx, 0);
        walk->owner = 0;
    }
    return 0;
}

int walk_from_breakpoint(struct bpf_perf_event_data *ctx)
{
    return finish_call(&ctx->regs);
}
