"""The command that a finding suggests."""

import shlex

from dotnet_bpf.analysis.findings.finding import Finding
from dotnet_bpf.cli import threads
from dotnet_bpf.cli.common import read_own_code
from dotnet_bpf.model.own_code import OwnPatterns

PATTERNS = OwnPatterns((("Shop.*", True), ("Shop.Vendor", False)))


def test_it_keeps_the_users_patterns_in_their_order():
    command = Finding("stuck", None, "", "dotnet-threads 7").with_patterns(PATTERNS).next
    options = threads.build_parser().parse_args(shlex.split(command)[1:])
    assert (read_own_code(options), options.process) == (PATTERNS, "7")


def test_a_command_without_such_flags_gets_none():
    assert Finding("memory", None, "", "dotnet-memory 7").with_patterns(PATTERNS).next == "dotnet-memory 7"
