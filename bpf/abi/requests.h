// What programs/requests.c shares with Python. Each name that ends in _at is a byte offset.

#define MAX_REQUEST_BUCKETS 131072
#define MAX_PATH_LENGTH 256 // in UTF-16 units
#define TRACE_ID_LENGTH 32

struct request_layout {
    u64 diagnostics_module; // of the middleware that runs a failed request again, or 0
    u64 context_type;
    u32 state_at, context_at, status_at, path_at, features_at;
    u32 started_at, activity_feature_at, trace_id_at;
    u32 module_at; // in a MethodTable
};

struct request_settings {
    u64 slower_than_ns;  // 0 if no request is to be sent
    s64 clock_offset_ns; // of the target's time namespace
};

enum request_counter {
    REQUESTS_UNREAD, // their connection could not be found
    REQUESTS_UNLISTED, // they did not fit the map
    REQUESTS_SLOW_LOST,
};

struct request_key {
    u64 route;
    u32 epoch;
    u16 status, bucket;
};

struct request_sum {
    u64 times, total_ns;
};

struct slow_request {
    u64 end_ns, duration_ns, route;
    u32 status, path_length, trace_id_length;
    u64 path[MAX_PATH_LENGTH / 4];
    u64 trace_id[TRACE_ID_LENGTH / 4];
};
