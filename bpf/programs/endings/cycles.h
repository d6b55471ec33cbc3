// Finding where an overflow's cycle of calls was entered. Such a stack is too deep to walk, so this gets into the cycle
// near the stack's top, and goes outwards from there. The code there may be of an older tier than that at the fault.
#include "unwind/stacks.h"

#define CYCLE_STEPS_PER_CALL 18
#define CALLERS_BYTES (64 << 10) // the callers of a cycle are taken to need less of the stack
#define LARGEST_FRAME_BYTES (16 << 10)
// What earlier calls have left may look like a frame, but such a chain soon breaks or joins the true one.
#define HOPS_TO_TRUST 4

// A cycle whose methods keep no frame pointer. It is 0 for any other.
struct frameless_cycle {
    u64 return_address;
    u64 bp; // which they leave as their caller had it
};

// Each place is that of a frame's link: the caller's frame pointer if it is kept, and then the return address.
struct cycle_search {
    struct frameless_cycle frameless;
    volatile u64 stack_top, scanned, cursor, hops;
    volatile u64 return_address; // that marks each turn, once one has been chosen
    volatile u64 last_turn, previous_turn;
    volatile u64 turn_bytes; // of a frameless cycle, once two turns have been met
};

// For a walk that has stopped in the cycle.
static __always_inline struct frameless_cycle frameless_cycle_at(struct walk *walk)
{
    return (struct frameless_cycle){walk->bp - walk->sp < LARGEST_FRAME_BYTES ? 0 : walk->ip, walk->bp};
}

static __always_inline void begin_cycle_search(struct cycle_search *search, u64 stack_top)
{
    search->stack_top = stack_top;
    search->cursor = search->scanned = (stack_top - CALLERS_BYTES) & ~15ULL;
}

static __always_inline void note_turn(struct cycle_search *search)
{
    search->previous_turn = search->last_turn;
    search->last_turn = search->cursor;
}

// Where to look next, or 0.
static __always_inline u64 next_place(struct cycle_search *search, u64 caller_bp, u64 return_address)
{
    u64 at = search->cursor;
    if (return_address && return_address == search->frameless.return_address) {
        note_turn(search);
        search->turn_bytes = search->previous_turn ? at - search->previous_turn : 0;
        return search->scanned = at + (search->turn_bytes ?: 16);
    }
    if (search->turn_bytes)
        return 0;
    if (search->hops == HOPS_TO_TRUST)
        search->return_address = return_address;
    if (search->hops >= HOPS_TO_TRUST && return_address == search->return_address)
        note_turn(search);
    if (caller_bp - at - 1 < LARGEST_FRAME_BYTES) {
        search->hops++;
        return caller_bp;
    }
    if (search->hops >= HOPS_TO_TRUST)
        return 0;
    search->hops = 0;
    return search->scanned += 16;
}

// True if more is left.
static __always_inline bool search_cycle(struct cycle_search *search, struct walk *walk)
{
#pragma nounroll
    for (int i = 0; i < CYCLE_STEPS_PER_CALL && search->cursor - 1 < search->stack_top; i++) {
        u64 link[2] = {};
        read_user(walk, link, sizeof(link), search->cursor);
        search->cursor = next_place(search, link[0], link[1]);
    }
    return search->cursor - 1 < search->stack_top;
}
