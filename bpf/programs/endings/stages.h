// The stages of a capture. None of them waits: all together take a fraction of a millisecond.
#include "programs/endings/copies.h"

#define THREADS_PER_CALL 10
#define MAX_NATIVE_FRAMES 40 // that are kept below a call that the walk skips to
#define MAX_CALLS_IN_STAGE 256 // but the last takes all that are left
#define MAX_CALLS_IN_CAPTURE 1536
#define CALLS_OF_BATCH 32

static __always_inline void take_thread(struct capture *capture, struct walk *walk, u64 thread)
{
    struct runtime *runtime = &capture->runtime;
    capture->event.has_thread = true;
    capture->event.exception = reference_at(walk, read_word(walk, thread + runtime->last_thrown_at), 0);
    capture->is_fatal_error = read_u32(walk, thread + runtime->is_fatal_at);
    capture->stack_top = read_word(walk, thread + runtime->stack_top_at);
    capture->native_call = read_word(walk, thread + runtime->top_frame_at);
}

// Looks for the current thread in the runtime's list. Each stage is true while it has more to do.
static __always_inline bool find_thread(struct capture *capture, struct walk *walk)
{
#pragma nounroll
    for (int i = 0; i < THREADS_PER_CALL; i++) {
        if (!capture->cursor || !(capture->cursor = read_word(walk, capture->cursor)))
            return false;
        if (read_u32(walk, capture->cursor - capture->runtime.link_at + capture->runtime.os_id_at) == capture->own_tid) {
            take_thread(capture, walk, capture->cursor - capture->runtime.link_at);
            return false;
        }
    }
    return true;
}

static __always_inline void choose_start(struct capture *capture, struct walk *walk)
{
    start_at_kernel_entry(walk);
    capture->event.first_sp = walk->sp;
    begin_cycle_search(&capture->search, capture->stack_top);
    if (!capture->event.follows_overflow)
        capture->stage = STAGE_WALK;
}

// It starts one whole turn before the cycle's end, so that user space can tell the cycle's methods from their callers.
static __always_inline void start_at_last_turn(struct capture *capture, struct walk *walk)
{
    struct cycle_search *search = &capture->search;
    u64 turn = search->previous_turn, bp = search->turn_bytes ? search->frameless.bp : reference_at(walk, turn, 0);
    capture->event.first_sp = turn + 16;
    capture->native_call = 0;
    start_at(walk, reference_at(walk, turn, 8), capture->event.first_sp, bp, 0, AT_CALL);
}

// How many frames were walked by rules, with the first that had none.
static __always_inline u32 sure_depth(struct walk *walk)
{
    walk->scratch = 0;
#pragma nounroll
    for (u32 i = 0; i < MAX_NATIVE_FRAMES && i < *(volatile u16 *)&walk->stack.user_depth; i++) {
        struct region_value *region = find_region(walk, walk->frames[i] - (i > 0));
        walk->scratch = i + 1;
        if (!region)
            break;
        if (region->kind == REGION_WANTED || region->kind == REGION_PLAIN)
            break;
    }
    return walk->scratch;
}

// A library that no stack has passed through has no unwind table yet, and now it is too late. But the runtime has a
// record of where managed code called out, and the walk goes on from there.
static __always_inline void skip_to_native_call(struct capture *capture, struct walk *walk)
{
    u64 record = capture->native_call;
    capture->native_call = 0;
    u64 ip = read_word(walk, record + capture->runtime.call_ip_at);
    u64 sp = read_word(walk, record + capture->runtime.call_sp_at);
    u64 bp = read_word(walk, record + capture->runtime.call_bp_at);
    // The record lies in the caller's own frame. The thread's other kinds of records do not look like that.
    if (record < sp || record >= bp || bp >= capture->stack_top || !find_region(walk, ip))
        return;
    if (!walk->stack.wanted && walk->sp > sp) // the walk had come past the call before it broke
        return;
    start_at(walk, ip, sp, bp, 0, AT_CALL);
    walk->stack.ending = ENDING_TRUNCATED;
    capture->event.skips_frames = true;
    walk->stack.user_depth = sure_depth(walk);
    unwind_stack(walk);
}

static __always_inline bool walk_last_stack(struct capture *capture, struct walk *walk)
{
    unwind_stack(walk);
    if (capture->native_call && (walk->stack.wanted || walk->stack.ending == ENDING_BROKEN))
        skip_to_native_call(capture, walk);
    return false;
}

// It takes one frame in each call.
static __always_inline bool plan_copies(struct capture *capture, struct walk *walk)
{
    u64 index = capture->calls_in_stage;
    capture->event.last_sp = walk->sp;
    if (!capture->runtime.pid_namespace.inode) // user space has told of no runtime
        return false;
    if (!index && capture->is_fatal_error && !capture->event.follows_overflow)
        push(capture, capture->event.first_sp, FIRST_STACK);
    if (!index)
        push(capture, capture->event.exception, FIRST_EXCEPTION);
    asm volatile("" : "+r"(index));
    if (index >= MAX_LAST_FRAMES || index >= walk->stack.user_depth)
        return false;
    add_code_address(capture, walk, walk->frames[index] - (index > 0));
    return true;
}

static __always_inline bool work_a_little(struct capture *capture, struct walk *walk)
{
    u32 stage = capture->stage;
    if (stage == STAGE_FIND_THREAD)
        return find_thread(capture, walk);
    if (stage == STAGE_LEAVE_CYCLE)
        return search_cycle(&capture->search, walk);
    if (stage == STAGE_WALK)
        return walk_last_stack(capture, walk);
    if (stage == STAGE_PLAN_COPIES)
        return plan_copies(capture, walk);
    return stage == STAGE_FIND_BODIES ? find_bodies(capture, walk) : apply_rules(capture, walk);
}

// Counts a call, and goes on to the next stage if this one is done or has had its share.
static __always_inline void count_call(struct capture *capture, struct walk *walk, bool has_more)
{
    if (has_more && (++capture->calls_in_stage < MAX_CALLS_IN_STAGE || capture->stage == STAGE_COPY_METHODS))
        return;
    u32 ended = capture->stage++;
    capture->calls_in_stage = 0;
    if (ended == STAGE_FIND_THREAD)
        choose_start(capture, walk);
    else if (ended == STAGE_LEAVE_CYCLE)
        start_at_last_turn(capture, walk);
}

// True if more is left.
int work_on_stage(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u64)ctx);
    if (!walk)
        return false;
    struct capture *capture = current_capture();
    if (!capture)
        return false;
    count_call(capture, walk, work_a_little(capture, walk));
    return capture->stage != STAGE_DONE;
}

int work_on_stages(struct routine *ctx)
{
    RETURN_BATCH(CALLS_OF_BATCH, call_work_on_stage((u64)ctx));
}
