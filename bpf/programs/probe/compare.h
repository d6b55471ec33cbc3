// Compares a value with a literal. probe/values/conditions.py writes the conditions.
#include "programs/probe/values.h"

#define UNEQUAL (OUTCOME_LESS | OUTCOME_GREATER)
#define UNORDERED 8 // as a null or a NaN is with a number
#define UNDECIDABLE 16

#define SEARCHED_AT_ONCE 16 // each test of a loop's end costs the verifier a state
#define TICKS_MASK ((1ULL << 62) - 1)
#define FLOAT_INFINITY 0x7f800000ULL
#define DOUBLE_INFINITY 0x7ff0000000000000ULL

BPF_ARRAY(literals, struct literal, MAX_COMPARISONS);

struct comparer {
    struct argument_value value;
    u64 searched[MAX_SEARCHED / 4]; // zeros follow the string, and the text that is sought has none
};

static __always_inline u32 compare_wide(s64 high, u64 low, struct wide_number *literal)
{
    if (high != literal->high)
        return high < literal->high ? OUTCOME_LESS : OUTCOME_GREATER;
    return low == literal->low ? OUTCOME_EQUAL : low < literal->low ? OUTCOME_LESS : OUTCOME_GREATER;
}

// But for its sign, a float's bits are in the order of its size.
static __always_inline u32 compare_float(u64 bits, struct condition *condition)
{
    bool is_double = condition->operand.size == sizeof(u64);
    u64 sign = is_double ? 1ULL << 63 : 1ULL << 31;
    s64 size = bits & (sign - 1), ordered = bits & sign ? -size : size;
    if (size > (is_double ? DOUBLE_INFINITY : FLOAT_INFINITY))
        return UNORDERED;
    return compare_wide(ordered >> 63, ordered, &condition->literal);
}

// The first part has the scale, the sign and the high 32 bits of the digits. The second has the other 64.
static __always_inline u32 compare_decimal(struct argument_value *value, struct literal *literal)
{
    u64 low = value->high << 1, high = value->number >> 32 << 1 | value->high >> 63;
    if (value->number & 1ULL << 31) {
        high = ~high + !low;
        low = -low;
    }
    return compare_wide(high, low, &literal->at_scale[value->number >> 16 & (DECIMAL_SCALES - 1)]);
}

static __always_inline u32 compare_text(struct argument_value *value, struct condition *condition,
                                        struct literal *literal)
{
    u64 difference = 0, length = condition->literal.low;
    if (value->number < length || (value->number > length && condition->collation == COLLATE_TEXT))
        return UNORDERED;
#pragma unroll
    for (int i = 0; i < MAX_TEXT / 4; i++)
        difference |= (value->text.words[i] ^ literal->text.words[i]) & literal->mask.words[i];
    return difference ? UNORDERED : OUTCOME_EQUAL;
}

// The shift-and algorithm: bit n of `matches` says that the last n + 1 characters are the start of the text.
static __always_inline u32 search_text(struct reader *reader, struct comparer *comparer, struct condition *condition,
                                       struct literal *literal)
{
    u64 length = comparer->value.number, bytes = 2 * length, matches = 0, ever = 0, *places = literal->places;
#pragma unroll
    for (int i = 0; i < MAX_SEARCHED / 4; i++)
        ((volatile u64 *)comparer->searched)[i] = 0; // too long for LLVM's memset
    asm volatile("" : "+r"(bytes));
    if (bytes > sizeof(comparer->searched))
        bytes = sizeof(comparer->searched);
    if (bytes && read_user_memory(comparer->searched, bytes, (void *)reader->characters))
        return UNDECIDABLE;
#pragma nounroll
    for (u32 i = 0; i < MAX_SEARCHED && i < *(volatile u64 *)&comparer->value.number; i += SEARCHED_AT_ONCE) {
        volatile u8 *next = (u8 *)comparer->searched + 2 * i;
#pragma unroll
        for (int j = 0; j < 2 * SEARCHED_AT_ONCE; j += 2) {
            matches = (matches << 1 | 1) & places[next[j]] & places[256 + next[j + 1]];
            ever |= matches;
            asm volatile("" : "+r"(ever)); // or the compiler would keep each `matches` on the stack
        }
    }
    if (ever >> (condition->literal.low - 1) & 1)
        return OUTCOME_EQUAL;
    return *(volatile u64 *)&comparer->value.number > MAX_SEARCHED ? UNDECIDABLE : UNORDERED;
}

// Reads the condition's operand, and tells how it stands to the literal.
static __always_inline u32 compare(struct reader *reader, struct comparer *comparer, struct condition *condition,
                                   u32 index)
{
    struct argument_value *value = &comparer->value;
    read_value(reader, &condition->operand, value);
    u32 key = index; // a copy, since the verifier forgets what a helper was given
    struct literal *literal = literals.lookup(&key);
    if (value->form == VALUE_UNREADABLE || !literal)
        return UNDECIDABLE;
    if (value->form != condition->form)
        return UNORDERED;
    if (value->form == VALUE_NULL)
        return OUTCOME_EQUAL;
    u32 collation = condition->collation;
    if (collation == COLLATE_SEARCH) {
        asm volatile("" : "+r"(index));
        return index < MAX_SEARCHES ? search_text(reader, comparer, condition, literal) : UNDECIDABLE;
    }
    if (collation >= COLLATE_TEXT)
        return compare_text(value, condition, literal);
    if (collation == COLLATE_DECIMAL)
        return compare_decimal(value, literal);
    if (collation == COLLATE_FLOAT)
        return compare_float(value->number, condition);
    if (collation == COLLATE_TICKS)
        return compare_wide(0, value->number & TICKS_MASK, &condition->literal);
    s64 high = collation == COLLATE_SIGNED ? (s64)value->number >> 63 : value->high;
    return compare_wide(high, value->number, &condition->literal);
}

static __always_inline bool is_accepted(u32 outcome, struct condition *condition)
{
    return outcome == UNORDERED ? condition->accepts == UNEQUAL : outcome & condition->accepts;
}
