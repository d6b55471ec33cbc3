// One step of a walk: from a frame to its caller. A frame's record is the caller's x29, and then the return address.
//
//     RULE_FRAMED, RULE_UNKNOWN  x29 points at the record, which may lie anywhere in the frame
//     RULE_BP                    the same, and the CFA is `words` above it
//     RULE_SP                    the CFA is `words` above sp, and the return address `saved_bp` words below the CFA
//     RULE_LINK_SAVED            the same, in a function that leaves x29 alone
//     RULE_FRAMELESS, RULE_PLT   x30 has the return address, and the CFA is `words` above sp
//     RULE_STUB                  x30 has it, and the CFA is not known
//
// Where the CFA is not known, the walk takes the end of the record for it.
#include "unwind/rule_lookup.h"

#define SIGNAL_REGISTERS_AT 544 // of x29, x30, sp and pc, from the trampoline's stack pointer

// A signature lies in the bits above all addresses. Stacks are in the upper half of those, whatever their width.
static __always_inline u64 without_signature(struct walk *walk, u64 address)
{
    u64 mask = walk->sp;
#pragma unroll
    for (int shift = 1; shift < 64; shift *= 2)
        mask |= mask >> shift;
    return address & (mask | 0x7fffffffffULL);
}

// Moves to the caller. False, with the ending set, if there is none or it cannot be known.
static __always_inline bool step_to_caller(struct walk *walk)
{
    walk->rule = find_rule(walk);
    u32 rule = walk->rule, kind = RULE_KIND(rule), place = walk->place;
    u64 bytes = 8 * (u64)RULE_WORDS(rule), below_cfa = 8 * (u64)RULE_SAVED_BP(rule) + 8;
    u64 saved[4] = {}, record = walk->bp, cfa = record + 16;
    bool knew_sp = walk->knows_sp;
    walk->place = AT_CALL;
    if (kind == RULE_END) {
        walk->stack.ending = ENDING_COMPLETE;
        return false;
    }
    if (kind == RULE_SIGNAL && knew_sp && !read_user(walk, saved, 32, walk->sp + SIGNAL_REGISTERS_AT)) {
        walk->bp = saved[0];
        walk->link = saved[1];
        walk->sp = saved[2];
        walk->ip = saved[3];
        walk->place = AT_ANY;
        return true;
    }
    if (place != AT_CALL && (1 << kind & (1 << RULE_FRAMELESS | 1 << RULE_PLT | 1 << RULE_STUB))) {
        walk->sp += bytes;
        walk->knows_sp = kind != RULE_STUB;
        walk->ip = without_signature(walk, walk->link);
        return true;
    }

    walk->knows_sp = 1 << kind & (1 << RULE_BP | 1 << RULE_SP | 1 << RULE_LINK_SAVED) ? 1 : 0;
    if (kind == RULE_BP) {
        cfa = record + bytes;
    } else if (kind == RULE_SP || kind == RULE_LINK_SAVED) {
        cfa = knew_sp ? walk->sp + bytes : kind == RULE_SP ? record + below_cfa : 0;
        record = cfa - below_cfa;
    }
    if (kind == RULE_SIGNAL || cfa <= walk->sp || read_user(walk, saved, 16, record) || saved[1] < SMALLEST_PAGE) {
        walk->stack.ending = ENDING_BROKEN;
        return false;
    }
    if (kind != RULE_LINK_SAVED)
        walk->bp = saved[0];
    walk->ip = without_signature(walk, saved[1]);
    walk->sp = cfa;
    return true;
}
