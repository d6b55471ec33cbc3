// One step of a walk: from a frame to its caller.
#include "unwind/rule_lookup.h"

#define MAX_STUB_PUSHES 2

static __always_inline bool is_return_address(struct walk *walk, u64 address)
{
    return ends_in_call(read_word(walk, address - 8));
}

// A stub has no description, so its caller is taken only from a word that points just after a call in known code.
static __always_inline u64 stub_cfa(struct walk *walk)
{
#pragma nounroll
    for (u64 pushes = 0; pushes <= MAX_STUB_PUSHES; pushes++) {
        u64 slot = walk->sp + 8 * pushes, word = read_word(walk, slot);
        if (is_return_address(walk, word) && find_region(walk, word))
            return slot + 8;
    }
    return 0;
}

// The frame's CFA by `rule`, or 0 if only the frame pointer is left to go by.
static __always_inline u64 find_cfa(struct walk *walk, u32 rule)
{
    u32 kind = RULE_KIND(rule);
    u64 bytes = 8 * (u64)RULE_WORDS(rule);
    if (kind == RULE_SP)
        return walk->sp + bytes;
    if (kind == RULE_BP)
        return walk->bp + bytes;
    if (kind == RULE_PLT)
        return walk->sp + (PLT_HAS_PUSHED(walk->ip) ? 16 : 8);
    if (kind == RULE_STUB && walk->place == AT_ANY)
        return stub_cfa(walk);
    // The frame pointer of a replaced tier 0 version is gone, but the size of its frame is known.
    if (kind == RULE_FRAMELESS || (kind == RULE_FRAMED && walk->place == AT_REPLACED))
        return is_return_address(walk, read_word(walk, walk->sp + bytes)) ? walk->sp + bytes + 8 : 0;
    return 0;
}

static __always_inline void leave_signal_handler(struct walk *walk)
{
    u64 context = walk->sp;
    walk->bp = read_word(walk, context + 8 * SIGNAL_BP_WORD);
    walk->sp = read_word(walk, context + 8 * SIGNAL_SP_WORD);
    walk->ip = read_word(walk, context + 8 * SIGNAL_IP_WORD);
    walk->place = AT_ANY;
}

static __always_inline void leave_fault_handler(struct walk *walk, u32 rule)
{
    walk->bp = read_word(walk, walk->sp);
    walk->ip = read_word(walk, walk->sp + 8);
    walk->sp += 8 * (u64)RULE_WORDS(rule);
    walk->place = AT_ANY;
}

// Moves to the caller. False, with the ending set, if there is none or it cannot be known.
static __always_inline bool step_to_caller(struct walk *walk)
{
    u32 rule = find_rule(walk), kind = RULE_KIND(rule);
    if (kind == RULE_END) {
        walk->stack.ending = ENDING_COMPLETE;
        return false;
    }
    if (kind == RULE_SIGNAL) {
        leave_signal_handler(walk);
        return true;
    }
    if (kind == RULE_FAULT) {
        leave_fault_handler(walk, rule);
        return true;
    }

    u64 cfa = find_cfa(walk, rule), saved_bp = RULE_SAVED_BP(rule);
    if (!cfa) {
        cfa = walk->bp + 16;
        saved_bp = 2;
    }
    u64 link[2]; // most frames keep the caller's rbp just below the return address
    if (cfa <= walk->sp || read_user(walk, link, sizeof(link), cfa - 16) || link[1] < SMALLEST_PAGE) {
        walk->stack.ending = ENDING_BROKEN;
        return false;
    }
    if (saved_bp)
        walk->bp = saved_bp == 2 ? link[0] : read_word(walk, cfa - 8 * saved_bp);
    walk->ip = link[1];
    walk->sp = cfa;
    walk->place = kind == RULE_OSR ? AT_REPLACED : AT_CALL;
    return true;
}
