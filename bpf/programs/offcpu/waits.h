// The waits that are under way.
#include "abi/offcpu.h"
#include "unwind/counts.h"

BPF_HASH(waits, u64, struct wait, MAX_THREADS); // by task pointer
BPF_ARRAY(window, struct window, 1);
BPF_ARRAY(dropped_waits, u64, 1);
BPF_PROG_ARRAY(wait_steps, 1);

static __always_inline void add_wait(u64 task, struct wait *wait)
{
    u32 first = 0;
    if (!waits.insert(&task, wait) || waits.lookup(&task))
        return;
    u64 *dropped = dropped_waits.lookup(&first);
    if (dropped)
        __sync_fetch_and_add(dropped, 1);
}

static __always_inline void begin_wait(u64 task, u64 thread, u64 stack, u32 tag, u64 now)
{
    struct wait fresh = {.began_ns = now, .counted_to_ns = now};
    make_count_key(&fresh.key, thread, stack, tag);
    struct wait *wait = waits.lookup(&task);
    if (!wait) {
        add_wait(task, &fresh);
        wait = waits.lookup(&task); // adopt_sleeper may have come first
        if (!wait)
            return;
    }
    wait->key = fresh.key;
    wait->began_ns = now;
    asm volatile("" ::: "memory");
    wait->counted_to_ns = now;
}

static __always_inline bool counts_preemption(void)
{
    u32 first = 0;
    struct window *open = window.lookup(&first);
    return open && open->with_preemption;
}

static __always_inline bool is_long_enough(struct wait *wait, u64 now)
{
    u32 first = 0;
    struct window *open = window.lookup(&first);
    return open && (wait->key.tag == TAG_PREEMPTED || now >= wait->began_ns + open->min_block_ns);
}

static __always_inline void count_span(struct count_key *key, u64 from, u64 to)
{
    u32 first = 0;
    struct window *open = window.lookup(&first);
    if (!open)
        return;
    from = from > open->start_ns ? from : open->start_ns;
    to = to < open->end_ns ? to : open->end_ns;
    if (from < to)
        add_span_to_count(key, from, to);
}

static __always_inline void end_wait(u64 task)
{
    struct wait *wait = waits.lookup(&task);
    if (!wait || !wait->counted_to_ns)
        return;
    u64 from = exchange(&wait->counted_to_ns, 0), now = bpf_ktime_get_ns();
    struct count_key key = wait->key;
    if (from && is_long_enough(wait, now))
        count_span(&key, from, now);
}

// Run by user space before a report. It counts a task's wait so far, and leaves the rest for later.
int flush_wait(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[0];
    struct wait *wait = waits.lookup(&task);
    if (!wait)
        return 0;
    u64 from = *(volatile u64 *)&wait->counted_to_ns, now = bpf_ktime_get_ns();
    struct count_key key = wait->key;
    // The exchange fails if the thread has woken meanwhile, and then the key may be that of its next wait.
    if (from && is_long_enough(wait, now) && compare_exchange(&wait->counted_to_ns, from, now) == from)
        count_span(&key, from, now);
    return 0;
}
