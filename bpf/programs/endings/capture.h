// The state of one capture: what is walked and copied in a thread whose process is about to end.
#include "abi/endings.h"
#include "programs/endings/cycles.h"

#define MAX_CAPTURES 32 // at one moment
#define MAX_PENDING 512
#define MAX_CODE_ADDRESSES 256
#define VISITED_SLOTS 2048

// The stages, in their order. Each gets one call of a routine, or more.
#define STAGE_FIND_THREAD 0
#define STAGE_LEAVE_CYCLE 1
#define STAGE_WALK 2
#define STAGE_PLAN_COPIES 3
#define STAGE_COPY_OBJECTS 4
#define STAGE_FIND_BODIES 5
#define STAGE_COPY_METHODS 6
#define STAGE_DONE 7

// An address that a rule has yet to be applied to, or `count` of them in a row.
struct pending {
    u64 address;
    u16 rule, count, stride;
};

// As in a walk, the state of each loop is here, where the verifier does not track it.
struct capture {
    struct last_event event;
    struct runtime runtime;
    struct cycle_search search;
    volatile u64 cursor, stack_top, native_call;
    volatile u32 stage, calls_in_stage, own_tid, is_fatal_error, pending_count, code_count;
    struct pending pending[MAX_PENDING];
    u64 code_addresses[MAX_CODE_ADDRESSES];
    u32 visited[VISITED_SLOTS];
    struct piece_header piece;
    u8 piece_bytes[MAX_PIECE_BYTES]; // they go to user space in one piece with their header
};

struct capture_bytes {
    char bytes[sizeof(struct capture)];
};
BPF_HASH(captures, u64, struct capture_bytes, MAX_CAPTURES);
BPF_ARRAY(empty_capture, struct capture_bytes, 1);
BPF_HASH(runtimes, u32, struct runtime, MAX_TARGETS);

static __always_inline struct capture *current_capture(void)
{
    u64 thread = bpf_get_current_pid_tgid();
    return (struct capture *)captures.lookup(&thread);
}

// NULL if there is no room.
static __always_inline struct capture *new_capture(void)
{
    u32 first = 0;
    u64 thread = bpf_get_current_pid_tgid();
    struct capture_bytes *empty = empty_capture.lookup(&first);
    return empty && !captures.update(&thread, empty) ? current_capture() : NULL;
}

static __always_inline void free_capture(void)
{
    u64 thread = bpf_get_current_pid_tgid();
    captures.delete(&thread);
}
