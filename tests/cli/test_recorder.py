"""dotnet-recorder's options, and its folder."""

import os

import pytest

from dotnet_bpf.cli.recorder.folder import IncidentFolder, stem_of
from dotnet_bpf.errors import Error
from harness.programs import run


def stem(second):
    return stem_of(10**18 + second * 10**9, "Shop", 7, "gc")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "give a PID, a name or --all"),
        (["--all", "7", "5"], "give a PID or --all, not both"),
        (["--all", "Shop"], "DURATION: 'Shop' is not a number"),
        (["--when", "gc,slow", "7"], "'slow' is no kind of finding. Choose among died, deadlock"),
        (["--keep", "9999", "7"], "must be at most 900"),
        (["--max-disk", "0", "7"], "not a number above zero"),
    ],
)
def test_a_mistake_is_a_usage_error(arguments, said):
    assert said in run("dotnet-recorder", *arguments, status=2).stderr


def test_only_our_own_oldest_incidents_make_room(tmp_path):
    theirs = ["notes.txt", f"{stem(0)}.txt.keep", f"keep-{stem(0)}.html", ".dotnet-bpf-0123456789ab.tmp"]
    for name in theirs:
        (tmp_path / name).write_bytes(bytes(5000))
    (tmp_path / f"{stem(1)}.html").symlink_to("notes.txt")
    abandoned = tmp_path / ".dotnet-bpf-ba9876543210.tmp"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    folder = IncidentFolder(str(tmp_path), 1000)
    for second in range(2, 6):
        for suffix in ".txt", ".html":
            folder.write(stem(second), suffix, bytes(200))
    ours = [stem(second) + suffix for second in (4, 5) for suffix in (".txt", ".html")]
    assert sorted(os.listdir(tmp_path)) == sorted([*theirs, f"{stem(1)}.html", *ours])


def test_a_file_that_can_never_fit_costs_no_other(tmp_path):
    folder = IncidentFolder(str(tmp_path / "new" / "folder"), 1000)
    folder.write(stem(1), ".txt", bytes(600))
    with pytest.raises(Error, match="larger than --max-disk"):
        folder.write(stem(2), ".html", bytes(1001))
    assert os.listdir(folder.path) == [f"{stem(1)}.txt"]


def test_a_process_cannot_choose_where_its_files_go(tmp_path):
    folder, name = IncidentFolder(str(tmp_path), 300), "../\n\x1b[2J é" * 50
    for second in 1, 2:
        folder.write(stem_of(second * 10**9, name, 7, "slow-route"), ".txt", bytes(200))
    (kept,) = os.listdir(tmp_path)
    assert kept.startswith("incident-19700101T000002.000Z-..____2J__") and len(kept) < 120


def test_a_file_in_the_folders_place_is_refused(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(Error, match="taken: it is no folder"):
        IncidentFolder(str(tmp_path / "taken"), 1000)
