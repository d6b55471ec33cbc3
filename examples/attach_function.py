#!/usr/bin/env python3
"""An ordinary bcc function, attached to a managed method by name. It counts calls by their first argument.

usage: attach_function.py PID METHOD      (a static method whose first parameter is an int; Ctrl-C prints)
"""

import contextlib
import signal
import sys

import dotnet_bpf

PROGRAM = """
BPF_HASH(calls, int, u64);

int on_call(struct pt_regs *ctx)
{
    calls.atomic_increment((int)ctx->di);
    return 0;
}
"""

bpf = dotnet_bpf.compile_bpf(PROGRAM)  # or bcc.BPF(text=PROGRAM)
with dotnet_bpf.open_process(sys.argv[1]) as app:
    with app.attach(sys.argv[2], bpf, "on_call") as attachment, contextlib.suppress(KeyboardInterrupt):
        print(f"Tracing {sys.argv[2]} until Ctrl-C.", file=sys.stderr)
        signal.pause()

    for value, count in sorted((key.value, count.value) for key, count in bpf["calls"].items()):
        print(value, count)
    for warning in attachment.warnings:
        print(f"warning: {warning}", file=sys.stderr)
