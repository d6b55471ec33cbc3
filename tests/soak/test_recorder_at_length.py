"""dotnet-recorder, left alone: a long calm, a spike that recurs, and a hundred incidents."""

import contextlib
import re
import signal
import socket
import time

import psutil
import pytest

from harness import dotnet
from harness.deaths import dying
from harness.ravendb import RavenDB
from harness.spiking import SPIKES, Recorder, spiking, told

CALM_SECONDS = 1800

pytestmark = pytest.mark.timeout(CALM_SECONDS + 600)


def test_half_an_hour_of_health_has_no_incident(tmp_path):
    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(spiking(version, "light")) for version in dotnet.CURRENT]
        for version in dotnet.CURRENT:
            (tmp_path / version).mkdir()
            targets.append(stack.enter_context(RavenDB(tmp_path / version, version)))
            client = stack.enter_context(targets[-1].load(CALM_SECONDS + 600, pause=0.05))
            stack.callback(client.kill)
        time.sleep(20)
        recorders = [stack.enter_context(Recorder(tmp_path, target.pid)) for target in targets]
        time.sleep(CALM_SECONDS)
        assert all(target.alive for target in targets)
    assert [each.incidents() for each in recorders] == [[]] * 4


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_a_lock_that_is_held_once_in_two_minutes_is_an_incident_each_time(version, tmp_path):
    with spiking(version, "light") as target, Recorder(tmp_path, target.pid) as recorder:
        for _ in range(2):
            time.sleep(120)
            target.ask("refresh 400")
        time.sleep(30)
    assert list(map(told, recorder.incidents())) == [SPIKES["refresh 400"]] * 2
    assert re.search(r"5\d s before", recorder.path(recorder.incidents()[1], ".txt").read_text())


def test_memory_descriptors_and_disk_stay_flat_through_a_hundred_incidents(tmp_path):
    """Each round is a new process, with three spikes and a buffer that is saved."""
    name, readings = f"Soaked{time.time_ns() % 10**6}", []
    with Recorder(tmp_path, "--max-disk", 2, "--when", "contention,gc,errors", name) as recorder:
        for number in range(25):
            with spiking(dotnet.CURRENT[number % 2], "light", name=name) as target:
                time.sleep(5)
                for order in "refresh 400", "break 500", "recompute 500":
                    target.ask(order)
                    recorder.next_incident()
                recorder.popen.send_signal(signal.SIGUSR1)
                recorder.next_incident()
            time.sleep(2)
            ours = psutil.Process(recorder.popen.pid)
            disk = sum(it.stat().st_size for it in tmp_path.iterdir())
            readings.append((ours.memory_info().rss >> 20, ours.num_fds(), ours.num_threads(), disk))
    print(readings)
    memory, descriptors, threads, disk = zip(*readings, strict=True)
    assert len(recorder.incidents()) >= 100
    assert max(memory[-8:]) <= max(memory[4:12]) + 5
    assert min(descriptors[-4:]) <= min(descriptors[2:6]) and min(threads[-4:]) <= min(threads[2:6])
    assert disk[-1] > 1.5 * 2**20 and max(disk) <= 2 * 2**20


@pytest.mark.parametrize("version", dotnet.CURRENT)
def test_a_hundred_restarts_succeed_and_the_crash_loop_is_few_incidents(version, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = str(finder.getsockname()[1])
    with Recorder(tmp_path / "incidents", "Dying") as recorder:
        for _ in range(100):
            with dying(version, port, str(tmp_path / "lock")) as service:  # a start that fails is an assertion
                time.sleep(0.3)
                service.send("main")
                service.popen.wait()
    assert 3 <= len(recorder.incidents()) <= 8, recorder.incidents()
    assert set(map(told, recorder.incidents())) == {("died", "Dying::Reserve")}
