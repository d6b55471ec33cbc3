import ctypes
import mmap
import os
import subprocess
import threading

import pytest

from dotnet_bpf.errors import Error
from dotnet_bpf.process.live import Process
from dotnet_bpf.process.maps import parse_maps
from dotnet_bpf.process.paths import reopen_regular, resolve


def content(descriptor):
    if descriptor is None:
        return None
    with open(descriptor) as file:
        return file.read()


@pytest.fixture
def own():
    with Process(os.getpid()) as process:
        yield process


def test_a_process_before_and_after_its_exit(tmp_path):
    (tmp_path / "file").write_text("content")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cat", "-u"], env={"A": "b=c"}, cwd=tmp_path, bufsize=0, **pipes) as child:
        child.stdin.write(b"x")
        child.stdout.read(1)
        process = Process(child.pid)
        assert (process.alive, process.threads(), process.uid) == (True, [child.pid], os.geteuid())
        assert (process.command_line(), process.environment()) == (["cat", "-u"], {"A": "b=c"})
        assert content(process.open_file("file")) == "content"
        program = next(row for row in process.maps() if row.path == process.executable())
    with process:
        assert (process.alive, process.maps(), process.threads(), process.name) == (False, [], [], "cat")
        descriptor = process.open_mapped(program)
        assert os.pread(descriptor, 4, 0) == b"\x7fELF"
        os.close(descriptor)
    with pytest.raises(Error, match="no such process"):
        Process(child.pid)


def test_a_thread_is_told_from_its_process():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    with pytest.raises(Error, match=f"a thread of process {os.getpid()}"):
        Process(thread.native_id)
    done.set()


def test_a_read_stops_at_the_first_page_that_cannot_be_read(own):
    pages = mmap.mmap(-1, 8192)
    pages[4090:4096] = b"abcdef"
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address + 4096), 4096, 0) == 0
    assert own.read(address + 4090, 100) == b"abcdef"
    assert own.read(-1, 8) == own.read(2**64, 8) == own.read(address, 2**40) == b""


def test_a_replaced_file_never_passes_for_the_mapped_one(own, tmp_path):
    path = tmp_path / "a b.dll"
    path.write_text("old")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ):
        path.unlink()
        path.write_text("new")
        row = next(row for row in own.maps() if row.path == str(path))
        assert row.deleted
        assert content(own.open_mapped(row)) == ("old" if os.geteuid() == 0 else None)


def test_maps_rows():
    rows = parse_maps(b"1000-2000 r-xs 0000a000 fe:01 77    /memfd:doublemapper (deleted)\n3000-4000 rwxp 0 00:00 0 \n")
    assert rows[0] == (0x1000, 0x2000, "r-xs", 0xA000, os.makedev(0xFE, 1), 77, "/memfd:doublemapper", True)
    assert rows[1].path == ""


def test_no_path_leads_out_of_a_root(tmp_path):
    root = tmp_path / "root"
    (root / "tmp").mkdir(parents=True)
    (tmp_path / "file").write_text("outside")
    (root / "file").write_text("inside")
    links = {"absolute": "/file", "up": "../../../file", "host": tmp_path / "file", "loop": "loop", "top": "/"}
    for name, target in links.items():
        (root / "tmp" / name).symlink_to(target)
    os.mkfifo(root / "tmp" / "pipe")
    folder, descriptors = os.open(root, os.O_PATH), len(os.listdir("/proc/self/fd"))
    for path in ("/tmp/absolute", "/tmp/up", "/../file", "/tmp/top/../tmp/./up"):
        assert content(reopen_regular(resolve(folder, path))) == "inside"
    for path in ("/tmp/host", "/tmp/loop", "/tmp/pipe", "/tmp", "/file/x", "/nul\0"):
        assert reopen_regular(resolve(folder, path)) is None
    assert len(os.listdir("/proc/self/fd")) == descriptors
    os.close(folder)
