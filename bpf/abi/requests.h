// What programs/requests.c shares with Python. Each name that ends in _at is a byte offset.

#define MAX_REQUEST_BUCKETS 131072
#define MAX_PATH_LENGTH 256 // in UTF-16 units, as are the next two
#define MAX_TEXT_LENGTH 2048
#define TRACE_ID_LENGTH 32
#define MAX_BATCH_TEXTS 8
#define MAX_SOCKETS 16384
#define MAX_PATH_STEPS 6
#define MAX_RECIPES 32
#define PROVIDER_NAME_BYTES 48

// The fields that lead from an object to a value. runtime/libraries has their names.
struct field_step {
    u64 owner; // the type that the object must have, or 0
    u64 offset;
};

struct field_path {
    u64 length; // 0 until all its types are loaded
    struct field_step steps[MAX_PATH_STEPS];
};

enum path_id {
    // From a connection.
    PATH_ITEMS,
    PATH_CONTENT_TYPE,
    PATH_GRPC_TRAILER,
    PATH_OTHER_HEADERS,
    PATH_UNSENT_BYTES,
    // From a box, and from any other task.
    PATH_BOX_LOCALS,
    PATH_TASK_LOCALS,
    PATH_OF_RECIPES, // each recipe has PART_COUNT paths from here on
};

// What a recipe reads of a driver's state machine.
enum recipe_part {
    PART_TEXT,
    PART_BATCH,      // a list of commands, where there is no text
    PART_BATCH_TEXT, // from one of those
    PART_VERB,
    PART_SUBJECT, // the object that stands for the call
    PART_RESPONSE,
    PART_DETAIL,
    PART_WAIT, // a recipe that has this tells of a wait for a pooled connection, and not of a call
    PART_COUNT,
};

struct request_layout {
    u64 context_type, activity_type;
    u32 state_at, context_at, status_at, path_at, own_port_at, peer_port_at, upgraded_at, aborted_at;
    u32 started_at, activity_feature_at;
    u32 trace_id_at, span_id_at, parent_at, operation_at, duration_at;
};

struct request_settings {
    u64 slower_than_ns;  // 0 if no request counts as slow
    s64 clock_offset_ns; // of the target's time namespace
    u32 frames_to_kestrel;
    u32 event_provider_at, event_id_at, provider_name_at;
    u32 sends_unrouted; // if so, user space groups those requests by their paths
    u32 pid;
};

enum request_switch {
    SWITCH_WEIGHT, // of a request
    SWITCH_CALLS,
    SWITCH_TLS,
    SWITCH_RESTING, // no request is timed, and no call begins
    SWITCH_COUNT,
};

enum request_counter {
    REQUESTS_UNREAD,   // their connection could not be found
    REQUESTS_UNLISTED, // they did not fit the map
    REQUESTS_RECORDS_LOST,
    REQUESTS_CALLS_LOST, // there was no room for their socket or their walk
    REQUESTS_HOSTING_HITS,
    REQUESTS_CALL_HITS,
    REQUESTS_COUNTERS,
};

struct request_key {
    u64 route;
    u32 epoch;
    u16 status, bucket;
    u32 grpc_status; // 1 more than it is, or 0
    u32 is_stream;
};

struct request_sum {
    u64 times, total_ns;
};

struct event_key {
    u8 provider[PROVIDER_NAME_BYTES];
    u64 id;
};

// What a record is. The value of an event in `wanted_events` is the kind that it gives.
enum record_kind {
    RECORD_REQUEST,  // an ended_request. All others are a call_record
    RECORD_UNROUTED, // one that the kernel has not counted
    RECORD_CONNECT,
    RECORD_SEND,
    RECORD_CLOSE,
    RECORD_UNFOLLOWED, // a send while calls are not followed
    RECORD_TEXT,       // for the thread's next send
    RECORD_STATEMENT,  // the same, in place of any before it
    RECORD_HTTP_START,
    RECORD_HTTP_STOP,
    RECORD_HTTP_FAILURE,
};

// A request is known by its start and its client's port, or else by the span id of its Activity.
struct ended_request {
    u32 kind, peer_port;
    u64 started_ns, time_ns, duration_ns, span, weight, route;
    u32 status, grpc_status, is_stream, path_length, trace_id_length, unused;
};

// It follows the record of a request that is slow or has no route.
struct request_texts {
    u64 trace_id[TRACE_ID_LENGTH / 4];
    u64 path[MAX_PATH_LENGTH / 4];
};

// One or more sends on a socket, and the receives up to its next send.
struct exchange {
    u64 start_ns, sent_ns, received_ns;
    u64 before_lull_ns; // the last receive before a long silence that followed a status
    u16 status;         // of HTTP
    u8 is_connect, awaits_status;
    u16 is_ignored;
    u16 opening_sends; // how many more may be those of a handshake, whose last can be followed by a call at once
};

// Its text follows it.
struct call_record {
    u32 kind, thread;
    u64 time_ns, socket;
    u64 earlier_start_ns, earlier_received_ns, earlier_before_lull_ns; // of the exchange that ends here
    u64 stack, route, request_started_ns, span, subject, wait, wait_detail;
    u64 peer[2], verb[2];
    u32 request_port, descriptor, text_length, batch_size, detail;
    u16 status, peer_port;
    u8 is_ipv6, has_response, recipe, wait_recipe;
};
