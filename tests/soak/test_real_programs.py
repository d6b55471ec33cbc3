"""The first table of three programs that we did not write holds their own methods, under their source's names."""

import re
import time

import pytest

from harness import compilers, dotnet
from harness.programs import Tool, run
from harness.ravendb import RavenDB

pytestmark = pytest.mark.timeout(300)


def own_methods(report, namespaces):
    """They must all be in these namespaces, and have nothing in their names that a compiler made up."""
    names = [each["method"] for each in report["application"] if each["method"]][:15]
    print(*names, sep="\n")
    assert len(names) >= 5 and all(name.startswith(namespaces) for name in names)
    assert not any(re.search(r"StartupCode|clo@|@\d+-\d|<>|>[bdg]__", name) for name in names)
    return names


def test_bicep(tmp_path):
    command = compilers.bicep_build(tmp_path, resources=600)
    (report,) = run("dotnet-profile", "--json", "--exit-status", "--", *command, env=dotnet.environment()).reports
    assert any(name.startswith("Bicep.Core.") for name in own_methods(report, "Bicep."))
    assert report["assemblies"]["Azure.Bicep.Core"] == "application"


def test_fsautocomplete(tmp_path):
    with compilers.FsAutoComplete(tmp_path) as server, Tool("dotnet-profile", "--json", server.pid) as tool:
        end = time.monotonic() + 20
        while time.monotonic() < end:
            server.edit()
    names = own_methods(tool.result.reports[0], "FsAutoComplete.")
    assert "FsAutoComplete.Lsp.AdaptiveState::parseAndCheckFile.lambda@1770" in names


def test_ravendb(tmp_path):
    with RavenDB(tmp_path) as server:
        with Tool("dotnet-profile", "--json", server.pid) as busy:
            assert server.load(15).wait() == 0
        with Tool("dotnet-profile", "--json", server.pid) as scripted:
            assert server.patch(5).wait() == 0
        with Tool("dotnet-profile", "-e", "offcpu", "--format", "table", server.pid) as waits:
            assert server.load(5).wait() == 0
    for tool in (busy, scripted):
        own_methods(tool.result.reports[0], ("Raven.", "Voron.", "Sparrow.", "Corax."))
    assert scripted.result.reports[0]["assemblies"]["Jint"] == "library"
    table = waits.result.stdout
    print(table)
    assert int(re.search(r"(\d+) threads that only waited for work", table)[1]) >= 10
    assert table.count("for the whole run") <= 2 and "JournalWriter::Write" in table
