#!/usr/bin/env python3
"""An ordinary bcc script that counts page faults by stack. dotnet_bpf only names the frames.

usage: name_frames.py PID      (Ctrl-C prints folded stacks)
"""

import contextlib
import signal
import sys

import dotnet_bpf

PROGRAM = """
BPF_STACK_TRACE(stacks, 4096);
BPF_HASH(faults, int, u64);

int on_fault(struct bpf_perf_event_data *ctx)
{
    if (bpf_get_current_pid_tgid() >> 32 == TARGET)
        faults.atomic_increment(stacks.get_stackid(ctx, BPF_F_USER_STACK));
    return 0;
}
"""
SOFTWARE, PAGE_FAULTS = 1, 2

with dotnet_bpf.open_process(sys.argv[1]) as app:
    bpf = dotnet_bpf.compile_bpf(PROGRAM.replace("TARGET", str(app.pid)))  # or bcc.BPF(text=...)
    bpf.attach_perf_event(ev_type=SOFTWARE, ev_config=PAGE_FAULTS, fn_name="on_fault", sample_period=1)
    with contextlib.suppress(KeyboardInterrupt):
        print("Tracing page faults until Ctrl-C.", file=sys.stderr)
        signal.pause()

    for stack_id, count in bpf["faults"].items():
        frames = app.name_stack(bpf["stacks"].walk(stack_id.value)) if stack_id.value >= 0 else []
        print(";".join(frame.name for frame in reversed(frames)) or "[lost]", count.value)
