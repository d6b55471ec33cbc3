"""What a runtime itself says of its code, as the oracle for other sources of names."""

from dotnet_bpf.formats.method_name import method_from_event
from dotnet_bpf.formats.nettrace import clr_events
from dotnet_bpf.model import Body
from dotnet_bpf.process.live import Process
from dotnet_bpf.runtime.eventpipe.session import FULL_RUNDOWN, Provider, Session

_METHOD = (clr_events.RUNDOWN, 144)


def rundown(pid):
    """Every JIT body, and the ReadyToRun ones that have been used. Their methods name no assembly."""
    events = []
    providers = [Provider(clr_events.RUNTIME, 0, 0)]
    with Process(pid) as process, Session(process, providers, events.append, rundown=FULL_RUNDOWN, wanted={_METHOD}):
        pass
    bodies = []
    for event in events:
        code = clr_events.parse_method(event.payload)
        method = method_from_event("", *clr_events.parse_method_names(event.payload), code.token)
        bodies.append(Body(code.start, code.size, method, code.tier))
    return bodies
