"""Debian's kernels and userlands of other releases, unpacked into folders. Nothing is installed on this machine."""

import lzma
import os
import re
import shutil
import subprocess
from pathlib import Path

DEFAULT_MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]  # what tests/harness/guest.py needs to mount its root
USERLAND = "base-files bash coreutils dash libc-bin libstdc++6 mount python3-bpfcc python3-venv util-linux"


class Suite:
    """apt for one release, with its lists and its packages in a scratch folder."""

    def __init__(self, name, scratch, architecture="amd64"):
        self._scratch = scratch
        shutil.rmtree(scratch, ignore_errors=True)
        for folder in ("lists/partial", "archives/partial", "empty"):
            (scratch / folder).mkdir(parents=True)
        mirror = os.environ.get("DEBIAN_MIRROR", DEFAULT_MIRROR)
        (scratch / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror} {name} main\n")
        (scratch / "status").touch()
        places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "empty", "Etc::preferencesparts": "empty"}
        places |= {"State::lists": "lists", "State::status": "status", "Cache": ""}
        settings = [f'Dir::{key} "{scratch / place}";' for key, place in places.items()]
        settings += ['APT::Sandbox::User "root";', "#clear APT::Update::Post-Invoke-Success;"]
        settings += [f'APT::Architecture "{architecture}";', "#clear APT::Architectures;"]
        (scratch / "apt.conf").write_text("\n".join(settings) + "\n")
        self._run("apt-get", "update")

    def dependencies(self, package):
        return re.findall(r"^ *Depends: (\S+)", self._run("apt-cache", "depends", package), re.MULTILINE)

    def unpack(self, packages, folder, *, with_dependencies=False):
        fetch = ["install", "--download-only", "--no-install-recommends", "-y"] if with_dependencies else ["download"]
        self._run("apt-get", *fetch, *packages)
        for name in ("bin", "sbin", "lib", "lib64"):  # older packages use both places
            (folder / "usr" / name).mkdir(parents=True)
            (folder / name).symlink_to(f"usr/{name}")
        for package in (self._scratch / "archives").glob("*.deb"):
            content = subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package])
            subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", folder], input=content, check=True)
            package.unlink()

    def _run(self, program, *arguments):
        command = [program, "-c", self._scratch / "apt.conf", *["-qq"] * (program == "apt-get"), *arguments]
        return subprocess.check_output(
            command, cwd=self._scratch / "archives", env={**os.environ, "LC_ALL": "C"}, text=True
        )


def unpack_kernel(suite_name, folder, scratch, flavour="amd64"):
    """Leaves `vmlinuz`, `busybox`, and in `modules` those that a guest needs, in the order of loading."""
    suite, tree = Suite(suite_name, scratch, flavour.partition("-")[0]), scratch / "tree"
    (image,) = (name for name in suite.dependencies(f"linux-image-{flavour}") if name.startswith("linux-image-"))
    suite.unpack([image, "busybox-static"], tree)
    (folder / "modules").mkdir(parents=True)
    shutil.copy(next(tree.glob("boot/vmlinuz-*")), folder / "vmlinuz")
    shutil.copy(tree / "bin/busybox", folder)
    release, path = image.removeprefix("linux-image-"), {"PATH": "/usr/sbin:/sbin"}
    subprocess.run(["depmod", "--basedir", tree, release], env=path, check=True)
    modprobe = ["modprobe", "--config=/dev/null", f"--dirname={tree}", f"--set-version={release}", "--show-depends"]
    plan = subprocess.check_output([*modprobe, "--all", *MODULES], env=path, text=True)
    for number, file in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.MULTILINE))):
        content = Path(file).read_bytes()
        (folder / "modules" / f"{number:02}.ko").write_bytes(
            lzma.decompress(content) if file.endswith(".xz") else content
        )


def unpack_prometheus(suite_name, folder, scratch):
    """To install it would start a server."""
    Suite(suite_name, scratch).unpack(["prometheus"], folder)


def unpack_userland(suite_name, folder, scratch):
    """A root with that release's bcc, Python and C library."""
    with_pivot_root = ["util-linux-extra"] if suite_name == "sid" else []
    Suite(suite_name, scratch).unpack([*USERLAND.split(), *with_pivot_root], folder, with_dependencies=True)
    subprocess.run(["chroot", folder, "/sbin/ldconfig"], check=True)
