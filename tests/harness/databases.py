"""Real database servers on loopback, each with TLS on offer. They give connection strings."""

import contextlib
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import dotnet

PASSWORD = "hunter2-in-the-connection-string"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def certificate(folder):
    """The paths of a new certificate for 127.0.0.1, and of its key."""
    paths = Path(folder, "server.crt"), Path(folder, "server.key")
    command = [dotnet.DEPS / "postgresql" / "bin" / "openssl", "req", "-x509", "-nodes", "-subj", "/CN=127.0.0.1"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


@contextlib.contextmanager
def _serving(command, log, ready):
    """The server has said that it has its port, so nobody else is connected to."""
    with open(log, "w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while ready not in log.read_text():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    raise AssertionError(f"status {server.wait(0.05)}: {log.read_text()}")
            yield
        finally:
            server.send_signal(3 if "postgres" in str(command) else 9)  # on SIGQUIT it takes its children along


@contextlib.contextmanager
def postgresql():
    programs, port = dotnet.DEPS / "postgresql" / "bin", free_port()
    not_root = ["unshare", "--map-user=1000", "--map-group=1000"]  # it refuses to run as root
    with tempfile.TemporaryDirectory() as scratch:
        folder, (crt, key) = Path(scratch), certificate(scratch)
        (folder / "password").write_text(PASSWORD)
        create = [programs / "initdb", "-D", folder / "data", "-U", "shop", "--no-sync", "--no-locale", "-A", "md5"]
        subprocess.run([*not_root, *create, "--pwfile", folder / "password"], check=True, capture_output=True)
        settings = {"port": port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "off"}
        settings |= {"ssl": "on", "ssl_cert_file": crt, "ssl_key_file": key, "shared_buffers": "8MB"}
        command = [*not_root, programs / "postgres", "-D", folder / "data"]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with _serving(command, folder / "log", "ready to accept"):
            login = f"Username=shop;Password={PASSWORD};Database=postgres"
            yield f"Host=127.0.0.1;Port={port};{login};GSS Encryption Mode=Disable"


@contextlib.contextmanager
def mysql():
    server = [dotnet.DEPS / "mysql" / "bin" / "mysqld", "--no-defaults", "--user=root", "--performance-schema=OFF"]
    server += ["--innodb-buffer-pool-size=16M", "--innodb-redo-log-capacity=8M", "--innodb-flush-method=nosync"]
    server += ["--skip-log-bin", "--innodb-doublewrite=OFF"]
    empty, port = dotnet.BUILD / "mysql", free_port()
    if not empty.exists():
        with dotnet.publishing(empty) as unfinished:
            subprocess.run(
                [*server, "--initialize-insecure", f"--datadir={unfinished}"], check=True, capture_output=True
            )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(empty, folder / "data")
        (folder / "first.sql").write_text(
            f"create database shop;\ncreate user shop identified by '{PASSWORD}';\ngrant all on shop.* to shop;\n"
        )
        server += [f"--datadir={folder}/data", f"--port={port}", "--bind-address=127.0.0.1", "--mysqlx=OFF"]
        server += [f"--socket={folder}/socket", f"--init-file={folder}/first.sql", "--skip-name-resolve"]
        with _serving(server, folder / "log", "ready for connections"):
            login = f"User=shop;Password={PASSWORD};Database=shop"
            yield f"Server=127.0.0.1;Port={port};{login};AllowPublicKeyRetrieval=true"
