// Times a call from its entry to an exit. The stack pointer is the same at both, and tells apart recursive calls.
// A call that throws leaves its record behind, and the next call from that depth replaces it.
#include "programs/buckets.h"
#include "programs/probe/counters.h"

BPF_TABLE("lru_hash", struct frame_key, struct running_call, running_calls, WITH_LATENCY ? MAX_RUNNING_CALLS : 1);
BPF_ARRAY(watched_since_ns, u64, 1); // entries may have been missed until then, so older records match nothing
BPF_ARRAY(slower_than_ns, u64, 1);   // 0 if no call is to be sent
BPF_RINGBUF_OUTPUT(slow_calls, 64);

static __always_inline void start_timing(u64 thread, u64 sp, u32 method, u32 body, u64 stack, u32 weight)
{
    struct frame_key key = {thread, sp, method};
    struct running_call call = {.stack = stack, .body = body, .weight = weight};
    read_user_memory(&call.return_address, sizeof(u64), (void *)sp);
    call.start_ns = bpf_ktime_get_ns();
    running_calls.update(&key, &call);
}

static __always_inline void forget_timing(u64 thread, u64 sp, u32 method)
{
    struct frame_key key = {thread, sp, method};
    running_calls.delete(&key);
}

// With `returned_to`, only a call that was made from there is timed.
static __always_inline void stop_timing(u64 thread, u64 sp, u32 method, u64 returned_to)
{
    u32 first = 0;
    u64 now = bpf_ktime_get_ns();
    struct frame_key key = {thread, sp, method};
    struct running_call *found = running_calls.lookup(&key);
    u64 *since = watched_since_ns.lookup(&first);
    if (!found || !since)
        return;
    struct running_call call = *found;
    running_calls.delete(&key);
    if (call.start_ns < *since || (returned_to && returned_to != call.return_address))
        return;

    u64 duration = now - call.start_ns;
    add_to_counter(call.body, COUNTER_LATENCY, latency_bucket(duration), call.weight, duration);
    u64 *limit = slower_than_ns.lookup(&first);
    if (limit && *limit && duration > *limit) {
        struct slow_record slow = {now, duration, call.stack, call.body, thread};
        if (slow_calls.ringbuf_output(&slow, sizeof(slow), BPF_RB_NO_WAKEUP))
            add_to_counter(call.body, COUNTER_SLOW_LOST, 0, 1, 0);
    }
}
