// Reads a call's arguments, filters by them and counts their values. probe/values/plans.py writes the plans.
#include "programs/probe/counters.h"
#include "arch/x86_64/convention.h"

// Where a value is.
#define NOWHERE 0
#define IN_REGISTER 1
#define ON_STACK 2
#define IN_FIELD 3

// How it is read.
#define READ_NOTHING 0 // the operand is not in use
#define READ_UNSIGNED 1
#define READ_SIGNED 2
#define READ_STRING 3
#define READ_LENGTH 4
#define READ_TYPE 5
#define READ_STRING_OR_TYPE 6

// What was read.
#define VALUE_UNREADABLE 0
#define VALUE_NULL 1
#define VALUE_NUMBER 2
#define VALUE_STRING 3 // `number` is its whole length
#define VALUE_TYPE 4   // `number` is the MethodTable

#define LESS 1
#define EQUAL 2
#define GREATER 4

#define TEXT_WORDS (MAX_TEXT / 4)
// A MethodTable starts with flags, which hold the size of an element, and then the size of an empty instance.
#define IS_STRING_TABLE(word) (((word) & 0xffffffff8000ffffULL) == (22ULL << 32 | 0x80000002))

struct operand {
    u8 storage, read, size, unused;
    u32 offset;
};

struct comparison {
    struct operand operand;
    u64 number;
    u16 form, accepts;
    u32 follows_or;
};

struct plan {
    struct operand state; // of an async method: -1 at a call, and anything else at a resumption
    struct operand shown[MAX_SHOWN];
    struct comparison comparisons[MAX_COMPARISONS];
};

struct text {
    u64 words[TEXT_WORDS];
};

struct value {
    u32 epoch, body, argument, form;
    u64 number;
    struct text text;
};

BPF_HASH(plans, u32, struct plan, MAX_PLANS);
BPF_ARRAY(literals, struct text, MAX_COMPARISONS);
BPF_HASH(argument_values, struct value, u64, MAX_VALUES);

static __always_inline bool read_bits(u64 *registers, u64 sp, struct operand *operand, u64 *bits)
{
    u64 index = operand->offset, size = operand->size;
    *bits = 0;
    asm volatile("" : "+r"(index), "+r"(size));
    if (operand->storage == IN_REGISTER)
        return index < ARGUMENT_REGISTERS && !bpf_probe_read_kernel(bits, sizeof(u64), registers + index);
    u64 base = operand->storage == ON_STACK ? sp : registers[0];
    return operand->storage != NOWHERE && size <= sizeof(u64) && !bpf_probe_read_user(bits, size, (void *)base + index);
}

static __always_inline u32 read_string(u64 object, struct value *value)
{
    if (bpf_probe_read_user(&value->number, sizeof(u32), (void *)object + STRING_LENGTH_AT))
        return VALUE_UNREADABLE;
    u64 bytes = 2 * value->number;
    asm volatile("" : "+r"(bytes));
    if (bytes > sizeof(value->text))
        bytes = sizeof(value->text);
    bool failed = bpf_probe_read_user(&value->text, bytes, (void *)object + STRING_LENGTH_AT + sizeof(u32));
    return failed ? VALUE_UNREADABLE : VALUE_STRING;
}

// Fills in `number` and `text`, and gives the form.
static __always_inline u32 read_value(u64 *registers, u64 sp, struct operand *operand, struct value *value)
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
    if (read == READ_LENGTH)
        return bpf_probe_read_user(&value->number, sizeof(u32), (void *)bits + ARRAY_LENGTH_AT) ? VALUE_UNREADABLE
                                                                                               : VALUE_NUMBER;
    if (read != READ_STRING) {
        if (bpf_probe_read_user(&table, sizeof(table), (void *)bits))
            return VALUE_UNREADABLE;
        table &= ~7ULL; // the collector marks objects there
        bpf_probe_read_user(&header, sizeof(header), (void *)table);
        if (read == READ_TYPE || !IS_STRING_TABLE(header)) {
            value->number = table;
            return VALUE_TYPE;
        }
    }
    return read_string(bits, value);
}

// How the value stands to the literal. One of another form, such as a null, is unequal and no more.
static __always_inline u32 compare(struct value *value, struct comparison *comparison, u32 index)
{
    if (value->form != comparison->form)
        return comparison->accepts == (LESS | GREATER) ? LESS | GREATER : 0;
    u64 difference = value->number ^ comparison->number;
    struct text *literal = literals.lookup(&index);
    if (value->form == VALUE_STRING && literal) {
#pragma unroll
        for (int i = 0; i < TEXT_WORDS; i++)
            difference |= value->text.words[i] ^ literal->words[i];
    }
    if (!difference)
        return EQUAL;
    u64 sign = comparison->operand.read == READ_SIGNED ? 1ULL << 63 : 0;
    return (value->number ^ sign) < (comparison->number ^ sign) ? LESS : GREATER;
}

static __always_inline bool passes_filter(u64 *registers, u64 sp, struct plan *plan, struct value *value, u64 weight)
{
    bool holds = true;
#pragma nounroll
    for (u32 i = 0; i < MAX_COMPARISONS && plan->comparisons[i].operand.read != READ_NOTHING; i++) {
        if (plan->comparisons[i].follows_or) {
            if (holds)
                return true;
            holds = true;
        }
        if (!holds)
            continue;
        value->form = read_value(registers, sp, &plan->comparisons[i].operand, value);
        if (value->form == VALUE_UNREADABLE) {
            add_to_tally(value->body, TALLY_UNDECIDED, 0, weight, 0);
            return false;
        }
        holds = compare(value, &plan->comparisons[i], i) & plan->comparisons[i].accepts;
    }
    return holds;
}

static __always_inline void count_value(struct value *value, u64 weight)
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
        add_to_tally(value->body, TALLY_UNLISTED, value->argument, weight, 0);
}

// False if the hit is a resumption, or a call that the filter drops.
static __always_inline bool inspect_call(struct pt_regs *regs, u32 plan_id, u32 body, u64 weight, struct value *value)
{
    struct plan *plan = plans.lookup(&plan_id);
    if (!plan)
        return true;
    u64 registers[ARGUMENT_REGISTERS] = ARGUMENTS_IN(regs), sp = regs->sp, state;
    if (plan->state.read != READ_NOTHING) {
        if (!read_bits(registers, sp, &plan->state, &state)) {
            add_to_tally(body, TALLY_UNDECIDED, 0, weight, 0);
            return false;
        }
        if ((s32)state != -1)
            return false;
    }
    if (!READS_ARGUMENTS)
        return true;
    if (!value) {
        add_to_tally(body, TALLY_UNDECIDED, 0, weight, 0);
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
