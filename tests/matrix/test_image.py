"""The tarball and the image, in a root that has no bcc, no LLVM and no Python of its own. No kubelet is run."""

import contextlib
from pathlib import Path

import kubernetes_validate
import pytest

from harness import dotnet, programs, runc
from harness.probes import UNTIERED, Report
from harness.programs import Target, Tool, run
from harness.spiking import SPIKES, Incidents, told

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("image")]

_, DAEMON_SET = runc.manifests("daemonset.yaml")
(AGENT,) = DAEMON_SET["spec"]["template"]["spec"]["containers"]
(SIDECAR,) = runc.manifests("debug-profile.yaml")
EXTRA = ["SYS_ADMIN"] if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2 else []


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return runc.unpack_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def containers(image, tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "installed", str)  # the image's PATH finds them
    with contextlib.closing(runc.Containers(image, tmp_path)) as made:
        yield made


@contextlib.contextmanager
def service(containers):
    """As .NET's own images run one: not as root, and as its container's first process."""
    dll, root = dotnet.compile_csharp("Spiking.cs", web=True), dotnet.dotnet_root("10.0")
    words = [
        it.replace(str(dll.parent), "/mnt").replace(str(root), "/srv") for it in dotnet.dotnet_command(dll, web=True)
    ]
    variables = [
        f"{name}={value}" for name, value in dotnet.environment(**UNTIERED).items() if name.startswith("DOTNET_")
    ]
    mounts = {"/mnt": dll.parent, "/srv": root, "/usr/local/lib": "/usr/lib/x86_64-linux-gnu"}
    variables.append("LD_LIBRARY_PATH=/usr/local/lib")
    with Target(containers.command(words, user=1654, mounts=mounts, variables=variables, memory=200 << 20)) as target:
        target.ask("light")
        yield target, containers.pid_of_last()


def test_the_root_has_no_compiler_and_no_other_python(image):
    names = [path.name.lower() for path in image[0].rglob("*") if "opt" not in path.relative_to(image[0]).parts[:1]]
    assert not [name for name in names if any(word in name for word in ("python3", "libbcc", "llvm", "clang"))]
    assert not list(image[0].rglob("*[lL][lL][vV][mM]*.so*"))


@pytest.mark.parametrize("place", ["node", "sidecar"])
def test_each_command_with_the_privileges_of_the_manifests(place, containers, tmp_path):
    context = (AGENT if place == "node" else SIDECAR)["securityContext"]
    with service(containers) as (target, host_pid):
        pid, pids = (host_pid, "node") if place == "node" else (1, host_pid)

        def inside(command, *arguments):
            """It gives the words for `run` or `Tool`."""
            held = context["capabilities"]["add"] + EXTRA
            return containers.command(
                [command, *arguments], capabilities=held, pids=pids, mounts={"/var/lib/dotnet-recorder": tmp_path}
            )

        with Tool(*inside("dotnet-profile", "-F", 199, pid)) as profile:
            target.ask("recompute 1000")
        assert profile.result.weight("Spiking.Prices::Recompute") > 0.5 * sum(profile.result.folded.values()) > 20
        with Tool(
            *inside("dotnet-trace-probe", "--json", pid, "Prices::Refresh", "System.GC::GetTotalPauseDuration")
        ) as probe:
            for order in ["refresh 1", "figures"] * 7:
                target.ask(order)
        assert [method["calls"] for method in Report(probe.result.reports[0]).methods] == [7, 7]
        target.ask("fill 12345")
        assert "Spiking.Node" in (snapshot := run(*inside("dotnet-heapshot", pid)).stdout) and "12,345" in snapshot
        assert run(*inside("dotnet-requests", "--json", pid, 1)).reports[0]["routes"][0]["route"] == "/orders/{id}"
        assert run(*inside("dotnet-memory", "--json", pid)).reports[0]["parts"]["gc_objects"] > 12345 * 24
        recorder = Incidents(tmp_path, *inside("dotnet-recorder", "--json", "-o", "/var/lib/dotnet-recorder", pid))
        with recorder:
            target.ask("refresh 600")
            assert told(incident := recorder.next_incident()) == SPIKES["refresh 400"]
        assert "Spiking.Prices::Look" in recorder.path(incident, ".txt").read_text()
        target.ask("deadlock")
        (triage,) = run(*inside("dotnet-triage", "--json", pid, 3)).reports
        assert (told(triage["findings"][0]), triage["metrics"]["memory_limit_bytes"]) == (
            ("deadlock", "Spiking.Orders::Ship"),
            200 << 20,
        )
        assert triage["metrics"]["server_errors_per_second"] == 0 and triage["warnings"] == []


def test_the_daemon_sets_command_is_the_recorders():
    from dotnet_bpf.cli.recorder.command import build_parser

    options = build_parser().parse_args(AGENT["command"][1:])
    assert options.all and options.metrics == ("0.0.0.0", AGENT["ports"][0]["containerPort"])
    assert options.output in [mount["mountPath"] for mount in AGENT["volumeMounts"]]


def test_a_validator_accepts_the_manifests_and_no_misspelt_one(tmp_path):
    pod = {"containers": [{"name": "debugger", "image": AGENT["image"], **SIDECAR}]}
    debugged = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "debugged"}, "spec": pod}
    for manifest in *runc.manifests("daemonset.yaml"), debugged:
        kubernetes_validate.validate(manifest, "1.34", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(debugged | {"spec": pod | {"hostPid": True}}, "1.34", strict=True)
