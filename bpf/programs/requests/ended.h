// A request that ends. The hosting layer's RequestStop has no arguments. But one of its callers is Kestrel's loop, whose
// state machine still has the connection, with the endpoint and the status, and the context, with the time of the start.
#include "programs/buckets.h"
#include "programs/requests/sockets.h"
#include "unwind/counts.h"

#define MAX_FRAMES_TO_KESTREL 12
#define MAX_WORDS_SEARCHED 512
#define WORDS_OF_BATCH 32
#define STATE_RUNNING 0xffffffff
#define NOT_FOUND 404
#define EARLY_RESPONSE_NS 1000000

struct request_record {
    struct ended_request request;
    struct request_texts texts;
};

BPF_HASH(request_sums, struct request_key, struct request_sum, MAX_REQUEST_BUCKETS);

// Looks at the word at the cursor. True if the search goes on. If a stale word passes too, neither is taken.
int try_word(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u64)ctx);
    if (!walk)
        return false;
    struct request_layout *layout = get_layout();
    if (!layout)
        return false;
    if (walk->call.cursor >= walk->sp) {
        walk->machine = walk->object;
        return false;
    }
    u64 word = read_word(walk, walk->call.cursor);
    walk->call.cursor += 8;
    if (!(word >> 32) || word == walk->object || read_u32(walk, word + layout->state_at) != STATE_RUNNING)
        return true;
    if (type_of(walk, read_word(walk, word + layout->context_at)) != layout->context_type)
        return true;
    if (walk->object)
        return false;
    walk->object = word;
    return true;
}

int try_words(struct routine *ctx)
{
    RETURN_BATCH(WORDS_OF_BATCH, call_try_word((u64)ctx));
}

// Sets walk->machine, if just one of the words from the cursor up to the walk's stack pointer can be it.
int search_for_machine(struct routine *ctx)
{
    REPEAT(MAX_WORDS_SEARCHED / WORDS_OF_BATCH, call_try_words((u64)ctx));
    return 0;
}

// Sets walk->machine, if this frame is known to be Kestrel's loop. True if the walk goes on.
int step_to_kestrel(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u64)ctx);
    if (!walk)
        return false;
    u64 ip = walk->ip;
    if (!add_user_frame(walk) || !step_to_caller(walk))
        return false;
    struct async_frame *frame = async_frame_at(walk, ip);
    if (!frame || frame->role != FRAME_KESTREL)
        return true;
    walk->machine = read_word(walk, walk->sp - frame->this_below_cfa);
    return false;
}

// An error page clears the endpoint, or routes the request again. The first one is then among the request's items.
static __always_inline u64 first_endpoint(struct walk *walk, struct async_layout *routing, u64 connection)
{
    u64 items = word_of(walk, connection, PATH_ITEMS);
    u64 entry = find_entry(walk, items, sizeof("__OriginalEndpoint") - 1, CHARACTERS("oint"));
    return entry ? read_word(walk, entry + 8) : read_word(walk, connection + routing->endpoint_at);
}

// 1 more than the status, or 0. A response with no message has it among its headers.
static __always_inline u32 grpc_status_of(struct walk *walk, u64 connection)
{
    u64 text = word_of(walk, connection, PATH_GRPC_TRAILER);
    if (!text) {
        u64 headers = word_of(walk, connection, PATH_OTHER_HEADERS);
        text = reference_at(walk, find_entry(walk, headers, sizeof("grpc-status") - 1, CHARACTERS("atus")), 16);
    }
    u32 digits = reference_at(walk, text, STRING_TEXT_AT), first = digits & 15, second = digits >> 16;
    return digits ? 1 + (second ? 10 * first + (second & 15) : first) : 0;
}

// The handler may have gone on after its response. With nothing left to send over HTTP/1, the last send was its end.
static __always_inline u64 end_of_response(struct walk *walk, struct request_layout *layout, u64 connection,
                                           struct ended_request *request)
{
    u32 client = client_key(read_u32(walk, connection + layout->own_port_at), request->peer_port);
    u64 *last = last_responses.lookup(&client), now = request->time_ns;
    if (!last || *last <= request->started_ns || *last + EARLY_RESPONSE_NS > now)
        return now;
    u64 unsent = field_at(walk, connection, PATH_UNSENT_BYTES);
    if (!unsent || read_word(walk, unsent) || (u8)read_u32(walk, connection + layout->aborted_at))
        return now;
    u64 sent = *(volatile u64 *)last; // the rest may have left meanwhile
    return sent < now ? sent : now;
}

static __always_inline void add_request(struct ended_request *request)
{
    struct request_key key = {request->route,       current_epoch(),   request->status,
                              latency_bucket(request->duration_ns), request->grpc_status, request->is_stream};
    struct request_sum zero = {}, *sum = request_sums.lookup(&key);
    if (!sum) {
        request_sums.insert(&key, &zero);
        sum = request_sums.lookup(&key);
    }
    if (!sum) {
        add_to_counter(REQUESTS_UNLISTED, request->weight);
        return;
    }
    __sync_fetch_and_add(&sum->times, request->weight);
    __sync_fetch_and_add(&sum->total_ns, request->weight * request->duration_ns);
}

static __always_inline void send_request(struct walk *walk, struct request_layout *layout, u64 connection,
                                         struct request_record *record, bool with_texts)
{
    u64 context = read_word(walk, walk->machine + layout->context_at);
    u64 feature = layout->activity_type ? reference_at(walk, context, layout->activity_feature_at) : 0;
    u64 activity = reference_at(walk, feature, FIRST_FIELD_AT);
    record->request.span = span_of(walk, layout, activity);
    if (!with_texts) {
        send_record(record, sizeof(record->request));
        return;
    }
    u64 trace_id = reference_at(walk, activity, layout->trace_id_at), path = read_word(walk, connection + layout->path_at);
    struct request_texts *texts = &record->texts;
    record->request.trace_id_length = copy_string(walk, trace_id, texts->trace_id, sizeof(texts->trace_id));
    record->request.path_length = copy_string(walk, path, texts->path, sizeof(texts->path));
    send_record(record, sizeof(*record));
}

// False if the request cannot be read.
static __always_inline bool take_request(struct walk *walk, u64 weight)
{
    u32 pid = walk->stack.pid;
    struct async_layout *routing = async_layouts.lookup(&pid);
    struct request_layout *layout = get_layout();
    struct request_settings *settings = get_settings();
    if (!routing || !layout || !settings || !layout->started_at)
        return false;
    walk->call.cursor = walk->sp;
    walk->machine = walk->object = 0;
    walk->max_depth = settings->frames_to_kestrel;
    REPEAT(MAX_FRAMES_TO_KESTREL, call_step_to_kestrel(walk->slot));
    if (!walk->machine) {
        announce_stack(walk); // the JIT has made a new version of the loop, which user space learns of from this stack
        call_search_for_machine(walk->slot);
    }
    u64 connection = connection_in(walk, routing, walk->machine);
    if (!connection)
        return false;
    // A record is too large for the program's stack, and the walk's frames are not in use.
    struct request_record *record = (struct request_record *)walk->frames;
    struct ended_request *request = &record->request;
    u64 started = reference_at(walk, read_word(walk, walk->machine + layout->context_at), layout->started_at);
    request->started_ns = started - settings->clock_offset_ns;
    request->time_ns = walk->stack.time_ns;
    walk->object = first_endpoint(walk, routing, connection);
    if (!started || request->started_ns > request->time_ns || (walk->object && !routing->route_endpoint_type))
        return false;
    request->weight = weight;
    request->route = keep_route(walk, routing, connection, walk->object);
    request->status = read_u32(walk, connection + layout->status_at);
    request->peer_port = read_u32(walk, connection + layout->peer_port_at);
    request->duration_ns = end_of_response(walk, layout, connection, request) - request->started_ns;
    walk->object = word_of(walk, connection, PATH_CONTENT_TYPE);
    request->is_stream = (u8)read_u32(walk, connection + layout->upgraded_at) ||
                         characters_of(walk, walk->object, sizeof("text/ev") - 1) == CHARACTERS("ent-");
    bool is_grpc = characters_of(walk, walk->object, sizeof("application/") - 1) == CHARACTERS("grpc");
    request->grpc_status = is_grpc ? grpc_status_of(walk, connection) : 0;
    bool is_unrouted = settings->sends_unrouted && walk->route.length == NO_TEMPLATE && request->status != NOT_FOUND;
    request->kind = is_unrouted ? RECORD_UNROUTED : RECORD_REQUEST;
    if (!is_unrouted)
        add_request(request);
    bool is_slow = settings->slower_than_ns && request->duration_ns > settings->slower_than_ns && !request->is_stream;
    walk->scratch = is_slow || *(volatile u32 *)&request->kind == RECORD_UNROUTED;
    if (walk->scratch || get_switch(SWITCH_CALLS))
        send_request(walk, layout, connection, record, walk->scratch);
    return true;
}
