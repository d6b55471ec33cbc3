"""Builds the OCI image of deploy/Containerfile as dist/dotnet-bpf.oci.tar. It needs no registry."""

import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from build_dist import DIST, TARBALL
from debian import Suite
from dotnet_bpf import __version__
from project import ROOT

IMAGE = DIST / "dotnet-bpf.oci.tar"
RELEASE = "bookworm"
# The C library, and enough for a shell under `kubectl debug`. tar is for `kubectl cp`.
PACKAGES = "base-files bash coreutils dash grep libc-bin ncurses-base procps tar"


def add_root(folder, scratch):
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    Suite(RELEASE, scratch, architecture).unpack(PACKAGES.split(), folder, with_dependencies=True)
    for needless in "usr/share/locale", "usr/share/man", "usr/share/info":
        shutil.rmtree(folder / needless, ignore_errors=True)
    (folder / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/bash\n")
    (folder / "etc/group").write_text("root:x:0:\n")


def main():
    with tempfile.TemporaryDirectory() as name:
        scratch, context = Path(name), Path(name, "context")
        add_root(context / "root", scratch / "apt")
        shutil.copy(TARBALL, context / "dotnet-bpf.tar.gz")
        buildah = ["buildah", "--root", scratch / "images", "--runroot", scratch / "run", "--storage-driver", "vfs"]
        tag = f"oci-archive:{IMAGE}:localhost/dotnet-bpf:{__version__}"
        IMAGE.unlink(missing_ok=True)
        options = ["--quiet", "--isolation", "chroot", "--file", ROOT / "deploy/Containerfile", "--tag", tag]
        subprocess.run(
            [*buildah, "build", "--disable-compression=false", *options, context], check=True, stdout=subprocess.DEVNULL
        )
    print(f"Built {IMAGE}")


if __name__ == "__main__":
    main()
