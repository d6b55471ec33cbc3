// Taking an unwind rule apart, and putting one together. abi/unwind.h describes it.
#include "abi/unwind.h"

#define RULE_KIND(rule) ((rule) & 15)
#define RULE_SAVED_BP(rule) ((rule) >> RULE_SAVED_BP_SHIFT & 255)
#define RULE_WORDS(rule) ((rule) >> RULE_WORDS_SHIFT)

static __always_inline u32 make_rule(u32 kind, u32 saved_bp, u32 words)
{
    return kind | (saved_bp & 255) << RULE_SAVED_BP_SHIFT | words << RULE_WORDS_SHIFT;
}
