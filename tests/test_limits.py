"""The edges of the machine: other users, a full disk, and having nothing to do."""

import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
from support.agents import ECHO, SPENDER, is_frozen, parent, spend, supervised
from support.driver import BINARY, process_state, until
from support.idle import sleeps, wake_ups

NOBODY = 65534


def test_an_idle_system_does_not_wake_up(ostler):
    for name in "abc":
        ostler.start(name, ECHO, {"budget.tokens.daily": 100})
        spend(ostler, name, 0, 5)
    ostler("agent", "pause", "c")
    ostler.spawn("agent", "logs", "a", "--follow").stdout.readline()
    ostler.spawn("events", "--follow").stdout.readline()
    status = ostler.daemon()
    pids = [status["pid"], status["launcher_pid"], *map(parent, supervised(ostler))]
    assert len(pids) == 5 and sleeps(*pids)


def ask_as_nobody(folder):
    handle = os.open(folder, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as line:
        os.seteuid(NOBODY)
        try:
            line.connect(f"/proc/self/fd/{handle}/control.sock")
        finally:
            os.seteuid(0)
            os.close(handle)
        line.sendall(b'"list"\n')
        return line.makefile().readline()


def test_only_the_owner_reaches_the_daemon(ostler):
    ostler.state.mkdir(parents=True)
    ostler.state.chmod(0o755)
    ostler.register("private", ECHO)
    assert ostler.state.stat().st_mode & 0o777 == 0o700
    # Only root can act as someone else.
    if os.geteuid() == 0:
        with pytest.raises(PermissionError):
            ask_as_nobody(ostler.state)
        for path in (ostler.state, ostler.state / "control.sock"):
            path.chmod(0o777)
        answer = ask_as_nobody(ostler.state)
        assert "another user" in answer and "private" not in answer


@pytest.fixture
def small_disk(ostler):
    """Starts the daemon on a 4 MB disk that exists only in a mount namespace. Gives a file that can fill it."""
    disk = ostler.folder / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=4m tmpfs "$1" && "$0" agent list && echo ready && exec cat'
    holder = subprocess.Popen(
        ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", script, BINARY, disk],
        env=ostler.env | {"OSTLER_STATE_DIR": str(disk / "state")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert holder.stdout.readline() == b"ready\n"
    ostler.state = Path(f"/proc/{holder.pid}/root{disk}/state")
    ostler.env["OSTLER_STATE_DIR"] = str(ostler.state)
    filler = ostler.state.parent / "filler"
    yield filler
    filler.unlink(missing_ok=True)
    ostler.close()
    holder.communicate()


def fill(file):
    with pytest.raises(OSError, match="No space"):
        file.write_bytes(bytes(5 << 20))


@pytest.mark.parametrize("daemon_dies", [False, True])
def test_a_full_disk_holds_the_agent_says_so_and_loses_nothing(ostler, small_disk, daemon_dies):
    ostler.start("a", SPENDER, {"budget.tokens.per_run": 10**9})
    pid = ostler.show("a")["pid"]
    fill(small_disk)
    until(lambda: is_frozen(pid))
    if daemon_dies:
        ostler.kill_daemon()
    until(lambda: "disk may be full" in ostler("agent", "show", "a").stdout)
    assert "space" in ostler("secret", "set", "K", input="value", code=1).stderr
    small_disk.unlink()
    until(lambda: not is_frozen(pid) and "warnings" not in ostler.show("a"))
    ostler("agent", "stop", "a")
    ostler.kill_daemon()
    log = ostler.log("a", "agent-out")
    rounds = int(log[-1].removeprefix("rounds "))
    assert log[:-1:2] == [f"line {n}" for n in range(rounds)]
    assert ostler.tokens("a") == (2 * rounds, rounds, 0)


def test_a_full_disk_does_not_keep_an_agent_from_being_stopped(ostler, small_disk):
    ostler.start("a", SPENDER, {"budget.tokens.per_run": 10**9})
    pid = ostler.show("a")["pid"]
    fill(small_disk)
    until(lambda: is_frozen(pid))
    assert "disk space" in ostler("agent", "stop", "a", code=1).stderr
    until(lambda: not process_state(pid))
    small_disk.unlink()
    ostler.wait_for("a", "stopped")
    assert ostler.log("a", "agent-out")[-1] == f"rounds {ostler.tokens('a')[1]}"


def test_a_ledger_that_cannot_be_written_is_not_retried_without_rest(ostler, small_disk):
    ostler.start("a", ECHO)
    fill(small_disk)
    until(lambda: "disk space" in ostler("agent", "restart", "a", code=None).stderr)
    pid = ostler.daemon()["pid"]
    before, begun = wake_ups([pid]), time.monotonic()
    time.sleep(1)
    assert wake_ups([pid]) - before < 100 * (time.monotonic() - begun)


def test_a_folder_shared_by_all_users_is_not_taken_for_the_state_folder(ostler, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o1777)
    assert "shared by all users" in ostler("agent", "list", env={"OSTLER_STATE_DIR": str(shared)}, code=1).stderr
    assert (shared.stat().st_mode & 0o7777, list(shared.iterdir())) == (0o1777, [])
