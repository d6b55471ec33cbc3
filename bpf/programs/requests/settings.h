// What user space tells the program, and the program's counters and ring.
#include "abi/requests.h"
#include "helpers.h"
#include "unwind/targets.h"

BPF_ARRAY(request_layout, struct request_layout, 1);
BPF_ARRAY(request_settings, struct request_settings, 1);
BPF_ARRAY(request_switches, u64, SWITCH_COUNT);
BPF_ARRAY(request_counters, u64, REQUESTS_COUNTERS);
BPF_RINGBUF_OUTPUT(request_records, SIZED_AT_LOAD);

static __always_inline struct request_layout *get_layout(void)
{
    u32 first = 0;
    return request_layout.lookup(&first);
}

static __always_inline struct request_settings *get_settings(void)
{
    u32 first = 0;
    return request_settings.lookup(&first);
}

// As traced_thread. A run may trace many processes, and each that serves requests has a program of its own.
static __always_inline u64 served_thread(void)
{
    u64 thread = traced_thread();
    struct request_settings *settings = get_settings();
    return settings && thread >> 32 == settings->pid ? thread : 0;
}

static __always_inline u64 get_switch(u32 which)
{
    u64 *value = request_switches.lookup(&which);
    return value ? *value : 0;
}

static __always_inline void add_to_counter(u32 which, u64 weight)
{
    u64 *count = request_counters.lookup(&which);
    if (count)
        __sync_fetch_and_add(count, weight);
}

// User space looks ten times a second, and waking it would cost more than the record.
static __always_inline void send_record(void *record, u64 size)
{
    if (request_records.ringbuf_output(record, size, BPF_RB_NO_WAKEUP))
        add_to_counter(REQUESTS_RECORDS_LOST, 1);
}
