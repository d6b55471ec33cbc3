"""A real Native AOT library inside another program."""

import os
import shutil

import pytest

from harness import dotnet
from harness.programs import Target, Tool

PACKAGE = dotnet.DEPS / "node-api-dotnet" / "node_modules" / "node-api-dotnet"


@pytest.fixture
def host():
    node = shutil.which("node", path=f"{os.environ['PATH']}:{dotnet.DEPS / 'node' / 'bin'}")
    environment = dotnet.environment(DOTNET_ROOT=str(dotnet.dotnet_root("10.0")))
    with Target([node, dotnet.TARGETS / "aot_host.js", PACKAGE], environment) as target:
        yield target


def weight_through(result, text):
    return sum(weight for stack, weight in result.folded.items() if any(text in frame for frame in stack))


def test_its_host_is_profiled(host):
    with Tool("dotnet-profile", "-U", "-F", 999, host.pid) as tool:
        host.ask("aot")
    assert "Native AOT" in tool.result.stderr
    assert weight_through(tool.result, "NodeApi.node") > 0.3 * sum(tool.result.folded.values()) > 0


def test_a_runtime_that_the_host_loads_later_gets_its_names(host):
    with Tool("dotnet-profile", "-U", "-F", 999, host.pid) as tool:
        host.ask("coreclr")
    assert weight_through(tool.result, "NodeApi.DotNetHost.ManagedHost::InitializeModule") > 0
