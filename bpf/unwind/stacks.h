// The stack walker that every program shares. Not every kernel lets a function have both routines and tail calls, and
// several hooks may share one walker. So a walk takes two functions:
//
//     BPF_PROG_ARRAY(steps, 1);            // Program.link_tail_call("steps", "walk_on") fills it
//
//     int on_event(ctx) {
//         struct walk *walk = begin_walk(thread);
//         START_FROM(walk, regs, AT_ANY);
//         steps.call(ctx, 0);
//     }
//     int walk_on(ctx) {
//         struct walk *walk = current_walk();
//         walk_stack(walk);
//         u64 stack = finish_walk(walk);
//     }
//
// A stack's id is a hash of its frames. The frames go to user space once, when the id is first seen.
#include "unwind/targets.h"
#include "arch/saved_registers.h"
#include "arch/step.h"
#include "unwind/continuations.h"

#define STACKS_PER_WAKEUP 64
#define STEPS_OF_BATCH 30
#define MAX_STEPS_OF_WALK (MAX_USER_FRAMES + 60) // a replaced tier 0 version takes a step, and is no frame

BPF_HASH(known_stacks, u64, u8, SIZED_AT_LOAD);
BPF_RINGBUF_OUTPUT(new_stacks, SIZED_AT_LOAD);

static __always_inline struct walk *walk_owned_by(u64 owner)
{
    struct walk *found = NULL;
    // The last match: when one thread interrupts its own walk, the later slot has the inner one.
    for (u32 i = 0; i < WALKS_PER_CPU; i++) {
        struct walk *walk = walk_in_slot(i);
        if (!walk || walk->owner != owner)
            continue;
        walk->slot = i;
        // Joined into one condition, these tests compile to an OR with a pointer, which the verifier refuses.
        if (!owner)
            return walk;
        found = walk;
    }
    return found;
}

static __always_inline struct walk *current_walk(void)
{
    return walk_owned_by(bpf_get_current_pid_tgid());
}

// NULL if no slot is free; the event then goes under LOST_STACK. A walk that was begun must be finished.
static __always_inline struct walk *begin_walk(u64 thread)
{
    struct walk *walk = walk_owned_by(0);
    if (!walk)
        return NULL;
    *(volatile u64 *)&walk->owner = bpf_get_current_pid_tgid();
    walk->thread = thread;
    walk->ip = 0;
    walk->max_depth = MAX_USER_FRAMES;
    struct run_settings settings = get_run_settings();
    walk->seeks_async_frame = settings.by_route | settings.async_stacks;
    walk->phase = PHASE_UNWIND;
    walk->phase_after_unwinding = PHASE_DONE;
    walk->stack.id = mix(0, thread >> 32);
    walk->stack.time_ns = bpf_ktime_get_ns();
    walk->stack.wanted = walk->stack.route = walk->has_collectible_code = 0;
    walk->stack.pid = thread >> 32;
    walk->stack.user_depth = walk->stack.kernel_depth = walk->stack.awaited_depth = walk->stack.awaiter_count = 0;
    walk->stack.ending = ENDING_TRUNCATED;
    walk->rule_salt = mix(walk->stack.id, walk->stack.time_ns >> RULE_LIFETIME_SHIFT);
    return walk;
}

// `place` is AT_BOUNDARY at a function's first instruction or at its `ret`, and AT_ANY elsewhere.
static __always_inline void start_at(struct walk *walk, u64 ip, u64 sp, u64 bp, u64 link, u32 place)
{
    walk->ip = ip;
    walk->sp = sp;
    walk->bp = bp;
    walk->link = link;
    walk->knows_sp = true;
    walk->place = place;
}

#define START_FROM(walk, regs, place) start_at(walk, IP(regs), SP(regs), BP(regs), LINK(regs), place)

static __always_inline struct saved_registers registers_at_kernel_entry(void)
{
    struct saved_registers saved = {};
    read_saved_registers(&saved, bpf_get_current_task_btf());
    return saved;
}

// For an event in the kernel: starts where the thread left user mode.
static __always_inline void start_at_kernel_entry(struct walk *walk)
{
    struct saved_registers saved = registers_at_kernel_entry();
    START_FROM(walk, &saved, AT_ANY);
}

// Takes in the `bytes` of kernel frames that a helper has put at walk->frames.
static __always_inline void keep_kernel_frames(struct walk *walk, long bytes)
{
    if (bytes <= 0)
        return;
    walk->stack.kernel_depth = bytes / 8UL;
#pragma nounroll
    for (u32 i = 0; i < MAX_KERNEL_FRAMES && i < *(volatile u8 *)&walk->stack.kernel_depth; i++)
        walk->stack.id = mix(walk->stack.id, walk->frames[i]);
}

static __always_inline void add_kernel_frames(struct walk *walk, void *ctx)
{
    if (get_run_settings().kernel_frames)
        keep_kernel_frames(walk, bpf_get_stack(ctx, walk->frames, 8 * MAX_KERNEL_FRAMES, 0));
}

static __always_inline bool add_user_frame(struct walk *walk)
{
    u64 depth = walk->stack.user_depth, index = walk->stack.kernel_depth + depth;
    asm volatile("" : "+r"(index)); // keeps the compiler from hiding the bound from the verifier
    if (depth >= walk->max_depth || index >= MAX_KERNEL_FRAMES + MAX_USER_FRAMES)
        return false;
    // User space takes every frame but the first for a return address, and looks one byte back.
    u64 frame = walk->ip + (depth && walk->place == AT_ANY);
    walk->frames[index] = frame;
    walk->stack.user_depth = depth + 1;
    walk->stack.id = mix(walk->stack.id, frame);
    return true;
}

// True if more frames are left.
int unwind_frame(struct routine *ctx)
{
    struct walk *walk = walk_in_slot((u64)ctx);
    if (!walk)
        return false;
    u64 ip = walk->ip, bp = walk->bp;
    if (walk->place != AT_REPLACED && !add_user_frame(walk))
        return false;
    if (!step_to_caller(walk))
        return false;
#ifdef WALKS_COPIES
    if (lacks_page(walk))
        return false;
#endif
#ifdef FOLLOWS_CALLS
    return goes_on_after_frame(walk, ip, bp);
#else
    if (walk->seeks_async_frame)
        note_if_async_frame(walk, async_frame_at(walk, ip), bp);
    return true;
#endif
}

int unwind_batch(struct routine *ctx)
{
    RETURN_BATCH(STEPS_OF_BATCH, call_unwind_frame((u64)ctx));
}

int unwind_frames(struct routine *ctx)
{
    REPEAT(MAX_STEPS_OF_WALK / STEPS_OF_BATCH, call_unwind_batch((u64)ctx));
    return 0;
}

static __always_inline void unwind_stack(struct walk *walk)
{
    if (walk->ip)
        call_unwind_frames(walk->slot);
    else
        walk->stack.ending = ENDING_BROKEN;
}

static __always_inline void walk_stack(struct walk *walk)
{
    unwind_stack(walk);
    follow_continuations(walk);
}

static __always_inline u64 announce_stack(struct walk *walk)
{
    u64 id = mix(walk->stack.id, walk->stack.ending) | 1;
    u8 yes = 1;
    if (known_stacks.lookup(&id))
        return id;
    if (known_stacks.update(&id, &yes))
        return LOST_STACK;

    walk->stack.id = id;
    u64 count = walk->stack.kernel_depth + walk->stack.user_depth + walk->stack.awaiter_count;
    u64 size = sizeof(walk->stack) + 8 * count;
    asm volatile("" : "+r"(size));
    // User space looks ten times a second anyway. Waking it for each stack would cost more than the walk.
    // But until it has seen a new version of an async method, no stack through that version gets its route.
    // And code that can be freed has to be named while it is there.
    struct run_settings settings = get_run_settings();
    u64 cannot_wait = walk->stack.wanted | walk->has_collectible_code | settings.by_route | settings.async_stacks;
    bool urgent = cannot_wait || (id >> 32) % STACKS_PER_WAKEUP == 0;
    u64 wakeup = urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
    if (size > sizeof(walk->stack) + sizeof(walk->frames) || new_stacks.ringbuf_output(&walk->stack, size, wakeup))
        known_stacks.delete(&id); // the next event with this stack tries again
    return id;
}

// The stack's id, or LOST_STACK. It frees the walk, so take what you need from `thread` and `notes` first.
static __always_inline u64 finish_walk(struct walk *walk)
{
    u64 id = announce_stack(walk);
    asm volatile("" ::: "memory");
    walk->owner = 0;
    return id;
}
