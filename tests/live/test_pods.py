"""A pod in place of a PID. The cgroups, the mounts and the log's names are made as a kubelet makes them."""

import contextlib
import re
import signal
import uuid

from harness import dotnet
from harness.cgroups import MemoryCgroup
from harness.programs import Target, run
from harness.spiking import Recorder

IN_MOUNT_NAMESPACE = ["unshare", "--mount", "sh", "-c"]


@contextlib.contextmanager
def container(uid, prefix=(), **variables):
    """Gives the target and its container's id."""
    identity, command = 2 * uuid.uuid4().hex, dotnet.dotnet_command(dotnet.compile_csharp("Busy.cs"))
    with (
        MemoryCgroup(f"pod{uid}.") as pod,
        MemoryCgroup(f"{identity}.", pod) as cgroup,
        Target([*cgroup.prefix, *prefix, *command], dotnet.environment(**variables)) as target,
    ):
        yield target, identity


def on_node(*paths):
    """A prefix for a command that is to see these among the node's logs."""
    return [
        *IN_MOUNT_NAMESPACE,
        f'mount -t tmpfs none /var/log && (cd /var/log && mkdir -p {" ".join(paths)}) && exec "$@"',
        "-",
    ]


def test_each_command_finds_a_pod_by_the_nodes_logs():
    uid = uuid.uuid4()
    with container(uid) as (app, app_id), container(uid) as (agent, agent_id):
        node = on_node(f"containers/web-1_shop_app-{app_id}.log", f"containers/web-1_shop_log-agent-{agent_id}.log")
        for command in ["dotnet-threads"], ["dotnet-memory"], ["dotnet-heapshot"], ["dotnet-profile", "-D", 0.1]:
            assert run(*command, "--json", "shop/web-1/log-agent", prefix=node).reports[0]["pid"] == agent.pid
        refusal = run("dotnet-triage", "shop/web-1", prefix=node, status=1).stderr
        assert "ambiguous" in refusal and f"{app.pid} ('Busy' in shop/web-1/app)" in refusal
        assert "no .NET process is in the pod 'shop/web-2'" in run("dotnet-memory", "shop/web-2", status=1).stderr
        listing = run("dotnet-triage", prefix=node, status=2).stdout
        assert re.search(rf"(?m)^{app.pid} +Busy +\.NET 10[\d.]* +shop/web-1/app$", listing), listing
        with Recorder(None, "shop/web-1/app", prefix=node) as recorder:
            recorder.popen.send_signal(signal.SIGUSR1)
            incident = recorder.next_incident()
    assert [incident[key] for key in ("pid", "namespace", "pod_name", "container_name")] == [
        app.pid,
        "shop",
        "web-1",
        "app",
    ]


def test_a_sidecar_goes_by_what_the_process_was_told_and_the_node_knows_better(tmp_path):
    uid = uuid.uuid4()
    own = tmp_path / "pods" / str(uid) / "containers" / "app"
    own.mkdir(parents=True)
    (own / "1f2e3d4c").touch()
    (tmp_path / "termination-log").touch()
    (tmp_path / "hosts").write_text("# Kubernetes-managed hosts file.\n127.0.0.1\tlocalhost\n")
    (tmp_path / "resolv.conf").write_text("search bank.svc.cluster.local svc.cluster.local\n")
    mounts = f"mount --bind {own}/1f2e3d4c {tmp_path}/termination-log"
    mounts += "".join(f" && mount --bind {tmp_path}/{name} /etc/{name}" for name in ("hosts", "resolv.conf"))
    with container(uid, [*IN_MOUNT_NAMESPACE, f'{mounts} && exec "$@"', "-"], HOSTNAME="ledger-0") as (target, _):
        assert run("dotnet-memory", "--json", "bank/ledger-0/app").reports[0]["pid"] == target.pid
        node = on_node(f"pods/bank_ledger-7_{uid}")
        assert run("dotnet-memory", "--json", "bank/ledger-7/app", prefix=node).reports[0]["pid"] == target.pid
        run("dotnet-memory", "bank/ledger-0", prefix=node, status=1)
