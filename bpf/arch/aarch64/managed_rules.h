// Unwind rules for managed code, read from the code itself. Every method builds a frame record, so only an interrupted
// one has to be looked at: before its prolog has set x29, and after its epilog has restored it, x30 has the caller.
#include "unwind/reads.h"
#include "unwind/rule.h"

#define PROLOG_INSTRUCTIONS 16
#define EPILOG_INSTRUCTIONS 12
#define BOUNDARY_RULE RULE_FRAMELESS

// 1 or 0, with no branch for the verifier to follow.
static __always_inline u32 matches(u32 word, u32 mask, u32 bits)
{
    u64 difference = (word & mask) ^ bits;
    asm volatile("" : "+r"(difference));
    return (difference - 1) >> 63;
}

#define SETS_FP(word) matches(word, 0xffc003ff, 0x910003fd)
#define IS_CALL(word) (matches(word, 0xfc000000, 0x94000000) | matches(word, 0xfffffc1f, 0xd63f0000))
#define RESTORES_RECORD(word) matches(word, 0xfe407fff, 0xa8407bfd)
#define IS_BRANCH(word) matches(word, 0x1c000000, 0x14000000)

// A handler keeps its method's x29, so for it the prolog counts as going on until its first call.
static __always_inline bool is_in_prolog(struct walk *walk, u64 start)
{
    u64 has_run = (walk->ip - start) / 4;
    u32 *code = (u32 *)walk->code, ends = 0;
    if (!start || has_run > PROLOG_INSTRUCTIONS)
        return false;
    read_user(walk, code, 4 * has_run, start);
#pragma unroll
    for (int i = 0; i < PROLOG_INSTRUCTIONS; i++)
        ends |= (SETS_FP(code[i]) | IS_CALL(code[i])) << i;
    return !(ends & ((1U << has_run) - 1));
}

static __always_inline bool is_in_epilog(struct walk *walk)
{
    u32 *code = (u32 *)walk->code, restores = 0, branches = 0;
    if (read_user(walk, code, 4 * EPILOG_INSTRUCTIONS, walk->ip - 4 * EPILOG_INSTRUCTIONS))
        return false;
#pragma unroll
    for (int i = 0; i < EPILOG_INSTRUCTIONS; i++) {
        restores |= RESTORES_RECORD(code[i]) << i;
        branches |= IS_BRANCH(code[i]) << i;
    }
    return restores > branches; // the last of them has the highest bit
}

// `start` is 0 if the method is too long for its start to be found.
static __always_inline u32 managed_rule(struct walk *walk, u64 start)
{
    if (walk->place == AT_ANY && (is_in_prolog(walk, start) || is_in_epilog(walk)))
        return RULE_STUB;
    return RULE_FRAMED;
}
