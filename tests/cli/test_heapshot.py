"""dotnet-heapshot on saved snapshots."""

import json

import pytest

from dotnet_bpf.cli.heapshot.command import main
from dotnet_bpf.heap import storage
from harness.heaps import snapshot_of

HOSTILE = "Evil\x1b[2J</script>"


@pytest.fixture(autouse=True)
def snapshots(tmp_path, monkeypatch):
    """In `after`, the orders of the queue have grown, while those of the cache are still the most."""
    monkeypatch.chdir(tmp_path)
    for name, queued, other in ("before", 1, "Gone"), ("after", 4, HOSTILE):
        objects = [("List", 32, range(3, 10)), ("Queue", 48, range(10, 10 + queued)), (other, 100, [])]
        roots = [("static Cache", 0), ("static Pending", 1), ("stack", 2)]
        with open(name, "wb") as file:
            storage.save(snapshot_of(objects + [("App.Order", 40, [])] * (7 + queued), roots), file)


def test_json_has_the_fields_of_the_contract(capsys):
    assert main(["--json", "after"]) == 0
    first = {"name": "App.Order", "count": 11, "bytes": 440, "retained": 440, "root_path": ["static Cache", "List"]}
    assert json.loads(capsys.readouterr().out)["types"][0] == first | {"root_fields": []}


def test_type_shows_each_holder(capsys):
    assert main(["--type", "order", "--from", "after"]) == 0
    assert "4 objects, 160 B (36.4%), held by\n    static Pending\n    -> Queue\n" in capsys.readouterr().out


def test_diff_shows_the_path_that_grew(capsys):
    assert main(["--diff", "before", "after", "--json", "-o", "growth.html", "-o", "growth.txt"]) == 0
    rows = json.loads(capsys.readouterr().out)["types"]
    assert [(row["name"], row["count_change"], row["bytes_change"], row["root_path"]) for row in rows] == [
        ("App.Order", 3, 120, ["static Pending", "Queue"]),
        (HOSTILE, 1, 100, ["stack"]),
        ("Gone", -1, -100, []),
    ]


def test_the_flame_graph_holds_each_byte_once_and_names_are_data(tmp_path, capsys):
    assert main(["after", "-o", "heap.folded", "-o", "heap.html"]) == 0
    lines = (tmp_path / "heap.folded").read_text().splitlines()
    assert "static Cache;List;App.Order 280" in lines
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == 32 + 48 + 100 + 440
    assert "\x1b" not in capsys.readouterr().out
    assert "[2J</script>" not in (tmp_path / "heap.html").read_text()


def test_the_snapshot_is_saved_even_if_the_type_is_wrong(capsys):
    assert main(["after", "--type", "Ordre", "-o", "copy.heap"]) == 1
    assert main(["--diff", "after", "copy.heap"]) == 0
    assert "No type changed." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.heap"], "No such file"),
        (["--from", __file__], "neither a snapshot"),
        (["after", "-o", "no/folder.html"], "cannot write"),
    ],
)
def test_failures_have_one_message(capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    ["--json", "after -p 1", "after --force", "after --shot 1", "--diff before after -o x.heap", "after -o -"],
)
def test_options_that_do_not_go_together(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
