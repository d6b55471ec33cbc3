// Counts and times Kestrel's requests, and reports the calls that a process makes to others.
//
// A tail call must stay within one type of program. So on_send and follow_call use nothing of their context but its
// address, and are loaded once for each type of hook that needs them, each time with `steps` of their own.
#include "programs/requests/search.h"
#include "programs/requests/ended.h"
#include "programs/requests/events.h"

BPF_PROG_ARRAY(steps, 1);
BPF_PROG_ARRAY(fentry_steps, 1);
BPF_PROG_ARRAY(event_steps, 1);
BPF_PROG_ARRAY(request_step, 1);

// probe.c hands it each call of HostingEventSource::RequestStop, or else the next function does.
int on_request(struct pt_regs *ctx)
{
    u64 thread = served_thread(), weight = get_switch(SWITCH_WEIGHT);
    if (!thread || !weight)
        return 0;
    struct walk *walk = begin_walk(thread);
    if (walk)
        START_FROM(walk, ctx, AT_BOUNDARY);
    if (!walk || !take_request(walk, weight))
        add_to_counter(REQUESTS_UNREAD, weight);
    if (walk)
        walk->owner = 0;
    return 0;
}

int on_hosting_event(struct pt_regs *ctx)
{
    if (served_thread() && kind_of_event(ctx) == RECORD_REQUEST) {
        add_to_counter(REQUESTS_HOSTING_HITS, 1);
        request_step.call(ctx, 0);
    }
    return 0;
}

int on_client_event(struct pt_regs *ctx)
{
    u64 thread = served_thread();
    if (thread && take_client_event(ctx, thread))
        event_steps.call(ctx, 0);
    return 0;
}

int on_tls_read(struct pt_regs *ctx)
{
    take_tls_read(ctx, attach_cookie(ctx));
    return 0;
}

int on_send(struct bpf_raw_tracepoint_args *ctx)
{
    if (get_switch(SWITCH_RESTING)) {
        u64 socket = socket_in(ctx);
        if (!exchanges.lookup(&socket))
            return 0;
    }
    u64 thread = served_thread();
    if (thread && take_send(thread, socket_in(ctx)))
        steps.call(ctx, 0);
    return 0;
}

int on_receive(struct bpf_raw_tracepoint_args *ctx)
{
    take_receive(ctx->args[0]);
    return 0;
}

int on_new_state(struct bpf_raw_tracepoint_args *ctx)
{
    if (take_new_state(socket_in(ctx), ctx->args[2]))
        steps.call(ctx, 0);
    return 0;
}

int follow_call(struct bpf_raw_tracepoint_args *ctx)
{
    struct walk *walk = current_walk();
    if (!walk)
        return 0;
    walk_call(walk);
    bool is_http = describe_call(walk);
    u64 socket = walk->call.record.socket;
    walk->owner = 0;
    struct exchange *exchange = is_http ? exchanges.lookup(&socket) : NULL;
    if (exchange)
        exchange->awaits_status = true;
    return 0;
}
