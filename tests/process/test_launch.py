import os
import pwd
import resource
import signal

import pytest

from dotnet_bpf.errors import Error
from dotnet_bpf.process.launch import Launch


@pytest.fixture(autouse=True)
def no_sudo(monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)


def run(capfd, *command, **variables):
    launch = Launch(command, variables)
    with launch.process:
        launch.release()
        return launch.wait(), capfd.readouterr().out


def test_the_child_runs_only_once_released(capfd):
    launch = Launch(["echo", "ran"])
    with launch.process:
        assert launch.process.alive and launch.wait() == 127
    assert capfd.readouterr().out == ""
    assert run(capfd, "sh", "-c", "echo $EXTRA; exit 3", EXTRA="given") == (3, "given\n")


def test_a_missing_program_is_an_error(capfd):
    with pytest.raises(Error, match="cannot run no-such-program: No such file"):
        run(capfd, "no-such-program")


def test_our_signal_mask_and_limits_are_not_passed_on(capfd):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    before = run(capfd, "sh", "-c", "ulimit -n")
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft - 1, hard))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        assert run(capfd, "sh", "-c", "ulimit -n") == before
        _, output = run(capfd, "grep", "-E", "SigBlk|SigIgn", "/proc/self/status")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    blocked, ignored = (int(word, 16) for word in output.split()[1::2])
    assert blocked == 0 and not ignored & 1 << signal.SIGPIPE - 1


@pytest.mark.skipif(os.geteuid() != 0, reason="changing the user needs root")
def test_under_sudo_the_child_is_the_user(capfd, monkeypatch):
    user = pwd.getpwnam("nobody")
    monkeypatch.setenv("SUDO_UID", str(user.pw_uid))
    monkeypatch.setenv("SUDO_GID", str(user.pw_gid))
    _, output = run(capfd, "sh", "-c", "echo $(id -ru) $(id -u) $(id -G) $HOME $SUDO_UID")
    assert output.split() == [str(user.pw_uid), str(user.pw_uid), str(user.pw_gid), user.pw_dir]
