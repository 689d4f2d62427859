"""A short fault run, and what longer ones have found."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from support.agents import IDLE
from support.driver import ROOT, until
from support.training import RULES, Zoo
from test_acp import ask, register
from test_limits import fill, small_disk  # noqa: F401
from test_recovery import ledger


@pytest.mark.timeout(300)
def test_a_mixed_fleet_keeps_every_promise_through_a_round_of_faults(tmp_path):
    command = [sys.executable, "-m", "faults", "--kills", "10", "--seed", "1"]
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "noticed its sabotage" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("agent_ends", [False, True])
def test_a_reply_that_the_log_could_not_take_outlives_a_daemon_kill(ostler, agent_ends):
    register(ostler)
    ask(ostler, "before")
    # A full disk may refuse the log while the ledger's file still has room. A file in the folder's place always does.
    notes = ostler.state / "stalls/a/notes"
    aside = notes.rename(ostler.folder / "notes")
    notes.touch()
    ostler.kill_daemon()
    ask(ostler, "one\ntwo")
    ostler("agent", "stop" if agent_ends else "pause", "a")
    daemon = ostler.daemon()["pid"]
    os.kill(daemon, signal.SIGSTOP)
    notes.unlink()
    aside.rename(notes)
    os.kill(daemon, signal.SIGKILL)
    for _ in range(2):
        until(lambda: "two" in ostler.log("a"))
        assert ostler.log("a", "agent-out") == ["before", "one", "two"]
        ostler.kill_daemon()


def test_a_new_daemon_begins_no_turn_while_a_full_disk_may_hide_another(ostler, small_disk):  # noqa: F811
    register(ostler, config={"workdir": ostler.folder})
    ask(ostler, "before")
    heard = ostler.folder / "heard.jsonl"
    fill(small_disk)
    hidden = ostler.spawn("agent", "ask", "a", "hidden" * 20_000)
    until(lambda: "hidden" in heard.read_text())
    ostler.kill_daemon()
    hidden.wait()
    assert "could not begin" in ask(ostler, "--timeout", "1", "early", code=None, timeout=30).stderr
    small_disk.unlink()
    assert ask(ostler, "after").stdout == "after\n"
    assert "early" not in heard.read_text()


def test_a_training_run_that_could_not_write_leaves_no_torn_line_and_resumes(ostler):
    def cramp():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    zoo = Zoo(ostler)
    zoo.base = ["sandbox.enabled=false"]
    ostler("agent", "list")
    assert "journal.jsonl: File too large" in zoo("train", code=1, preexec_fn=cramp).stderr
    assert (zoo.run / "journal.jsonl").read_text().endswith("\n")
    zoo.train()
    assert zoo.result() == RULES


def test_a_daemon_that_could_not_open_gives_way_however_often_it_is_asked(ostler):
    ostler.start("a", IDLE)
    ostler("daemon", "stop", "--keep-agents")
    with ledger(ostler) as db:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        db.execute("PRAGMA user_version = 9999")
        assert "newer" in ostler("agent", "list", code=1).stderr
        db.execute(f"PRAGMA user_version = {version}")
    until(lambda: "running" in ostler("agent", "list", code=None).stdout)
