import os

import pytest

from dotnet_bpf.cli.files import OutputFile
from dotnet_bpf.errors import Error


def test_checking_a_path_leaves_nothing(tmp_path):
    OutputFile(str(tmp_path / "out"))
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), OutputFile(str(path)).open() as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [entry.read_bytes() for entry in tmp_path.iterdir()] == [b"old"]


def test_a_replaced_file_keeps_its_mode_and_ones_own_link_is_followed(tmp_path):
    (path := tmp_path / "out").touch(0o600)
    (link := tmp_path / "link").symlink_to(path)
    OutputFile(str(link)).write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777, link.is_symlink()) == (b"new", 0o600, True)


def test_a_pipe_is_written_into():
    reader, writer = os.pipe()
    OutputFile(f"/dev/fd/{writer}").write(b"new")
    assert os.read(reader, 9) == b"new"


@pytest.mark.parametrize("name", ["", "missing/out"])
def test_a_path_that_cannot_be_a_file(tmp_path, name):
    with pytest.raises(Error, match="cannot write"):
        OutputFile(str(tmp_path / name))
