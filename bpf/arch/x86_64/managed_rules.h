// Unwind rules for managed code, read from the code itself. The JIT and crossgen write prologs and epilogs of one
// fixed shape, so a method's start is all that has to be known.
#include "unwind/reads.h"
#include "unwind/rule.h"

#define MAX_PROLOG_INSTRUCTIONS 9
#define MAX_EPILOG_POPS 6
#define BOUNDARY_RULE make_rule(RULE_SP, 0, 1)

static __always_inline u64 code_ahead(struct walk *walk, u32 bytes)
{
    return *(u64 *)&walk->code[(walk->decoded_bytes + bytes) & 63];
}

static __always_inline u64 next_code(struct walk *walk)
{
    return code_ahead(walk, 0);
}

static __always_inline void start_decoding(struct walk *walk, u64 address, u32 size)
{
    // The code may end just before a page that is not there.
    if (read_user(walk, walk->code, size, address))
        read_user(walk, walk->code, (-address & (SMALLEST_PAGE - 1)) & 63, address);
    walk->decoded_bytes = walk->decoded_words = walk->decoded_bp = 0;
}

// The rule if the thread has begun to leave its method, or else RULE_UNKNOWN.
static __always_inline u32 epilog_rule(struct walk *walk)
{
    start_decoding(walk, walk->ip, 16);
    u64 first = next_code(walk);
    if (IS_RET(first) || IS_INDIRECT_TAIL_CALL(first))
        return RULE_FRAMELESS;
    if (IS_DIRECT_JUMP(first)) {
        u64 before = read_word(walk, walk->ip - 8);
        return ENDS_IN_TEARDOWN(before) ? RULE_FRAMELESS : RULE_UNKNOWN;
    }
#pragma nounroll
    for (int i = 0; i < MAX_EPILOG_POPS; i++) {
        u64 code = next_code(walk);
        if (!IS_POP(code) && !IS_POP_HIGH(code))
            break;
        walk->decoded_bytes += IS_POP(code) ? 1 : 2;
        walk->decoded_words += 1;
        if (IS_POP_BP(code))
            walk->decoded_bp = walk->decoded_words;
    }
    u32 pops = walk->decoded_words, bp_pop = walk->decoded_bp;
    if (!pops)
        return RULE_UNKNOWN;
    return make_rule(RULE_FRAMELESS, bp_pop ? pops - bp_pop + 2 : 0, pops);
}

// Replays the making of a frame that is larger than a page, if that comes next in the prolog.
static __always_inline void decode_large_frame(struct walk *walk, u64 has_run)
{
    u64 code = next_code(walk), second = code_ahead(walk, 8);
    u32 words = PROBED_WORDS(code);
    if (IS_PROBE_BY_HELPER(code)) {
        walk->decoded_bytes += PROBE_BY_HELPER_BYTES((u8)second);
    } else if (IS_PROBE_BY_LOOP(code)) {
        walk->decoded_bytes += PROBE_BY_LOOP_BYTES;
    } else if (IS_PROBE_OF_ONE_PAGE(code)) {
        walk->decoded_bytes += IS_PROBE_OF_ONE_PAGE(second) ? 16 : 8;
        words = (u32)(next_code(walk) >> 24) / 8;
        walk->decoded_bytes += 7; // sub rsp
    } else {
        return;
    }
    if (walk->decoded_bytes <= has_run)
        walk->decoded_words += words;
    if (IS_VZEROUPPER(next_code(walk)))
        walk->decoded_bytes += 3;
}

// Replays as much of the prolog at `start` as the thread has run.
static __always_inline u32 prolog_rule(struct walk *walk, u64 start)
{
    u64 has_run = walk->ip - start;
    start_decoding(walk, start, 40);
    u64 first = next_code(walk);
    if (IS_OSR_PROLOG(first))
        return has_run > OSR_PROLOG_BYTES ? RULE_OSR : RULE_FRAMED;
    if (IS_BREAKPOINT(first) && has_run) // a uprobe hides the first instruction
        return RULE_FRAMED;
#pragma nounroll
    for (int i = 0; i < MAX_PROLOG_INSTRUCTIONS; i++) {
        if (walk->decoded_bytes >= has_run)
            break;
        u64 code = next_code(walk);
        if (IS_PUSH(code) || IS_PUSH_HIGH(code)) {
            walk->decoded_bytes += IS_PUSH(code) ? 1 : 2;
            walk->decoded_words += 1;
            if (IS_PUSH_BP(code))
                walk->decoded_bp = walk->decoded_words;
        } else if (IS_SUB_SP_8(code)) {
            walk->decoded_bytes += 4;
            walk->decoded_words += (u8)(code >> 24) / 8;
        } else if (IS_SUB_SP_32(code)) {
            walk->decoded_bytes += 7;
            walk->decoded_words += (u32)(code >> 24) / 8;
        } else if (IS_VZEROUPPER(code)) {
            walk->decoded_bytes += 3;
        } else {
            break;
        }
    }
    decode_large_frame(walk, has_run);
    // A method that pushes rbp first sets it with the instruction after those above.
    u32 bp_push = walk->decoded_bp;
    bool framed = bp_push == 1 && walk->decoded_bytes < has_run;
    return make_rule(framed ? RULE_FRAMED : RULE_FRAMELESS, bp_push ? bp_push + 1 : 0, walk->decoded_words);
}

// `start` is 0 if the method is too long for its start to be found.
static __always_inline u32 managed_rule(struct walk *walk, u64 start)
{
    u32 rule = walk->place == AT_ANY ? epilog_rule(walk) : RULE_UNKNOWN;
    if (rule != RULE_UNKNOWN)
        return rule;
    return start ? prolog_rule(walk, start) : RULE_FRAMED;
}
