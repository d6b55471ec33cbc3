// Weights summed by stack. unwind/counts.py reads and clears them.
#include "unwind/stacks.h"

BPF_HASH(counts, struct count_key, struct count_value, SIZED_AT_LOAD);
BPF_HASH(lost_counts, struct count_key, struct count_value, 2 * MAX_TARGETS); // what did not fit, by process and tag
BPF_ARRAY(count_epoch, u32, 1);

static __always_inline u32 current_epoch(void)
{
    u32 first = 0;
    u32 *epoch = count_epoch.lookup(&first);
    return epoch ? *epoch : 0;
}

// A key for the current thread. It may be kept, and counted later from another thread.
static __always_inline void make_count_key(struct count_key *key, u64 thread, u64 stack, u32 tag)
{
    __builtin_memset(key, 0, sizeof(*key));
    key->stack = stack;
    key->pid = thread >> 32;
    key->tag = tag;
    if (get_run_settings().by_thread) {
        key->tid = thread;
        bpf_get_current_comm(key->thread_name, sizeof(key->thread_name));
    }
}

// In the key's own epoch.
static __always_inline void add_to_key(struct count_key *key, u64 weight)
{
    struct count_value fresh = {};
    struct count_value *count = counts.lookup(key);
    if (!count) {
        fresh.first_ns = bpf_ktime_get_ns();
        counts.insert(key, &fresh);
        count = counts.lookup(key);
    }
    if (!count) {
        struct count_key lost = {.stack = LOST_STACK, .pid = key->pid, .epoch = key->epoch, .tag = key->tag};
        lost_counts.insert(&lost, &fresh);
        count = lost_counts.lookup(&lost);
    }
    if (count)
        __sync_fetch_and_add(&count->weight, weight);
}

static __always_inline u64 since_origin(struct run_settings *settings, u64 time_ns)
{
    return settings->origin_ns && time_ns > settings->origin_ns ? time_ns - settings->origin_ns : 0;
}

// For an event that happens now.
static __always_inline void add_to_count(struct count_key *key, u64 weight)
{
    struct run_settings settings = get_run_settings();
    key->epoch = current_epoch();
    if (settings.slice_ns) {
        key->slice = since_origin(&settings, bpf_ktime_get_ns()) / settings.slice_ns;
        key->slice_count = 1;
    }
    add_to_key(key, weight);
}

// Adds the nanoseconds between two times. On a timeline, they are a first slice, any whole ones, and a last.
static __always_inline void add_span_to_count(struct count_key *key, u64 from_ns, u64 to_ns)
{
    struct run_settings settings = get_run_settings();
    u64 length = settings.slice_ns, from = since_origin(&settings, from_ns), to = since_origin(&settings, to_ns);
    u64 rest = to_ns - from_ns;
    key->epoch = current_epoch();
    if (length) {
        u64 first = from / length, last = to / length, tail = to - last * length;
        key->slice_count = 1;
        if (last > first) {
            key->slice = last;
            add_to_key(key, tail);
            rest -= tail;
        }
        if (last > first + 1) {
            key->slice = first + 1;
            key->slice_count = last - first - 1;
            add_to_key(key, key->slice_count * length);
            rest -= key->slice_count * length;
            key->slice_count = 1;
        }
        key->slice = first;
    }
    add_to_key(key, rest);
}

static __always_inline void count_stack(u64 thread, u64 stack, u32 tag, u64 weight)
{
    struct count_key key;
    make_count_key(&key, thread, stack, tag);
    add_to_count(&key, weight);
}
