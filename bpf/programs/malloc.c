// Sums native allocations by stack. A call is seen at its first instruction and at its `ret`: a return probe would
// rewrite a return address on the target's stack, which the runtime and the walker both read.
#include "programs/malloc/blocks.h"

// A probe's cookie. collect/malloc/sites.py has the same numbers.
#define SITE_FREE 1
#define SITE_RETURN 2
#define SITE_TAIL_CALL 3
#define SITE_REALLOC 4
#define SITE_MALLOC 5
#define SITE_CALLOC 6
#define SITE_MEMALIGN 7
#define SITE_POSIX_MEMALIGN 8

#define FIRST_ARGUMENT(regs) ((regs)->di)
#define SECOND_ARGUMENT(regs) ((regs)->si)
#define THIRD_ARGUMENT(regs) ((regs)->dx)
#define RESULT(regs) ((regs)->ax)

#define MAX_CALLS 16384
#define NOTE_ADDRESS 0
#define NOTE_BYTES 1
#define NOTE_TAG 2

// Each setting is a table entry of its own, so that user space can change one at a time.
#define SETTING_WEIGHT 0     // what an allocation counts for; 0 while the brake ignores them
#define SETTING_ATTACHMENT 1 // it rises each time that the probes go back on
#define SETTING_TAG 2
#define TALLY_HITS 0
#define TALLY_DROPPED 1

// The outermost call that a thread has made to the allocator.
struct call {
    u64 site, ip, sp, return_address, attachment;
    u64 size;
    u64 pointer; // realloc's old block, or where posix_memalign puts the new one
    struct block old;
};

BPF_TABLE("lru_hash", u64, struct call, calls, MAX_CALLS);
BPF_ARRAY(settings, u64, 3);
BPF_ARRAY(tallies, u64, 2);
BPF_PROG_ARRAY(steps, 1);

static __always_inline u64 setting(u32 which)
{
    u64 *value = settings.lookup(&which);
    return value ? *value : 0;
}

static __always_inline void tally(u32 which)
{
    u64 *count = tallies.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, 1);
}

static __always_inline u64 user_word(u64 address)
{
    u64 word = 0;
    bpf_probe_read_user(&word, sizeof(word), (void *)address);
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
    return regs->sp <= outer->sp && regs->ip != outer->ip && user_word(outer->sp) == outer->return_address;
}

static __always_inline void enter(struct pt_regs *regs, u64 thread, u64 site)
{
    struct call *outer = call_under_way();
    if (outer && is_inside(outer, regs))
        return;
    if (outer && setting(SETTING_WEIGHT)) // it left by a way that has no probe
        tally(TALLY_DROPPED);
    tally(TALLY_HITS);

    struct call call = {site, regs->ip, regs->sp, user_word(regs->sp), setting(SETTING_ATTACHMENT)};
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
        return (u32)RESULT(regs) ? 0 : user_word(call->pointer);
    return RESULT(regs);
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
        tally(TALLY_DROPPED);
}

static __always_inline void finish_allocation(struct walk *walk)
{
    u64 thread = walk->thread, address = walk->notes[NOTE_ADDRESS], bytes = walk->notes[NOTE_BYTES];
    u32 tag = walk->notes[NOTE_TAG];
    count_allocation(thread, finish_walk(walk), tag, address, bytes);
}

static __always_inline void leave(struct pt_regs *regs, u64 thread, u64 site)
{
    struct call *found = call_under_way();
    if (!found) // the brake must also see what other functions pay for sharing the allocator's code
        tally(TALLY_HITS);
    if (!found || found->sp != regs->sp || (site == SITE_TAIL_CALL && !clears_block(found, regs)))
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
    start_at(walk, call.ip, regs->sp, regs->bp, AT_BOUNDARY);
    steps.call(regs, 0);
    finish_allocation(walk);
}

int on_site(struct pt_regs *ctx)
{
    u64 thread = traced_thread(), site = bpf_get_attach_cookie(ctx);
    struct block freed;
    if (!thread)
        return 0;
    if (site == SITE_RETURN || site == SITE_TAIL_CALL)
        leave(ctx, thread, site);
    else if (site != SITE_FREE)
        enter(ctx, thread, site);
    else if (!take_block(thread, FIRST_ARGUMENT(ctx), &freed)) // or else its allocation was the hit
        tally(TALLY_HITS);
    return 0;
}

int walk_allocation(struct pt_regs *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    if (continue_walk(walk))
        steps.call(ctx, 0);
    finish_allocation(walk);
    return 0;
}
