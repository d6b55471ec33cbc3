"""dotnet-requests on routes as people have them."""

import time

import pytest

from harness import dotnet
from harness.programs import Tool, run, start_target

WARM_UP = ["get /mvc /order/1 /own /events", "grpc /shop.Stock/Get /shop.Stock/Missing"]
ORDERS = [
    "get /mvc /mvc/home/index /mvc/Orders/Show/1 /mvc/orders/show/2 /mvc/Orders/List /order/1 /order/2",
    "get /own/users/17 /own/users/4f9a-77b1 /own/users/17/photo /own/health",
    "grpc /shop.Stock/Get /shop.Stock/Get /shop.Stock/Missing /shop.Stock/Broken",
    "chat /hub",
    "get /events",
    "connect /hub",
    "get /audit /early",
    "begin /pay /pay",
]


@pytest.fixture(scope="module", params=dotnet.CURRENT)
def routes(request):
    """By name and whether they are streams. One request to /pay is older than the run."""
    with start_target("Routers.cs", request.param, web=True) as target:
        for order in (*WARM_UP, "get /audit /early", "begin /pay"):
            target.ask(order)
        began = time.monotonic()
        time.sleep(0.3)
        with Tool("dotnet-requests", "--json", target.pid) as tool:
            for order in ORDERS:
                target.ask(order)
            time.sleep(0.4)
            seconds = time.monotonic() - began
        (report,) = tool.result.reports
        found = {(f"{each['method']} {each['route']}", each["stream"]): each for each in report["routes"]}
        return found | {"seconds": seconds}


def counts(routes, start):
    return {key[0]: each["count"] for key, each in routes.items() if key[0].startswith(start)}


def test_a_conventional_route_has_a_row_for_each_action(routes):
    assert counts(routes, "GET /mvc") == {
        "GET /mvc/Home/Index/{id?}": 2,
        "GET /mvc/Orders/Show/{id?}": 2,
        "GET /mvc/Orders/List/{id?}": 1,
    }


def test_a_request_that_a_status_page_ran_again_stays_under_its_first_route(routes):
    assert routes["GET /order/{id}", False]["statuses"] == {"503": 2}
    assert not counts(routes, "GET /status")


def test_the_paths_of_a_services_own_router_are_grouped(routes):
    assert counts(routes, "GET /own") == {
        "GET /own/users/{id}": 2,
        "GET /own/users/{id}/photo": 1,
        "GET /own/health": 1,
    }


def test_grpc_has_its_own_statuses(routes):
    assert routes["POST /shop.Stock/{call}", False]["grpc_statuses"] == {"OK": 2, "NOT_FOUND": 1, "INTERNAL": 1}


def test_streams_are_apart(routes):
    assert (routes["GET /hub", True]["count"], routes["GET /hub", True]["running"]) == (1, 1)
    assert routes["GET /events", True]["count"] == 1
    assert not routes.keys() & {("GET /hub", False), ("GET /events", False)}


@pytest.mark.parametrize("route", ["GET /audit", "GET /early"])
def test_work_after_the_response_is_not_timed(routes, route):
    assert 0 < routes[route, False]["latency"]["mean_ns"] < 200e6


def test_requests_that_still_run_have_their_ages(routes):
    pay = routes["GET /pay", False]
    assert (pay["count"], pay["running"]) == (0, 3)
    assert -0.05 < pay["oldest_running_ns"] / 1e9 - routes["seconds"] < 1


def test_a_runtime_whose_requests_cannot_be_read_is_refused():
    with start_target("Busy.cs", "6.0") as target:
        assert "can be read on .NET 8 to 10 only" in run("dotnet-requests", target.pid, status=1).stderr
