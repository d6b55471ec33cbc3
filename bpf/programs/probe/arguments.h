// Reads a call's arguments and its result, filters by them and counts their values. probe/values/plans.py writes the plans.
#include "programs/probe/compare.h"

enum decision {
    DROP,
    KEEP,
    ASK_AT_EXIT,
    UNDECIDED, // what decides could not be read
};

// This is too large for the program's stack, so it borrows the frames of a walk that has not started.
struct inspection {
    struct reader reader;
    struct comparer comparer;
    volatile u32 outcome;
    struct call_values call;
};
_Static_assert(sizeof(struct inspection) <= sizeof(((struct walk *)0)->frames), "an inspection fits in a walk");

struct kept_values {
    char bytes[sizeof(struct call_values)]; // bcc is slow to compile a map of large structures
};
struct kept_plan {
    char bytes[sizeof(struct read_plan)];
};

BPF_HASH(plans, u32, struct kept_plan, SIZED_AT_LOAD);
BPF_HASH(argument_values, struct argument_value, struct value_count, WITH_ARGUMENTS ? MAX_VALUES : 1);
BPF_TABLE("lru_hash", struct frame_key, struct kept_values, running_values, SIZED_AT_LOAD);

static __always_inline struct read_plan *plan_of(struct site_value *site)
{
    u32 id = site->plan;
    return id ? (struct read_plan *)plans.lookup(&id) : NULL;
}

static __always_inline struct call_values *values_of(struct frame_key *key)
{
    return WITH_ARGUMENTS ? (struct call_values *)running_values.lookup(key) : NULL;
}

static __always_inline void test_conditions(struct inspection *scratch, struct read_plan *plan,
                                            volatile struct call_values *call, u32 moment)
{
#pragma nounroll
    for (u32 i = 0; i < MAX_COMPARISONS && plan->conditions[i].operand.read != READ_NOTHING; i++) {
        struct condition *condition = &plan->conditions[i];
        if (condition->operand.moment != moment)
            continue;
        scratch->outcome = compare(&scratch->reader, &scratch->comparer, condition, i);
        if (scratch->outcome == UNDECIDABLE)
            call->unknown |= 1 << i;
        else if (is_accepted(scratch->outcome, condition))
            call->holding |= 1 << i;
    }
}

// The filter has only && and ||, so a comparison that turns out to hold can never make it drop a call.
static __always_inline u32 decide(struct call_values *call, u32 untested)
{
    struct probe_settings *settings = get_probe_settings();
    if (!settings || settings->accepted[(u8)call->holding])
        return KEEP;
    if (!settings->accepted[(u8)(call->holding | call->unknown | untested)])
        return DROP;
    return untested ? ASK_AT_EXIT : UNDECIDED;
}

static __always_inline void read_shown(struct reader *reader, struct read_plan *plan, struct call_values *call, u32 moment)
{
#pragma nounroll
    for (u32 i = 0; i < MAX_SHOWN && plan->shown[i].read != READ_NOTHING; i++) {
        if (plan->shown[i].moment == moment)
            read_value(reader, &plan->shown[i], &call->values[i]);
        else if (moment == MOMENT_ENTRY)
            call->values[i].form = VALUE_UNREADABLE;
    }
}

// NULL if the map is full.
static __always_inline struct value_count *entry_for(struct argument_value *value, u32 body, u32 argument)
{
    value->epoch = current_epoch();
    value->body = body;
    value->argument = argument;
    struct value_count *count = argument_values.lookup(value);
    if (count)
        return count;
    struct value_count fresh = {0, mix(mix(0, bpf_ktime_get_ns()), bpf_get_current_pid_tgid())};
    argument_values.insert(value, &fresh);
    return argument_values.lookup(value);
}

static __always_inline void count_values(struct read_plan *plan, struct call_values *call, u32 moments, u32 body,
                                         u64 weight)
{
#pragma nounroll
    for (u32 i = 0; i < MAX_SHOWN && plan->shown[i].read != READ_NOTHING; i++) {
        if (!(plan->shown[i].moment & moments))
            continue;
        struct value_count *count = entry_for(&call->values[i], body, i);
        if (count)
            __sync_fetch_and_add(&count->times, weight);
        else
            add_to_counter(body, COUNTER_UNLISTED, i, weight, 0);
    }
}

// It drops a resumption of an async method, and a call that the filter refuses.
static __always_inline u32 inspect_entry(struct pt_regs *regs, struct site_value *site, struct frame_key *key,
                                         u64 weight, struct walk *walk)
{
    struct read_plan *plan = plan_of(site);
    u32 body = site->body;
    if (!plan)
        return site->plan ? UNDECIDED : KEEP;
    if (plan->state_at != NO_STATE) {
        s32 state;
        void *machine = (void *)FIRST_ARGUMENT(regs);
        if (plan->state_at == UNKNOWN_STATE || read_user_memory(&state, sizeof(state), machine + plan->state_at))
            return UNDECIDED;
        if (state != -1)
            return DROP;
    }
    if (!WITH_ARGUMENTS)
        return KEEP;
    if (!walk)
        return UNDECIDED;

    struct inspection *scratch = (struct inspection *)walk->frames;
    u64 registers[] = ARGUMENTS_IN(regs);
    __builtin_memcpy(scratch->reader.registers, registers, sizeof(registers));
    scratch->reader.sp = SP(regs);
    scratch->call.holding = scratch->call.unknown = 0;
    test_conditions(scratch, plan, &scratch->call, MOMENT_ENTRY);
    scratch->outcome = decide(&scratch->call, plan->exit_conditions);
    if (scratch->outcome == DROP || scratch->outcome == UNDECIDED)
        return scratch->outcome;
    read_shown(&scratch->reader, plan, &scratch->call, MOMENT_ENTRY);
    if (scratch->outcome == KEEP)
        count_values(plan, &scratch->call, MOMENT_ENTRY, body, weight);
    if (WITH_LATENCY)
        running_values.update(key, (struct kept_values *)&scratch->call);
    return scratch->outcome;
}

// False if there was no room to read it.
static __always_inline bool read_result(struct pt_regs *regs, u64 buffer, struct read_plan *plan, struct call_values *call)
{
    struct walk *walk = begin_walk(0);
    if (!walk)
        return false;
    struct inspection *scratch = (struct inspection *)walk->frames;
    scratch->reader.registers[0] = RESULT_IN(regs);
    scratch->reader.registers[1] = SECOND_RESULT_IN(regs);
    scratch->reader.registers[2] = buffer;
    test_conditions(scratch, plan, call, MOMENT_EXIT);
    read_shown(&scratch->reader, plan, call, MOMENT_EXIT);
    asm volatile("" ::: "memory");
    walk->owner = 0;
    return true;
}

// Counts what had to wait for the result.
static __always_inline u32 inspect_exit(struct pt_regs *regs, struct site_value *site, struct frame_key *key,
                                        struct running_call *running)
{
    struct read_plan *plan = WITH_ARGUMENTS ? plan_of(site) : NULL;
    struct call_values *call = plan && plan->reads_result ? values_of(key) : NULL;
    if (!call || !read_result(regs, running->result_buffer, plan, call))
        return running->pending ? UNDECIDED : KEEP;
    if (running->pending) {
        u32 decision = decide(call, 0);
        if (decision != KEEP)
            return decision;
        count_call(key->thread, running->stack, running->body, running->weight);
    }
    count_values(plan, call, MOMENT_EXIT | (running->pending ? MOMENT_ENTRY : 0), running->body, running->weight);
    return KEEP;
}
