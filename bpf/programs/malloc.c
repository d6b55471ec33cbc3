// Sums native allocations by stack. A call is seen at its first instruction and at its `ret`: a return probe would
// rewrite a return address on the target's stack, which the runtime and the walker both read.
#include "abi/malloc.h"
#include "arch/convention.h"
#include "programs/hit_cost.h"
#include "programs/malloc/blocks.h"

#define MAX_CALLS 16384
#define NOTE_ADDRESS 0
#define NOTE_BYTES 1
#define NOTE_TAG 2
#define NOTE_STARTED 3

// The outermost call that a thread has made to the allocator.
struct call {
    u64 site, ip, sp, return_address, attachment;
    u64 size;
    u64 pointer; // realloc's old block, or where posix_memalign puts the new one
    struct block old;
};

BPF_TABLE("lru_hash", u64, struct call, calls, MAX_CALLS);
BPF_ARRAY(settings, u64, 3);
BPF_ARRAY(counters, u64, 2);
BPF_PROG_ARRAY(steps, 1);

static __always_inline u64 setting(u32 which)
{
    u64 *value = settings.lookup(&which);
    return value ? *value : 0;
}

static __always_inline void increment(u32 which)
{
    u64 *count = counters.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, 1);
}

static __always_inline u64 user_word(u64 address)
{
    u64 word = 0;
    read_user_memory(&word, sizeof(word), (void *)address);
    return word;
}

// NULL if there is none, or if it began before a pause, in which its return may have been missed.
static __always_inline struct call *call_under_way(void)
{
    u64 id = bpf_get_current_pid_tgid();
    struct call *call = calls.lookup(&id);
    return call && call->attachment == setting(SETTING_ATTACHMENT) ? call : NULL;
}

static __always_inline bool is_inside(struct call *outer, struct pt_regs *regs)
{
    return IP(regs) != outer->ip && is_under_way(regs, outer->sp, outer->return_address);
}

static __always_inline void enter(struct pt_regs *regs, u64 thread, u64 site)
{
    struct call *outer = call_under_way();
    if (outer && is_inside(outer, regs))
        return;
    if (outer && setting(SETTING_WEIGHT)) // it left by a way that has no probe
        increment(COUNTER_DROPPED);
    increment(COUNTER_HITS);

    struct call call = {site, IP(regs), SP(regs), return_address_in(regs), setting(SETTING_ATTACHMENT)};
    u64 first = FIRST_ARGUMENT(regs), second = SECOND_ARGUMENT(regs), third = THIRD_ARGUMENT(regs);
    call.pointer = first;
    if (site == SITE_MALLOC)
        call.size = first;
    else if (site == SITE_CALLOC)
        call.size = first * second;
    else
        call.size = site == SITE_POSIX_MEMALIGN ? third : second;
    // Now, since another thread may be given the old address before this call returns.
    if (site == SITE_REALLOC)
        take_block(thread, first, &call.old);
    u64 id = bpf_get_current_pid_tgid();
    calls.update(&id, &call);
}

// The new block's address, or 0 if the call failed.
static __always_inline u64 outcome(struct call *call, struct pt_regs *regs, u64 site)
{
    if (site == SITE_TAIL_CALL)
        return FIRST_ARGUMENT(regs);
    if (call->site == SITE_POSIX_MEMALIGN)
        return (u32)RESULT_IN(regs) ? 0 : user_word(call->pointer);
    return RESULT_IN(regs);
}

// calloc may end by jumping to memset(block, 0, size).
static __always_inline bool clears_block(struct call *call, struct pt_regs *regs)
{
    return call->site == SITE_CALLOC && !(u32)SECOND_ARGUMENT(regs) && FIRST_ARGUMENT(regs) != call->size;
}

static __always_inline void count_allocation(u64 thread, u64 stack, u32 tag, u64 address, u64 bytes)
{
    struct block block = {.bytes = bytes};
    make_count_key(&block.key, thread, stack, tag);
    if (!add_block(thread, address, &block))
        increment(COUNTER_DROPPED);
}

static __always_inline void finish_allocation(struct walk *walk)
{
    u64 thread = walk->thread, address = walk->notes[NOTE_ADDRESS], bytes = walk->notes[NOTE_BYTES];
    u32 tag = walk->notes[NOTE_TAG], started = walk->notes[NOTE_STARTED], frames = walk->stack.user_depth;
    count_allocation(thread, finish_walk(walk), tag, address, bytes);
    u32 which = COUNTER_HITS, extra = extra_hits(started, frames);
    u64 *hits = counters.lookup(&which);
    if (hits && extra)
        __sync_fetch_and_add(hits, extra);
}

static __always_inline void leave(struct pt_regs *regs, u64 thread, u64 site)
{
    struct call *found = call_under_way();
    if (!found) // the throttle must also see what other functions pay for sharing the allocator's code
        increment(COUNTER_HITS);
    if (!found || found->sp != SP(regs) || (site == SITE_TAIL_CALL && !clears_block(found, regs)))
        return;
    struct call call = *found;
    u64 id = bpf_get_current_pid_tgid();
    calls.delete(&id);

    u64 address = outcome(&call, regs, site), bytes = call.size * setting(SETTING_WEIGHT);
    if (!address) {
        if (call.old.bytes && call.size) // a realloc that fails keeps its block
            add_block(thread, call.pointer, &call.old);
        return;
    }
    take_block(thread, address, &call.old); // one that is still listed here was freed unseen
    if (!bytes)
        return;
    struct walk *walk = begin_walk(thread);
    if (!walk) {
        count_allocation(thread, LOST_STACK, setting(SETTING_TAG), address, bytes);
        return;
    }
    walk->notes[NOTE_ADDRESS] = address;
    walk->notes[NOTE_BYTES] = bytes;
    walk->notes[NOTE_TAG] = setting(SETTING_TAG);
    walk->notes[NOTE_STARTED] = cost_clock();
    start_at(walk, call.ip, SP(regs), BP(regs), LINK(regs), AT_BOUNDARY);
    steps.call(regs, 0);
    finish_allocation(walk);
}

int on_site(struct pt_regs *ctx)
{
    u64 thread = traced_thread(), site = attach_cookie(ctx);
    struct block freed;
    if (!thread)
        return 0;
    if (site == SITE_RETURN || site == SITE_TAIL_CALL)
        leave(ctx, thread, site);
    else if (site != SITE_FREE)
        enter(ctx, thread, site);
    else if (!take_block(thread, FIRST_ARGUMENT(ctx), &freed)) // or else its allocation was the hit
        increment(COUNTER_HITS);
    return 0;
}

int walk_allocation(struct pt_regs *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    walk_stack(walk);
    finish_allocation(walk);
    return 0;
}
