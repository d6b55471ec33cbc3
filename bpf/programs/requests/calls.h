// The record of a call that begins: its stack, its text and its request.
#include "programs/requests/machines.h"

#define FRAMES_TO_WAIT 40

// NULL if there is no room.
static __always_inline struct walk *begin_call(u64 thread, u32 kind)
{
    struct request_settings *settings = get_settings();
    struct walk *walk = settings ? begin_walk(thread) : NULL;
    if (!walk) {
        add_to_counter(REQUESTS_CALLS_LOST, 1);
        return NULL;
    }
    __builtin_memset(&walk->call.record, 0, sizeof(walk->call.record));
    walk->call.record.kind = kind;
    walk->call.record.thread = thread;
    walk->call.record.time_ns = walk->stack.time_ns;
    walk->call.frames_past_box = settings->slower_than_ns ? FRAMES_TO_WAIT : 0;
    walk->call.last_task = walk->machine = 0;
    return walk;
}

static __always_inline void walk_call(struct walk *walk)
{
    unwind_stack(walk);
    if (!walk->seeks_async_frame) { // the frames past the box are no part of the stack
        walk->stack.user_depth = walk->stack.awaited_depth;
        walk->stack.id = walk->call.id_at_box;
        walk->stack.ending = ENDING_COMPLETE;
    }
    follow_continuations(walk);
}

static __always_inline void send_with_text(struct walk *walk, u64 text, u32 length)
{
    walk->call.record.text_length = length;
    u64 size = 2ULL * *(volatile u32 *)&walk->call.record.text_length;
    asm volatile("" : "+r"(size));
    if (size > sizeof(walk->call.text))
        size = sizeof(walk->call.text);
    asm volatile("" : "+r"(size));
    if (size > sizeof(walk->call.text) || read_user(walk, walk->call.text, size, text))
        size = 0;
    send_record(&walk->call.record, sizeof(walk->call.record) + size);
}

static __always_inline void send_batch_texts(struct walk *walk, u32 recipe)
{
    u64 list = word_of(walk, walk->call.text_machine, path_of(recipe, PART_BATCH));
    u64 items = reference_at(walk, list, LIST_ITEMS_AT);
    u32 kind = walk->call.record.kind;
    walk->call.record.batch_size = reference_at(walk, list, LIST_COUNT_AT);
    walk->call.record.kind = RECORD_TEXT;
#pragma nounroll
    for (u32 i = 0; i < MAX_BATCH_TEXTS && i < *(volatile u32 *)&walk->call.record.batch_size; i++) {
        u64 text = word_of(walk, read_word(walk, items + ARRAY_ITEMS_AT + 8 * i), path_of(recipe, PART_BATCH_TEXT));
        send_with_text(walk, text + STRING_TEXT_AT, length_of(walk, text));
    }
    walk->call.record.kind = kind;
}

static __always_inline void note_request(struct walk *walk)
{
    u32 pid = walk->stack.pid;
    struct async_layout *routing = async_layouts.lookup(&pid);
    struct request_layout *layout = get_layout();
    struct request_settings *settings = get_settings();
    if (!routing || !layout || !settings)
        return;
    u64 connection = connection_in(walk, routing, walk->machine);
    if (!connection) {
        walk->call.record.span = span_around(walk, layout, walk->call.last_task);
        return;
    }
    u64 context = layout->started_at ? read_word(walk, walk->machine + layout->context_at) : 0;
    u64 started = type_of(walk, context) == layout->context_type ? reference_at(walk, context, layout->started_at) : 0;
    walk->call.record.route = walk->stack.route ?: keep_route(walk, routing, connection, 0);
    walk->call.record.request_started_ns = started ? started - settings->clock_offset_ns : 0;
    walk->call.record.request_port = read_u32(walk, connection + layout->peer_port_at);
}

// Sends the record. True if it is that of an HTTP call.
static __always_inline bool describe_call(struct walk *walk)
{
    struct call_record *record = &walk->call.record;
    note_request(walk);
    if (record->wait_recipe) {
        record->wait = word_of(walk, walk->call.wait_machine, path_of(record->wait_recipe, PART_WAIT));
        record->wait_detail = word_of(walk, walk->call.wait_machine, path_of(record->wait_recipe, PART_DETAIL));
    }
    u64 machine = walk->call.text_machine; // with no recipe, each path is empty
    record->subject = word_of(walk, machine, path_of(record->recipe, PART_SUBJECT));
    record->detail = word_of(walk, machine, path_of(record->recipe, PART_DETAIL));
    record->has_response = word_of(walk, machine, path_of(record->recipe, PART_RESPONSE)) != 0;
    bool is_http = copy_string(walk, word_of(walk, machine, path_of(record->recipe, PART_VERB)), record->verb,
                               sizeof(record->verb));
    walk->object = word_of(walk, machine, path_of(record->recipe, PART_TEXT));
    if (record->recipe && !length_of(walk, walk->object))
        send_batch_texts(walk, record->recipe);
    record->stack = announce_stack(walk);
    send_with_text(walk, walk->object + STRING_TEXT_AT, length_of(walk, walk->object));
    return is_http;
}
