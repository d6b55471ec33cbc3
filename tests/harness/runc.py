"""Containers of the image that `make image` builds, run by runc as a kubelet's runtime would."""

import contextlib
import json
import subprocess
import uuid

import yaml

from harness import dotnet

IMAGE = dotnet.ROOT / "dist" / "dotnet-bpf.oci.tar"


def manifests(name):
    return list(yaml.safe_load_all((dotnet.ROOT / "deploy" / name).read_text()))


def unpack_image(folder):
    """Gives its root, and the configuration that the image implies."""
    subprocess.run(["skopeo", "copy", "--quiet", f"oci-archive:{IMAGE}", f"oci:{folder}/layout:image"], check=True)
    subprocess.run(["umoci", "unpack", "--image", f"{folder}/layout:image", folder / "bundle"], check=True)
    return folder / "bundle" / "rootfs", (folder / "bundle" / "config.json").read_text()


class Containers:
    """Each has its own mounts, network, cgroup and cgroup namespace, and a root that is read-only."""

    def __init__(self, image, folder):
        self._root, self._config = image
        self._folder = folder
        self._runc = ["runc", "--root", str(folder / "state")]
        self._names = []

    def command(self, words, *, capabilities=(), user=0, pids="own", mounts=None, variables=(), memory=None):
        """The command that runs it. `pids` is "own", "node", or a process whose PID namespace it joins."""
        config, name = json.loads(self._config), f"dotnet-bpf-test-{uuid.uuid4().hex}"
        held = [f"CAP_{each}" for each in capabilities]
        config["root"] = {"path": str(self._root), "readonly": True}
        config["process"] |= {"args": list(map(str, words)), "terminal": False, "user": {"uid": user, "gid": user}}
        config["process"] |= {
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), held),
            "rlimits": [],
        }
        config["process"]["env"] += variables
        for place, source in {"/tmp": None, "/var/cache": None, **(mounts or {})}.items():
            kind = (
                {"type": "bind", "source": str(source), "options": ["rbind"]}
                if source
                else {"type": "tmpfs", "source": "tmpfs"}
            )
            config["mounts"].append({"destination": place, **kind})
        namespaces = [{"type": kind} for kind in ("mount", "network", "ipc", "uts", "cgroup")]
        if pids != "node":
            namespaces.append({"type": "pid"} if pids == "own" else {"type": "pid", "path": f"/proc/{pids}/ns/pid"})
        config["linux"] |= {
            "namespaces": namespaces,
            "cgroupsPath": name,
            "resources": {"memory": {"limit": memory}} if memory else {},
        }
        (self._folder / name).mkdir()
        (self._folder / name / "config.json").write_text(json.dumps(config))
        self._names.append(name)
        return [*self._runc, "run", "--bundle", str(self._folder / name), name]

    def pid_of_last(self):
        return json.loads(subprocess.check_output([*self._runc, "state", self._names[-1]]))["pid"]

    def close(self):
        for name in self._names:
            with contextlib.suppress(subprocess.CalledProcessError):
                subprocess.run([*self._runc, "delete", "--force", name], check=True, capture_output=True)
