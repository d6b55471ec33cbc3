// The waits that are under way. collect/offcpu/collector.py has the same tags.
#include "unwind/counts.h"

#define TAG_BLOCKED 1
#define TAG_PREEMPTED 2
#define MAX_THREADS 65536

// An entry lasts as long as its thread, so a switch allocates nothing.
struct wait {
    struct count_key key;
    u64 began_ns;
    u64 counted_to_ns; // 0 while the thread runs. Whoever moves it on counts the difference.
};

// What is counted. It is empty until user space opens it.
struct window {
    u64 start_ns, end_ns;
    u64 min_block_ns;
};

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
        add_to_count(key, to - from);
}

static __always_inline void end_wait(u64 task)
{
    struct wait *wait = waits.lookup(&task);
    if (!wait || !wait->counted_to_ns)
        return;
    u64 from = __sync_lock_test_and_set(&wait->counted_to_ns, 0), now = bpf_ktime_get_ns();
    struct count_key key = wait->key;
    if (from && is_long_enough(wait, now))
        count_span(&key, from, now);
}

// Run by user space before a report. It counts a task's wait so far, and leaves the rest for later.
int settle_wait(struct bpf_raw_tracepoint_args *ctx)
{
    u64 task = ctx->args[0];
    struct wait *wait = waits.lookup(&task);
    if (!wait)
        return 0;
    u64 from = *(volatile u64 *)&wait->counted_to_ns, now = bpf_ktime_get_ns();
    struct count_key key = wait->key;
    // The exchange fails if the thread has woken meanwhile, and then the key may be that of its next wait.
    if (from && is_long_enough(wait, now) && __sync_val_compare_and_swap(&wait->counted_to_ns, from, now) == from)
        count_span(&key, from, now);
    return 0;
}
