"""dotnet-recorder --metrics, scraped by a real Prometheus, against what the services say of themselves."""

import json
import socket
import tempfile
import time
from pathlib import Path

import pytest
from pytest import approx

from harness import calling, databases, dotnet
from harness.leftovers import eventually
from harness.programs import run
from harness.prometheus import checked_text, prometheus
from harness.spiking import Recorder, spiking

FIGURES = {
    "dotnet_gc_collections_total{gc_heap_generation='gen1'}": "gen1",
    "dotnet_gc_collections_total{gc_heap_generation='gen2'}": "gen2",
    "dotnet_gc_pause_time_seconds_total": "paused",
    "dotnet_monitor_lock_contentions_total": "contentions",
    "dotnet_assembly_count": "assemblies",
    "dotnet_timer_count": "timers",
}
REQUESTS = "http_server_request_duration_seconds"


@pytest.mark.statistical
def test_the_figures_of_two_services_are_their_own():
    name = f"Measured{time.time_ns() % 10**6}"
    with (
        spiking("8.0", name=name) as first,
        spiking("10.0", name=name) as second,
        Recorder(None, "--metrics", 0, name) as recorder,
        tempfile.TemporaryDirectory() as folder,
        prometheus(recorder, Path(folder)) as query,
    ):
        for target, times in (first, 1), (second, 2):
            for order in ["order 40", "fail 5", "export 300", "compact"] * times + ["figures"]:
                target.ask(order)

        def by_service(one):
            return {str(first.pid): one, str(second.pid): 2 * one}

        orders = f"{REQUESTS}_count{{http_route='/orders/{{id}}', http_response_status_code="
        assert eventually(lambda: query(f"{REQUESTS}_count{{http_route='/export/{{milliseconds}}'}}") == by_service(1))
        assert (query(orders + "'200'}"), query(orders + "'500'}")) == (by_service(40), by_service(5))
        slow = f"{REQUESTS}_bucket{{http_route='/export/{{milliseconds}}', le="
        assert (query(slow + "'0.25'}"), query(slow + "'0.5'}")) == (by_service(0), by_service(1))
        time.sleep(2)
        for target in first, second:
            own, pid = json.loads(target.ask("figures")), str(target.pid)
            assert {key: query(text)[pid] for text, key in FIGURES.items()} == approx(
                {key: own[key] for key in FIGURES.values()}
            )
            assert query("dotnet_gc_heap_total_allocated_bytes_total")[pid] == approx(own["allocated"], rel=0.1)
            assert query("sum by (process_pid) (dotnet_process_cpu_time_seconds_total)")[pid] == approx(
                own["cpu"], rel=0.1
            )
        assert query("dotnet_bpf_unwatched_seconds_total{of='requests'}") == by_service(0)
        assert query("dotnet_bpf_incidents_total{kind='errors'}", "service_name")[name] >= 1
        assert "/orders/7" not in checked_text(recorder)


@pytest.mark.statistical
@pytest.mark.thorough
def test_calls_and_pools(tmp_path):
    with (
        databases.postgresql() as database,
        calling.Service({"POSTGRESQL": database, "POOL": "5"}, dotnet.CURRENT[-1]) as service,
    ):
        service.get("/sql/pg/loop/1")
        service.take_records()
        with Recorder(None, "--metrics", 0, service.pid) as recorder, prometheus(recorder, tmp_path) as query:
            service.get_all(["/sql/pg/loop/25"] * 4, clients=1)
            service.get("/sql/pg/leak/1")
            calls = len(service.take_records()) + 1  # it keeps no record of the one that leaks
            assert eventually(
                lambda: query("db_client_operation_duration_seconds_count") == {str(service.pid): calls}, 30
            )
            assert query("db_client_connection_count", "db_client_connection_state")["used"] == 1
            assert query("db_client_connection_max", "server_address") == {"127.0.0.1": 5}
            assert list(query("dotnet_bpf_finding", "kind")) == ["n-plus-one"]
            text = checked_text(recorder)
    assert databases.PASSWORD not in text and "select" not in text.lower()


def test_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        said = run("dotnet-recorder", "--metrics", port, "NoSuchService", 1, status=1).stderr
    assert said == f"dotnet-recorder: cannot serve metrics on 127.0.0.1:{port}: Address already in use.\n"
