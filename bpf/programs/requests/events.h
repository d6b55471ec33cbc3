// The events of EventSources, which all pass through one native function of the runtime.
#include "arch/convention.h"
#include "programs/requests/calls.h"

#define MAX_WANTED_EVENTS 16
#define NOT_WANTED 0xffffffff
#define STATEMENT_VALUE 3

// The function's second argument is an array of these.
struct event_value {
    u64 address;
    u32 size, reserved;
};

BPF_HASH(wanted_events, struct event_key, u32, MAX_WANTED_EVENTS);

static __always_inline u64 user_word(u64 address)
{
    u64 word = 0;
    read_user_memory(&word, sizeof(word), (void *)address);
    return word;
}

// The kind of record that the event gives. Ids collide between providers.
static __always_inline u32 kind_of_event(struct pt_regs *regs)
{
    struct request_settings *settings = get_settings();
    if (!settings)
        return NOT_WANTED;
    u64 event = FIRST_ARGUMENT(regs), provider = user_word(event + settings->event_provider_at);
    struct event_key key = {.id = (u32)user_word(event + settings->event_id_at)};
    read_user_string(key.provider, sizeof(key.provider), (void *)user_word(provider + settings->provider_name_at));
    u32 *kind = wanted_events.lookup(&key);
    return kind ? *kind : NOT_WANTED;
}

static __always_inline struct event_value value_of_event(struct pt_regs *regs, u32 index)
{
    struct event_value value = {};
    if (index < (u32)THIRD_ARGUMENT(regs))
        read_user_memory(&value, sizeof(value), (void *)SECOND_ARGUMENT(regs) + index * sizeof(value));
    return value;
}

// True if a walk has begun.
static __always_inline bool take_client_event(struct pt_regs *regs, u64 thread)
{
    u32 kind = kind_of_event(regs);
    // While the requests are throttled, it is this probe alone that makes their events trap.
    if (kind == NOT_WANTED || (kind == RECORD_REQUEST && get_switch(SWITCH_WEIGHT)))
        return false;
    add_to_counter(REQUESTS_CALL_HITS, 1);
    if (kind == RECORD_REQUEST)
        return false;
    struct walk *walk = begin_call(thread, kind);
    if (!walk)
        return false;
    if (kind == RECORD_STATEMENT) {
        struct event_value text = value_of_event(regs, STATEMENT_VALUE);
        send_with_text(walk, text.address, text.size ? text.size / 2 - 1 : 0);
        walk->owner = 0;
        return false;
    }
    if (kind == RECORD_HTTP_STOP)
        walk->call.record.status = user_word(value_of_event(regs, 0).address);
    walk->call.frames_past_box = 0;
    START_FROM(walk, regs, AT_BOUNDARY);
    return true;
}
