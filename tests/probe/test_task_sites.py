"""Which places of an async method get a debug register, and what each await is called."""

from dotnet_bpf.abi.probe import Role
from dotnet_bpf.arch import instructions
from dotnet_bpf.formats.ecma335 import il
from dotnet_bpf.model import Method, Tier
from dotnet_bpf.probe.attach.bodies import Standing, TaskSites, TrackedBody, short_of_task_sites, wanted_sites
from dotnet_bpf.probe.selection.methods import ProbedMethod

START = Role.ENTRY | Role.RUN_START


def method(number):
    named = Method("App", "App.Till", f"Pay{number}")
    return ProbedMethod(number, named, named, None)


def body(owner, address):
    made = TrackedBody(address, owner, address, 100, Tier.UNKNOWN, method_desc=owner.number + 1)
    made.exits = instructions.Exits((address + 20,))
    made.task_sites = TaskSites(
        24, (instructions.Store(8, address + 10, False), instructions.Store(8, address + 30, True))
    )
    return made


def shared_out(standing):
    wanted = wanted_sites(standing, ())
    return [(site.address, site.roles) for site in wanted[:4]], short_of_task_sites(wanted[4:], standing)


def test_one_body_takes_all_four():
    sites = [(100, START), (120, Role.RUN_END), (110, Role.SUCCESS), (130, Role.FAILURE)]
    assert shared_out({body(method(0), 100): Standing.CURRENT}) == (sites, set())


def test_two_tiers_make_do_with_their_returns():
    pay = method(0)
    sites = [(200, START), (100, START), (220, Role.RUN_END), (120, Role.RUN_END)]
    assert shared_out({body(pay, 100): Standing.FADING, body(pay, 200): Standing.CURRENT}) == (sites, set())


def test_a_second_method_goes_without():
    first, second = method(0), method(1)
    sites = [(100, START), (200, START), (120, Role.RUN_END), (110, Role.SUCCESS)]
    assert shared_out({body(first, 100): Standing.CURRENT, body(second, 200): Standing.CURRENT}) == (sites, {second})


def test_stores_are_found_in_handlers_and_never_in_the_frame():
    # mov [rbp+8], -2; mov [rdi+0x18], -2; ret; and a handler: push rbp; mov [rax], -2; ret
    code = bytes.fromhex("c74508feffffff c74718feffffff c3 55 c700feffffff c3")
    assert instructions.stores_of(-2, code, 100) == [(0x18, 114, False), (0, 122, True)]


def test_an_await_is_named_after_the_call_that_it_awaits():
    def suspension(state):  # GetAwaiter, stloc.0, ldloca 0, IsCompleted, brtrue, ldarg.0, and the store of the state
        return f"6f01000000 0a 1200 2802000000 2d00 02 {0x16 + state:x} 25 0a 7d09000000"

    configured = "2807000000 16 6f03000000 0b 1201"
    code = bytes.fromhex(f"2806000000 {suspension(0)} {configured} {suspension(1)} 2808000000 26 06 {suspension(2)}")
    code += bytes.fromhex(f"06 2d07 2806000000 2b05 2807000000 {suspension(3)}")  # a choice of two calls
    assert il.awaited_calls(code, lambda token: token == 3) == {0: 6, 1: 7}
