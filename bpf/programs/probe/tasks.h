// Times a call of an async method until its task completes. probe/latency/tasks.py says where the sites are.
//
// A call is several runs of MoveNext. In its first run it goes by its frame, as any call does. After that it goes by the
// id of its task, which stays the same when the GC moves it.
#include "programs/probe/latency.h"

#define STATE_RUNNING -1
#define STATE_FINISHED -2
#define TASK_FAILED 0x600000 // faulted or cancelled, in a task's flags
#define TASK_COMPLETED 0x1600000
// The awaiter's code may run between a call's end and the `ret`. So that is the end only after a short last run.
#define SHORT_RUN_NS 1000000
#define SHORT_RUN_SHARE 32

struct run {
    u64 machine, start_ns;
    u64 box, task; // 0 in a call's first run
};

BPF_TABLE("lru_hash", struct frame_key, struct run, runs, SIZED_AT_LOAD);
BPF_TABLE("lru_hash", struct frame_key, struct task_progress, task_progress, SIZED_AT_LOAD);
BPF_ARRAY(no_progress, struct task_progress, 1);
BPF_RINGBUF_OUTPUT(sent_waits, SIZED_AT_LOAD);

static __always_inline u64 word_at(u64 address)
{
    u64 word = 0;
    read_user_memory(&word, sizeof(word), (void *)address);
    return word;
}

static __always_inline s32 int_in(u64 object, u32 offset)
{
    s32 number = 0;
    if (object)
        read_user_memory(&number, sizeof(number), (void *)object + offset);
    return number;
}

static __always_inline u64 box_of(u64 machine, struct read_plan *plan)
{
    return plan->box_at ? word_at(machine + plan->box_at) : 0;
}

static __always_inline u32 completion_in(u32 flags)
{
    return flags & TASK_FAILED ? COMPLETION_FAILURE : COMPLETION_SUCCESS;
}

// A resumption may overtake the `ret` of the first run, so either may be the first to ask.
static __always_inline struct task_progress *progress_of(struct frame_key *task)
{
    u32 first = 0;
    struct task_progress *none = no_progress.lookup(&first);
    if (none && !task_progress.lookup(task))
        task_progress.insert(task, none);
    return task_progress.lookup(task);
}

static __always_inline void begin_run(struct frame_key *frame, struct read_plan *plan, u64 machine, u64 now)
{
    struct run run = {machine, now};
    s32 state = int_in(machine, plan->state_at);
    if (state != STATE_RUNNING) {
        run.box = box_of(machine, plan);
        run.task = (u32)int_in(run.box, plan->task_id_at);
        struct frame_key task = {0, run.task, frame->method};
        struct task_progress *progress = run.task ? progress_of(&task) : NULL;
        if (!progress) { // the call is older than the probe
            runs.delete(frame);
            return;
        }
        u64 suspended = progress->suspended_ns, index = (u32)state;
        progress->resumed_ns = now;
        progress->suspended_ns = 0;
        asm volatile("" : "+r"(index));
        if (index >= MAX_AWAITS)
            index = MAX_AWAITS - 1;
        progress->waited_ns[index] += suspended && suspended < now ? now - suspended : 1;
        progress->waits[index]++;
    }
    runs.update(frame, &run);
}

// Files a call under its task. One that does not count gets no weight, so that its end still clears it away.
static __always_inline void suspend_first_run(struct frame_key *frame, struct frame_key *task, u64 now)
{
    struct running_call uncounted = {}, *call = running_calls.lookup(frame);
    struct call_values *values = call ? values_of(frame) : NULL;
    if (values)
        running_values.update(task, (struct kept_values *)values);
    if (call)
        running_calls.update(task, call);
    else
        running_calls.update(task, &uncounted);
    forget_call(frame);
    struct task_progress *progress = progress_of(task);
    if (progress && !progress->resumed_ns)
        progress->suspended_ns = now;
}

// The atomic add orders this before the search for the call's start, which another thread may be filing.
static __always_inline void note_end(struct task_progress *progress, u32 completion, u64 now, u64 doubt_ns)
{
    progress->completion = completion;
    progress->doubt_ns = doubt_ns;
    __sync_fetch_and_add(&progress->end_ns, now);
}

static __always_inline void count_waits(struct task_progress *progress, struct running_call *call, u64 duration)
{
#pragma nounroll
    for (u32 i = 0; i < MAX_AWAITS; i++) {
        u64 waited = progress->waited_ns[i];
        if (!waited)
            continue;
        add_to_counter(call->body, COUNTER_AWAIT, latency_bucket(waited) * MAX_AWAITS + i, call->weight, waited);
        add_to_counter(call->body, COUNTER_WAITS, i, call->weight, progress->waits[i]);
    }
    struct probe_settings *settings = get_probe_settings();
    progress->start_ns = call->start_ns;
    progress->thread = call->thread;
    if (settings && is_sent(settings, duration))
        sent_waits.ringbuf_output(progress, sizeof(*progress), BPF_RB_NO_WAKEUP);
}

// `completion` is given if the call ended in its first run. Else it ends once both its start and its end are filed.
static __always_inline void finish_task(struct frame_key *key, u32 completion, u64 now)
{
    u32 first = 0;
    struct task_progress *progress = completion ? NULL : task_progress.lookup(key);
    struct running_call *found = running_calls.lookup(key);
    u64 *since = watched_since_ns.lookup(&first);
    if (!found || !since || !(completion || (progress && progress->end_ns)))
        return;
    struct running_call call = *found;
    if (running_calls.delete(key)) // another thread has taken it
        return;
    u64 end = progress ? progress->end_ns : now, doubt = progress ? progress->doubt_ns : 0;
    u64 duration = end > call.start_ns ? end - call.start_ns : 1;
    struct probe_settings *settings = get_probe_settings();
    if (call.start_ns >= *since && (doubt < SHORT_RUN_NS || doubt < duration / SHORT_RUN_SHARE)) {
        call.completion = progress ? progress->completion : completion;
        add_to_counter(call.body, COUNTER_COMPLETION, call.completion, call.weight, 0);
        if (progress)
            count_waits(progress, &call, duration);
        else
            add_to_counter(call.body, COUNTER_AT_ONCE, 0, call.weight, 0);
        end_call(key, &call, duration);
    } else {
        if (call.weight && settings && settings->sends_every_call)
            send_call(key, &call, 0, settings->shown);
        forget_call(key);
    }
    task_progress.delete(key);
}

static __always_inline void take_task_hit(struct pt_regs *regs, struct site_value *site, u64 thread)
{
    u64 now = bpf_ktime_get_ns();
    u32 roles = site->roles, completion = COMPLETION_UNSEEN;
    // A handler runs with the frame pointer of its method.
    u64 entry_sp = roles & (ROLE_SUCCESS | ROLE_FAILURE) ? BP(regs) + site->entry_above_bp : SP(regs);
    struct frame_key frame = {thread, entry_sp, site->method};
    struct read_plan *plan = plan_of(site);
    if (!plan)
        return;
    if (roles & ROLE_RUN_START) {
        begin_run(&frame, plan, FIRST_ARGUMENT(regs), now);
        return;
    }
    struct run *run = runs.lookup(&frame);
    if (!run)
        return;
    // The GC moves a machine that is on the heap, and then corrects this slot.
    bool is_on_stack = run->machine - frame.sp < STACK_REACH;
    u64 slot = frame.sp - site->entry_above_bp + FRAME_RECORD_BYTES - site->this_below_cfa;
    u64 machine = is_on_stack ? run->machine : word_at(slot);
    struct frame_key task = {0, run->task, frame.method};
    if (!(roles & ROLE_RUN_END)) {
        if (int_in(machine, plan->state_at) != STATE_FINISHED) // it stored the same number into another object
            return;
        u32 seen = roles & ROLE_SUCCESS ? COMPLETION_SUCCESS : COMPLETION_FAILURE;
        struct task_progress *progress = task_progress.lookup(&task);
        if (!run->task)
            completion = seen;
        else if (progress)
            note_end(progress, seen, now, 0);
    } else if (!run->task) {
        u64 box = box_of(machine, plan);
        task.sp = (u32)int_in(box, plan->task_id_at);
        if (int_in(machine, plan->state_at) == STATE_FINISHED && !task_progress.lookup(&task))
            completion = box ? completion_in(int_in(box, plan->task_flags_at)) : COMPLETION_UNSEEN;
        else if (task.sp)
            suspend_first_run(&frame, &task, now);
    } else {
        u32 flags = (u32)int_in(run->box, plan->task_id_at) == run->task ? int_in(run->box, plan->task_flags_at) : 0;
        struct task_progress *progress = task_progress.lookup(&task);
        if (progress && progress->resumed_ns == run->start_ns) {
            if (flags & TASK_COMPLETED)
                note_end(progress, completion_in(flags), now, now - run->start_ns);
            else
                progress->suspended_ns = now;
        }
    }
    runs.delete(&frame);
    if (!completion)
        frame = task;
    finish_task(&frame, completion, now);
}
