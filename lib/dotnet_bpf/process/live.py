"""One live Linux process. It is held by descriptors, so a reused PID never passes for it."""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import select
import stat
import time

from dotnet_bpf.errors import Error
from dotnet_bpf.model import Mapping
from dotnet_bpf.process.capabilities import TO_INSPECT_OTHERS, NotPrivileged, lacking
from dotnet_bpf.process.maps import inode_when_mapped, parse_maps, parse_smaps
from dotnet_bpf.process.memory import LiveMemory
from dotnet_bpf.process.paths import descriptor_path, reopen_regular, resolve
from dotnet_bpf.process.system_calls import open_pidfd
from dotnet_bpf.process.threads import blocked_at, innermost_id

_START_TIME_FIELD, _EXIT_CODE_FIELD = 19, 49  # of /proc/PID/stat, counted from the state


class NoSuchProcess(Error):
    def __init__(self, pid: int) -> None:
        super().__init__(f"no such process: {pid}. Check the PID with `ps -e`, or give the process's name.")


class Process:
    """A live process. Once it is gone, the methods give empty results, and its files can still be opened."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.memory = LiveMemory(pid)
        self._kept: dict[str, int] = {}
        self._writers: dict[tuple[int, int], str] = {}
        self._name = ""
        try:
            self._identify()
        except BaseException:
            self.close()
            raise

    def _identify(self) -> None:
        try:
            self._kept["proc"] = os.open(f"/proc/{self.pid}", os.O_RDONLY | os.O_DIRECTORY)
            status = self._status()
            if int(status["Tgid"][0]) != self.pid:
                raise Error(f"{self.pid} is a thread of process {status['Tgid'][0]}. Give that PID instead.")
            self._kept["pidfd"] = open_pidfd(self.pid)
            self.start_time = int(self._stat()[_START_TIME_FIELD])  # in clock ticks since boot
        except (FileNotFoundError, ProcessLookupError, LookupError):
            raise NoSuchProcess(self.pid) from None
        except OSError as error:
            hint = " Linux 5.3 or later is needed." if error.errno == errno.ENOSYS else ""
            raise Error(f"cannot open process {self.pid}: {error.strerror}.{hint}") from None
        if not self.alive:
            raise NoSuchProcess(self.pid)
        self.ns_pid = int(status.get("NSpid", status["Tgid"])[-1])  # the PID that it sees itself
        self.uid, self.gid = int(status["Uid"][1]), int(status["Gid"][1])
        self.pid_namespace = self._identity("ns/pid") or (0, 0)  # device, inode
        self._name = self.name
        self._keep_root()

    @property
    def name(self) -> str:
        """Its comm, or the last one seen."""
        self._name = os.fsdecode(self._read("comm")).removesuffix("\n") or self._name
        return self._name

    @property
    def alive(self) -> bool:
        if "pidfd" not in self._kept:
            return False
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return not poller.poll(0)

    @property
    def stopped(self) -> bool:
        """Whether a signal or a debugger holds it."""
        return self._stat()[:1] in ([b"T"], [b"t"])

    @property
    def zombie_status(self) -> int | None:
        """Its wait status, if it has ended and its parent has yet to take that."""
        fields = self._stat()
        return int(fields[_EXIT_CODE_FIELD]) if fields[:1] == [b"Z"] and len(fields) > _EXIT_CODE_FIELD else None

    @property
    def age(self) -> float:
        """In seconds."""
        return abs(time.clock_gettime(time.CLOCK_BOOTTIME) - self.start_time / os.sysconf("SC_CLK_TCK"))

    def fileno(self) -> int:
        """A pidfd, which becomes readable when the process exits."""
        return self._kept["pidfd"]

    def close(self) -> None:
        while self._kept:
            os.close(self._kept.popitem()[1])

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def require_access(self) -> None:
        """Raises Error unless its memory, its files and its socket are open to us."""
        if self.uid != os.geteuid() and lacking(TO_INSPECT_OTHERS):
            raise self._refusal()
        if not self.memory.is_permitted and self.alive:
            raise self._refusal()

    def maps(self) -> list[Mapping]:
        self._keep_root()
        return parse_maps(self._read("maps"))

    def resident_maps(self) -> dict[Mapping, int]:
        return parse_smaps(self._read("smaps"))

    def stack_pointers(self) -> dict[int, int]:
        stops = ((own_id, blocked_at(self.pid, tid)) for own_id, tid in self.threads_by_own_id().items())
        return {own_id: it.sp for own_id, it in stops if it}

    def descriptor_count(self) -> int:
        """Linux 6.2 and later tell it without a listing."""
        with contextlib.suppress(OSError, KeyError):
            return os.stat("fd", dir_fd=self._kept["proc"]).st_size or len(self._list("fd"))
        return 0

    def descriptors(self) -> dict[int, str]:
        """What each descriptor leads to, such as a path or `socket:[7]`."""
        return {int(number): link for number in self._list("fd") if (link := self._link(f"fd/{number}"))}

    def threads(self) -> list[int]:
        return sorted(map(int, self._list("task")))

    def threads_by_own_id(self) -> dict[int, int]:
        """Our id for each thread, by the one that it sees itself."""
        return {innermost_id(self.pid, tid) if self.ns_pid != self.pid else tid: tid for tid in self.threads()}

    def command_line(self) -> list[str]:
        data = self._read("cmdline")
        return os.fsdecode(data.removesuffix(b"\0")).split("\0") if data else []

    def environment(self) -> dict[str, str]:
        """The variables that it was started with."""
        pairs = (entry.partition("=") for entry in os.fsdecode(self._read("environ")).split("\0"))
        return {name: value for name, equals, value in reversed(list(pairs)) if equals}

    def cgroups(self) -> str:
        """The text of /proc/PID/cgroup."""
        return os.fsdecode(self._read("cgroup"))

    def mounts(self) -> str:
        """The text of /proc/PID/mountinfo."""
        return os.fsdecode(self._read("mountinfo"))

    def monotonic_offset_ns(self) -> int:
        """How far its CLOCK_MONOTONIC is ahead of the kernel's, which matters in a time namespace."""
        rows = (row.split() for row in self._read("timens_offsets").splitlines())
        return next((int(row[1]) * 10**9 + int(row[2]) for row in rows if row[0] == b"monotonic"), 0)

    def executable(self) -> str:
        """The path of its program, as in its maps."""
        return self._link("exe").removesuffix(" (deleted)")

    def working_folder(self) -> str:
        return self._inside_root(self._link("cwd"))

    def read(self, address: int, size: int) -> bytes:
        """Its memory, up to the first byte that cannot be read."""
        return self.memory.read_some(address, size)

    def page_map(self, address: int, pages: int) -> bytes:
        """The word that /proc/PID/pagemap has for each page, or nothing."""
        descriptor = self._open("pagemap", os.O_RDONLY)
        if descriptor is None:
            return b""
        try:
            return os.pread(descriptor, 8 * pages, 8 * (address // mmap.PAGESIZE))
        finally:
            os.close(descriptor)

    def open_mapped(self, mapping: Mapping) -> int | None:
        """The very file behind a mapping, even if it was deleted or replaced. The caller closes it."""
        # The kernel's link leads to what is mapped there now. That is this file, if the path is the same too.
        linked = reopen_regular(self._open(f"map_files/{mapping.start:x}-{mapping.end:x}", os.O_PATH))
        if linked is not None:
            path = os.readlink(descriptor_path(linked)).removesuffix(" (deleted)")
            if _has_inode(linked, mapping.inode) or path == mapping.path:
                return linked
            os.close(linked)
        found = self.open_file(self._inside_root(mapping.path)) if mapping.file_backed else None
        if found is not None and not _has_inode(found, mapping.inode):
            os.close(found)
            return None
        return found

    def open_file(self, path: str) -> int | None:
        """A regular file inside its root, for reading. The caller closes it."""
        return reopen_regular(self.locate(path))

    def open_folder(self, path: str) -> int | None:
        """A folder inside its root, for listing and as a `dir_fd`. The caller closes it."""
        handle = self.locate(path)
        if handle is None:
            return None
        try:
            return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle)
        except OSError:
            return None
        finally:
            os.close(handle)

    def bound_sockets(self) -> list[str]:
        """The paths that its Unix sockets were bound to, whether or not the files are still there."""
        own = set(self.descriptors().values())
        rows = (row.split(maxsplit=7) for row in os.fsdecode(self._read("net/unix")).split("\n"))
        return [row[7] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in own]

    def open_written(self, name: str) -> int | None:
        """The regular file of this base name that the process holds open for writing. The caller closes it."""
        named = (
            n for n in self._list("fd") if os.path.basename(self._link(f"fd/{n}").removesuffix(" (deleted)")) == name
        )
        number = next(filter(self._writes_to, named), None)
        return None if number is None else reopen_regular(self._open(f"fd/{number}", os.O_PATH))

    def write_position(self, descriptor: int) -> int | None:
        """Where the process will write next in a file that we have open too. None if it no longer holds it."""
        status = os.fstat(descriptor)
        file = status.st_dev, status.st_ino
        number = self._writers.get(file)
        if number is None or self._identity(f"fd/{number}") != file:
            same = (n for n in self._list("fd") if self._identity(f"fd/{n}") == file)
            if (number := next(filter(self._writes_to, same), None)) is None:
                return None
            self._writers[file] = number
        fields = self._read(f"fdinfo/{number}").split()
        return int(fields[1]) if fields[:1] == [b"pos:"] else None

    def locate(self, path: str) -> int | None:
        """An O_PATH descriptor of anything inside its root. The caller closes it."""
        self._keep_root()
        if not path.startswith("/"):
            path = f"{self.working_folder()}/{path}"
        return resolve(self._kept["root"], path) if "root" in self._kept else None

    def _writes_to(self, number: str) -> bool:
        """Whether this descriptor of the process is open for writing, which its link's own mode tells."""
        try:
            return bool(os.lstat(f"fd/{number}", dir_fd=self._kept["proc"]).st_mode & stat.S_IWUSR)
        except (OSError, KeyError):
            return False

    def _inside_root(self, path: str) -> str:
        """A path as the process sees it. The kernel prints those of a process in a chroot as we see them."""
        root = ""
        with contextlib.suppress(OSError, KeyError):
            root = os.readlink(descriptor_path(self._kept["root"]))
        return path.removeprefix(root) if path.startswith(f"{root}/") else path

    def _keep_root(self) -> None:
        """Follows the process into a new root. Holding its mount namespace keeps the mounts there after its exit."""
        for entry, flags in (("root", os.O_PATH), ("ns/mnt", os.O_RDONLY)):
            latest = self._open(entry, flags)
            if latest is not None and self._kept.setdefault(entry, latest) != latest:
                os.dup2(latest, self._kept[entry], inheritable=False)  # atomic, as other threads may be using it
                os.close(latest)

    def _status(self) -> dict[str, list[str]]:
        rows = (row.partition(":") for row in self._read("status").decode("latin-1").split("\n"))
        return {key: values.split() for key, _, values in rows}

    def _stat(self) -> list[bytes]:
        return self._read("stat").rpartition(b")")[2].split()

    def _identity(self, entry: str) -> tuple[int, int] | None:
        try:
            status = os.stat(entry, dir_fd=self._kept["proc"])
        except (OSError, KeyError):
            return None
        return status.st_dev, status.st_ino

    def _open(self, entry: str, flags: int) -> int | None:
        try:
            return os.open(entry, flags, dir_fd=self._kept["proc"])
        except (OSError, KeyError):
            return None

    def _read(self, entry: str) -> bytes:
        try:
            with open(os.open(entry, os.O_RDONLY, dir_fd=self._kept["proc"]), "rb") as file:
                return file.read()
        except PermissionError:
            if not self.alive:
                return b""
            raise self._refusal() from None
        except (OSError, KeyError):
            return b""

    def _refusal(self) -> Error:
        if missing := lacking(TO_INSPECT_OTHERS):
            return NotPrivileged(f"not allowed to inspect process {self.pid}: that needs root, or else {missing}.")
        return Error(f"not allowed to inspect process {self.pid}. Check AppArmor, SELinux and the user namespace.")

    def _link(self, entry: str) -> str:
        try:
            return os.readlink(entry, dir_fd=self._kept["proc"])
        except (OSError, KeyError):
            return ""

    def _list(self, entry: str) -> list[str]:
        try:
            return os.listdir(f"/proc/self/fd/{self._kept['proc']}/{entry}")
        except (OSError, KeyError):
            return []


def _has_inode(descriptor: int, inode: int) -> bool:
    """Devices are not compared: on overlayfs and btrfs, the maps file and stat disagree about them."""
    return os.fstat(descriptor).st_ino == inode or inode_when_mapped(descriptor) == inode
