import pytest

from dotnet_bpf.cli.trace_probe.command import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("181", "at least one METHOD"),
        ("181 A::B --where n=1", "--where: expected a comparison"),
        ("181 A::B --where n==1 --where m==2", "give --where once"),
        ("181 A::B --by a --by b", "give --by once"),
        ("181 A::B --arg a[0]", "is not a path"),
        ("181 A::B --exit-status", "goes with -- COMMAND"),
        ("A::B --", "give the program to start"),
        ("--list A::B -- app", "--list needs a PID"),
        ("181 A::B --json -f", "--json cannot go with -f"),
        ("181 A::B --json -i 1 -o out.json", "each interval would replace the file"),
        ("181 A::B --focus Cart", "apply to a profile"),
        ("181 A::B 5 -D 5", "the duration is given twice"),
        ("181 A::B --slower-than 1e30", "--slower-than must be at most"),
        ("181 A::B " + " ".join(f"--arg {n}" for n in range(9)), "at most 8 times"),
    ],
)
def test_usage_errors(capsys, arguments, message):
    with pytest.raises(SystemExit) as ended:
        main(arguments.split())
    assert ended.value.code == 2
    assert message in capsys.readouterr().err


def test_the_filter_is_never_part_of_the_program(capsys):
    assert main(["--ebpf", "--where", 'path == "}injected{"']) == 0
    program = capsys.readouterr().out
    assert "int on_breakpoint(" in program
    assert "injected" not in program
