// Times a call from its entry to an exit. The stack pointer is the same at both, and tells apart recursive calls.
// A call that throws leaves its record behind, and the next call from that depth replaces it.
#include "programs/buckets.h"
#include "programs/probe/arguments.h"

BPF_TABLE("lru_hash", struct frame_key, struct running_call, running_calls, WITH_LATENCY ? MAX_RUNNING_CALLS : 1);
BPF_ARRAY(watched_since_ns, u64, 1); // entries may have been missed until then, so older records match nothing
BPF_HASH(group_durations, struct group_key, struct counter_value, SIZED_AT_LOAD);
BPF_RINGBUF_OUTPUT(sent_calls, SIZED_AT_LOAD);

static __always_inline void start_timing(struct frame_key *key, struct running_call *call)
{
    call->thread = key->thread;
    call->start_ns = bpf_ktime_get_ns();
    running_calls.update(key, call);
}

static __always_inline void forget_call(struct frame_key *key)
{
    running_calls.delete(key);
    if (WITH_ARGUMENTS)
        running_values.delete(key);
}

static __always_inline void send_call(struct frame_key *key, struct running_call *call, u64 duration, u64 shown)
{
    struct sent_call header = {call->start_ns, duration, call->stack, call->body, call->thread, call->completion};
    struct call_values *values = values_of(key);
    long failed;
    asm volatile("" : "+r"(shown));
    if (values && shown <= MAX_SHOWN) {
        values->header = header;
        u64 size = sizeof(header) + shown * sizeof(struct argument_value);
        failed = sent_calls.ringbuf_output(&values->header, size, BPF_RB_NO_WAKEUP);
    } else {
        failed = sent_calls.ringbuf_output(&header, sizeof(header), BPF_RB_NO_WAKEUP);
    }
    if (failed)
        add_to_counter(call->body, COUNTER_UNSENT, 0, 1, 0);
}

// Gives up on the call that last began at this depth, if its end was not seen.
static __always_inline void abandon_call(struct frame_key *key)
{
    struct running_call *call = running_calls.lookup(key);
    struct probe_settings *settings = get_probe_settings();
    if (!call || !settings)
        return;
    if (settings->sends_every_call && !call->pending)
        send_call(key, call, 0, settings->shown);
    forget_call(key);
}

// The value is entered again, since the call may have begun in an earlier epoch.
static __always_inline bool add_to_group(struct frame_key *key, struct running_call *call, u64 index, u32 bucket,
                                         u64 duration)
{
    struct call_values *values = values_of(key);
    asm volatile("" : "+r"(index));
    if (!values || index >= MAX_SHOWN)
        return false;
    struct value_count *count = entry_for(&values->values[index], call->body, index);
    if (!count)
        return false;
    struct group_key group = {count->id, values->values[index].epoch, bucket};
    struct counter_value zero = {}, *counter = group_durations.lookup(&group);
    if (!counter) {
        group_durations.insert(&group, &zero);
        counter = group_durations.lookup(&group);
    }
    if (!counter)
        return false;
    __sync_fetch_and_add(&counter->times, call->weight);
    __sync_fetch_and_add(&counter->total, call->weight * duration);
    return true;
}

static __always_inline bool is_sent(struct probe_settings *settings, u64 duration)
{
    return settings->sends_every_call || (settings->slower_than_ns && duration > settings->slower_than_ns);
}

static __always_inline void end_call(struct frame_key *key, struct running_call *call, u64 duration)
{
    struct probe_settings *settings = get_probe_settings();
    if (!settings)
        return;
    u32 bucket = latency_bucket(duration);
    add_to_counter(call->body, COUNTER_LATENCY, bucket, call->weight, duration);
    if (WITH_ARGUMENTS && settings->grouped_by && !add_to_group(key, call, settings->grouped_by - 1, bucket, duration))
        add_to_counter(call->body, COUNTER_UNGROUPED, bucket, call->weight, duration);
    if (is_sent(settings, duration))
        send_call(key, call, duration, settings->shown);
    forget_call(key);
}

// At a return site, only a call that was made from there is timed.
static __always_inline void take_exit(struct pt_regs *regs, struct site_value *site, u64 thread)
{
    u32 first = 0;
    u64 now = bpf_ktime_get_ns();
    bool returned = site->roles & ROLE_RETURN_SITE;
    struct frame_key frame = {thread, SP(regs) - PUSHED_BY_CALL * returned, site->method}, *key = &frame;
    struct running_call *found = running_calls.lookup(key);
    u64 *since = watched_since_ns.lookup(&first);
    if (!found || !since)
        return;
    struct running_call call = *found;
    if (call.start_ns < *since || call.start_ns < site->since_ns || (returned && IP(regs) != call.return_address)) {
        abandon_call(key);
        return;
    }
    u32 decision = inspect_exit(regs, site, key, &call);
    if (decision == UNDECIDED)
        add_to_counter(call.body, COUNTER_UNDECIDED, 0, call.weight, 0);
    if (decision == KEEP)
        end_call(key, &call, now > call.start_ns ? now - call.start_ns : 1);
    else
        forget_call(key);
}
