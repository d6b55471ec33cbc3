// Notes how each traced process ends. It runs only at signals and exits, and it never holds a thread.
#include "programs/endings/senders.h"
#include "programs/endings/stages.h"

#define SIGNAL_DELIVERED 0  // signal_generate's result
#define DEFAULT_HANDLER 0
#define TASK_SIGNALED 0x400 // PF_SIGNALED
#define GROUP_EXITING 4     // SIGNAL_GROUP_EXIT
#define SIGNAL_OF_STATUS 0x7f
#define SIGNAL_SEGV 11
#define FAULT_SIGNALS (SIGNAL_BIT(4) | SIGNAL_BIT(7) | SIGNAL_BIT(8) | SIGNAL_BIT(SIGNAL_SEGV)) // ILL, BUS and FPE
// INT, QUIT, ABRT and TERM: a process may handle these, and end later.
#define REQUESTS_TO_END (SIGNAL_BIT(2) | SIGNAL_BIT(3) | SIGNAL_BIT(6) | SIGNAL_BIT(15))
#define NULL_AREA_BYTES 0x10000 // the runtime turns a fault below this into an exception
#define NO_CYCLE ((struct frameless_cycle){})

struct fault {
    u64 signal, address, ip;
    u64 is_deep_overflow;
    struct frameless_cycle cycle;
};

BPF_PROG_ARRAY(steps, 1);
BPF_PROG_ARRAY(fentry_steps, 1);
BPF_RINGBUF_OUTPUT(last_events, SIZED_AT_LOAD);
BPF_TABLE("lru_hash", u64, struct fault, last_faults, 256); // by thread

static __always_inline void begin_event(struct last_event *event, u32 kind, u64 thread)
{
    __builtin_memset(event, 0, sizeof(*event));
    event->time_ns = bpf_ktime_get_ns();
    event->kind = kind;
    event->pid = thread >> 32;
    event->tid = thread;
    event->kernel_pid = bpf_get_current_pid_tgid() >> 32;
    bpf_get_current_comm(event->thread_name, sizeof(event->thread_name));
}

static __always_inline void send_event(struct last_event *event)
{
    last_events.ringbuf_output(event, sizeof(*event), 0);
}

static __always_inline void finish_capture(struct capture *capture, struct walk *walk)
{
    u64 thread = bpf_get_current_pid_tgid();
    struct fault *fault = last_faults.lookup(&thread);
    if (fault && capture->event.kind == LAST_OVERFLOW && walk->stack.ending == ENDING_TRUNCATED) {
        fault->is_deep_overflow = true;
        fault->cycle = frameless_cycle_at(walk);
    }
    capture->event.stack = finish_walk(walk);
    send_event(&capture->event);
    free_capture();
}

// Sends the event, with the current thread's stack and with copies of memory if there is room for that.
static __always_inline void capture_event(void *ctx, struct last_event *event, struct frameless_cycle cycle)
{
    struct capture *capture = new_capture();
    if (!capture) {
        send_event(event);
        return;
    }
    struct walk *walk = begin_walk((u64)event->pid << 32 | event->tid);
    if (!walk) {
        send_event(event);
        free_capture();
        return;
    }
    walk->seeks_async_frame = false;
    walk->max_depth = MAX_LAST_FRAMES;
    capture->event = *event;
    capture->search.frameless = cycle;
    capture->piece.time_ns = event->time_ns;
    u32 pid = capture->piece.pid = event->pid;
    struct runtime *runtime = runtimes.lookup(&pid);
    if (runtime) {
        struct bpf_pidns_info ids = {};
        bpf_get_ns_current_pid_tgid(runtime->pid_namespace.device, runtime->pid_namespace.inode, &ids, sizeof(ids));
        capture->runtime = *runtime;
        capture->own_tid = ids.pid;
        capture->cursor = ids.pid ? runtime->first_thread_link : 0;
    }
    steps.call(ctx, 0);
    finish_capture(capture, walk);
}

int take_capture(struct bpf_raw_tracepoint_args *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    struct capture *capture = current_capture();
    if (!capture)
        return 0;
    REPEAT(MAX_CALLS_IN_CAPTURE / CALLS_OF_BATCH, call_work_on_stages(walk->slot));
    finish_capture(capture, walk);
    return 0;
}

// signal_generate runs in the sender. Its arguments are the signal, its info, the receiver, a flag, and the result.
int on_signal_sent(struct bpf_raw_tracepoint_args *ctx)
{
    u64 signal = ctx->args[0], info = ctx->args[1];
    if (!may_end_process(signal) || ctx->args[4] != SIGNAL_DELIVERED || is_fault_info(info))
        return 0;
    struct ending_settings *settings = get_ending_settings();
    if (settings)
        note_sender(settings, ctx->args[2], signal, info == INFO_FROM_KERNEL);
    return 0;
}

// True if it is an overflow.
static __always_inline bool note_handled_fault(u64 signal, u64 address)
{
    u64 thread = bpf_get_current_pid_tgid();
    __auto_type saved = registers_at_kernel_entry();
    struct fault fault = {signal, address, IP(&saved)};
    last_faults.update(&thread, &fault);
    return signal == SIGNAL_SEGV && address - (SP(&saved) - SMALLEST_PAGE) < 2 * SMALLEST_PAGE;
}

// signal_deliver runs in the receiver. Its arguments are the signal, its info, and the action, whose first word is the
// handler. When a process ends, all its other threads come by with SIGKILL, whatever the cause.
int on_signal_taken(struct bpf_raw_tracepoint_args *ctx)
{
    u64 signal = ctx->args[0], info = ctx->args[1], current = bpf_get_current_pid_tgid();
    u64 thread = may_end_process(signal) && signal != SIGNAL_KILL ? traced_thread() : 0;
    if (!thread)
        return 0;
    bool is_fatal = kernel_word(ctx->args[2]) == DEFAULT_HANDLER;
    bool is_fault = FAULT_SIGNALS & SIGNAL_BIT(signal) && is_fault_info(info);
    u64 address = is_fault ? kernel_word(info + ADDRESS_IN_INFO) : 0;
    if (!is_fatal && (address < NULL_AREA_BYTES || !note_handled_fault(signal, address)))
        return 0;

    struct last_event event;
    begin_event(&event, is_fatal ? LAST_FATAL_SIGNAL : LAST_OVERFLOW, thread);
    event.signal = signal;
    event.is_fault = is_fault;
    event.fault_address = address;
    struct fault none = {}, *handled = last_faults.lookup(&current);
    handled = handled ? handled : &none;
    event.handled_address = handled->address;
    event.handled_ip = handled->ip;
    event.handled_signal = handled->signal;
    event.follows_overflow = handled->is_deep_overflow;
    capture_event(ctx, &event, handled->cycle);
    return 0;
}

// mark_victim runs in whoever was allocating. Its argument is the victim's task, or on older kernels its id.
int on_oom_kill(struct bpf_raw_tracepoint_args *ctx)
{
    struct ending_settings *settings = get_ending_settings();
    if (!settings)
        return 0;
    u64 argument = ctx->args[0];
    u32 victim = (s64)argument < 0 ? kernel_u32(argument + settings->offsets.tgid) : argument;
    u64 thread = victim == bpf_get_current_pid_tgid() >> 32 ? traced_thread() : 0;
    struct last_event event;
    begin_event(&event, LAST_OOM_KILL, thread);
    event.kernel_pid = victim;
    if (thread)
        capture_event(ctx, &event, NO_CYCLE);
    else
        send_event(&event);
    return 0;
}

static __always_inline bool was_signaled(struct kernel_offsets *at)
{
    return kernel_u32(bpf_get_current_task() + at->flags) & TASK_SIGNALED;
}

static __always_inline void send_last_events(struct kernel_offsets *at, u64 thread, u32 wait_status)
{
    struct last_event event;
    struct sent_signal key = signal_to(at, bpf_get_current_task(), 0);
    u32 wanted = REQUESTS_TO_END | SIGNAL_BIT(wait_status & SIGNAL_OF_STATUS & 31);
    begin_event(&event, LAST_SIGNAL_SENT, thread);
#pragma nounroll
    for (u32 signal = 1; signal < 32; signal++) {
        key.signal = event.signal = signal;
        struct sender *sender = wanted >> signal & 1 ? senders.lookup(&key) : NULL;
        if (sender) {
            event.sender = *sender;
            send_event(&event);
        }
    }
    event.kind = LAST_THREAD_GONE;
    event.wait_status = wait_status;
    send_event(&event);
}

// sched_process_exit runs in each thread that ends.
int on_thread_exit(struct bpf_raw_tracepoint_args *ctx)
{
    u64 thread = traced_thread();
    struct ending_settings *settings = thread ? get_ending_settings() : NULL;
    if (!settings)
        return 0;
    struct kernel_offsets *at = &settings->offsets;
    u64 shared = kernel_word(bpf_get_current_task() + at->signal);
    u32 wait_status = kernel_u32(shared + at->group_exit_code);
    if (!kernel_u32(shared + at->live))
        send_last_events(at, thread, wait_status);
    // Of a process that exits, the one thread that no signal has stopped is the one that asked for it.
    bool is_exiting = kernel_u32(shared + at->signal_flags) & GROUP_EXITING && !(wait_status & SIGNAL_OF_STATUS);
    if (settings->exit_has_memory && is_exiting && !was_signaled(at)) {
        struct last_event event;
        begin_event(&event, LAST_EXIT_CALL, thread);
        capture_event(ctx, &event, NO_CYCLE);
    }
    return 0;
}

// At the start of do_group_exit, for kernels whose sched_process_exit comes when the memory is gone.
int on_group_exit(struct bpf_raw_tracepoint_args *ctx)
{
    u64 thread = traced_thread();
    struct ending_settings *settings = thread ? get_ending_settings() : NULL;
    if (settings && !was_signaled(&settings->offsets)) {
        struct last_event event;
        begin_event(&event, LAST_EXIT_CALL, thread);
        capture_event(ctx, &event, NO_CYCLE);
    }
    return 0;
}
