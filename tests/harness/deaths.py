"""A trace session that only explains deaths, polled by a thread of the test, and the target that supplies them."""

import contextlib
import fcntl
import itertools
import select
import socket
import subprocess
import threading

from dotnet_bpf.endings.watch import DeathTracer
from dotnet_bpf.process.live import Process
from dotnet_bpf.run.session import TraceSession
from dotnet_bpf.symbols.options import SymbolOptions
from dotnet_bpf.targets.tracker import Follow
from dotnet_bpf.unwind.unwinder import StackOptions
from harness import dotnet
from harness.leftovers import eventually
from harness.programs import Target


def dying(version, *arguments, prefix=(), **variables):
    """Starts tests/targets/Dying.cs. What its runtime prints at the end is in `popen.stderr`."""
    command = dotnet.dotnet_command(dotnet.compile_csharp("Dying.cs", framework="6.0"), version, *arguments)
    return Target([*prefix, *command], dotnet.environment(**variables), stderr=subprocess.PIPE)


class Coroner:
    """It takes no samples, so no method is named before the death that was not there at the start."""

    def __init__(self, session):
        self.session = session
        self.tracer = DeathTracer(session)
        self._polling = threading.Lock()

    def watch(self, pid):
        with self._polling:
            self.session.poll()  # or else its exec would pass for a new one
            target = self.session.attach(Process(pid))
            target.wait_ready()
            if target.jit:
                target.jit.request_close()  # or else it would name each new method of a process that is so young
            self.session.wait_ready()
            self.tracer.poll()
        return target

    def death_of(self, target):
        assert eventually(lambda: target.ended, 60)
        self.session.tracker.release([target])  # as a profile's flush may, before anyone has asked
        return self.tracer.take(target)

    def poll_until(self, stop):
        while not stop.is_set():
            select.select(self.session.descriptors(), [], [], 0.1)
            with self._polling:
                self.session.poll()
                self.tracer.poll()


@contextlib.contextmanager
def coroner(follow=Follow.NONE):
    with TraceSession(SymbolOptions(follow_jit=False, prefetch=False), StackOptions(), follow) as session:
        opened, stop = Coroner(session), threading.Event()
        opened.tracer.arm()
        thread = threading.Thread(target=opened.poll_until, args=(stop,))
        thread.start()
        try:
            yield opened
        finally:
            stop.set()
            thread.join()
            opened.tracer.disarm()


def restart_at_once(version, times, lock_file):
    """A supervisor's loop, with one port and one lock file. Gives the deaths. A start that fails is an assertion."""
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = str(finder.getsockname()[1])
    orders, deaths, last = itertools.cycle(("main", "overflow", "native-fault", "fail-fast", "exit")), [], None
    with coroner() as watching:
        for order in itertools.islice(orders, times):
            with dying(version, port, str(lock_file)) as service:
                deaths += [watching.death_of(last)] if last else []
                last = watching.watch(service.pid)
                service.send(order)
                service.popen.wait()
                with open(lock_file) as file:  # sooner than any runtime could start
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return [*deaths, watching.death_of(last)]
