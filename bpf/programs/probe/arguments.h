// Reads a call's arguments, filters by them and counts their values. probe/values/plans.py writes the plans.
#include "programs/probe/counters.h"
#include "arch/convention.h"

#define TEXT_WORDS (MAX_TEXT / 4)
// A MethodTable starts with flags, which hold the size of an element, and then the size of an empty instance.
#define IS_STRING_TABLE(word) (((word) & 0xffffffff8000ffffULL) == (22ULL << 32 | 0x80000002))

BPF_HASH(plans, u32, struct read_plan, MAX_BODIES);
BPF_ARRAY(literals, struct text, MAX_COMPARISONS);
BPF_HASH(argument_values, struct argument_value, u64, WITH_ARGUMENTS ? MAX_VALUES : 1);

static __always_inline bool read_bits(u64 *registers, u64 sp, struct operand *operand, u64 *bits)
{
    u64 index = operand->offset, size = operand->size;
    *bits = 0;
    asm volatile("" : "+r"(index), "+r"(size));
    if (operand->storage == STORAGE_REGISTER)
        return index < ARGUMENT_REGISTERS && !read_kernel_memory(bits, sizeof(u64), registers + index);
    u64 base = operand->storage == STORAGE_STACK ? sp : registers[0];
    return operand->storage != STORAGE_NOWHERE && size <= sizeof(u64) &&
           !read_user_memory(bits, size, (void *)base + index);
}

static __always_inline u32 read_string(u64 object, struct argument_value *value)
{
    void *length = (void *)object + get_probe_settings().string_length_at;
    if (read_user_memory(&value->number, sizeof(u32), length))
        return VALUE_UNREADABLE;
    u64 bytes = 2 * value->number;
    asm volatile("" : "+r"(bytes));
    if (bytes > sizeof(value->text))
        bytes = sizeof(value->text);
    bool failed = read_user_memory(&value->text, bytes, length + sizeof(u32));
    return failed ? VALUE_UNREADABLE : VALUE_STRING;
}

// Fills in `number` and `text`, and gives the form.
static __always_inline u32 read_value(u64 *registers, u64 sp, struct operand *operand, struct argument_value *value)
{
    u64 bits, table = 0, header = 0;
    u32 read = operand->read, unused_bits = 64 - 8 * operand->size;
    __builtin_memset(&value->number, 0, sizeof(value->number) + sizeof(value->text));
    if (!read_bits(registers, sp, operand, &bits))
        return VALUE_UNREADABLE;
    if (read == READ_UNSIGNED || read == READ_SIGNED) {
        bits <<= unused_bits;
        value->number = read == READ_SIGNED ? (u64)((s64)bits >> unused_bits) : bits >> unused_bits;
        return VALUE_NUMBER;
    }
    if (!bits)
        return VALUE_NULL;
    if (read == READ_LENGTH) {
        void *length = (void *)bits + get_probe_settings().array_length_at;
        return read_user_memory(&value->number, sizeof(u32), length) ? VALUE_UNREADABLE : VALUE_NUMBER;
    }
    if (read != READ_STRING) {
        if (read_user_memory(&table, sizeof(table), (void *)bits))
            return VALUE_UNREADABLE;
        table &= ~7ULL; // the GC marks objects there
        read_user_memory(&header, sizeof(header), (void *)table);
        if (read == READ_TYPE || !IS_STRING_TABLE(header)) {
            value->number = table;
            return VALUE_TYPE;
        }
    }
    return read_string(bits, value);
}

// How the value stands to the literal. One of another form, such as a null, is unequal and no more.
static __always_inline u32 compare(struct argument_value *value, struct condition *condition, u32 index)
{
    if (value->form != condition->form)
        return condition->accepts == (OUTCOME_LESS | OUTCOME_GREATER) ? OUTCOME_LESS | OUTCOME_GREATER : 0;
    u64 difference = value->number ^ condition->number;
    struct text *literal = literals.lookup(&index);
    if (value->form == VALUE_STRING && literal) {
#pragma unroll
        for (int i = 0; i < TEXT_WORDS; i++)
            difference |= value->text.words[i] ^ literal->words[i];
    }
    if (!difference)
        return OUTCOME_EQUAL;
    u64 sign = condition->operand.read == READ_SIGNED ? 1ULL << 63 : 0;
    return (value->number ^ sign) < (condition->number ^ sign) ? OUTCOME_LESS : OUTCOME_GREATER;
}

static __always_inline bool passes_filter(u64 *registers, u64 sp, struct read_plan *plan,
                                          struct argument_value *value, u64 weight)
{
    bool holds = true;
#pragma nounroll
    for (u32 i = 0; i < MAX_COMPARISONS && plan->conditions[i].operand.read != READ_NOTHING; i++) {
        if (plan->conditions[i].follows_or) {
            if (holds)
                return true;
            holds = true;
        }
        if (!holds)
            continue;
        value->form = read_value(registers, sp, &plan->conditions[i].operand, value);
        if (value->form == VALUE_UNREADABLE) {
            add_to_counter(value->body, COUNTER_UNDECIDED, 0, weight, 0);
            return false;
        }
        holds = compare(value, &plan->conditions[i], i) & plan->conditions[i].accepts;
    }
    return holds;
}

static __always_inline void count_value(struct argument_value *value, u64 weight)
{
    u64 zero = 0;
    u64 *count = argument_values.lookup(value);
    if (!count) {
        argument_values.insert(value, &zero);
        count = argument_values.lookup(value);
    }
    if (count)
        __sync_fetch_and_add(count, weight);
    else
        add_to_counter(value->body, COUNTER_UNLISTED, value->argument, weight, 0);
}

// False if the hit is a resumption, or a call that the filter drops.
static __always_inline bool inspect_call(struct pt_regs *regs, u32 plan_id, u32 body, u64 weight,
                                         struct argument_value *value)
{
    struct read_plan *plan = plans.lookup(&plan_id);
    if (!plan)
        return true;
    u64 registers[ARGUMENT_REGISTERS] = ARGUMENTS_IN(regs), sp = SP(regs), state;
    if (plan->state.read != READ_NOTHING) {
        if (!read_bits(registers, sp, &plan->state, &state)) {
            add_to_counter(body, COUNTER_UNDECIDED, 0, weight, 0);
            return false;
        }
        if ((s32)state != -1)
            return false;
    }
    if (!WITH_ARGUMENTS)
        return true;
    if (!value) {
        add_to_counter(body, COUNTER_UNDECIDED, 0, weight, 0);
        return false;
    }

    value->epoch = current_epoch();
    value->body = body;
    if (!passes_filter(registers, sp, plan, value, weight))
        return false;
#pragma nounroll
    for (u32 i = 0; i < MAX_SHOWN && plan->shown[i].read != READ_NOTHING; i++) {
        value->argument = i;
        value->form = read_value(registers, sp, &plan->shown[i], value);
        count_value(value, weight);
    }
    return true;
}
