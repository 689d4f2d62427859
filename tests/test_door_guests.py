"""The processes that a served ACP agent runs for its callers, as their owner sees them."""

import shlex
import sys

import pytest
from support.agents import processes_with
from support.door import Door
from support.driver import ROOT, until


@pytest.fixture
def served(ostler):
    args = ["-SB", str(ROOT / "tests/support/acp_agent.py"), f"{ostler.folder}/marker"]
    ostler("agent", "register", "a", "--kind", "acp")
    ostler.set("a", {"acp.command": sys.executable, "acp.args": shlex.join(args)})
    return Door(ostler).start()


def test_each_caller_s_process_has_a_log_of_its_own(ostler, served):
    def log(*words, **options):
        return ostler("agent", "logs", "a", *words, **options).stdout

    alice, _ = served.pair("alice"), served.pair("bob")
    follower = ostler.spawn("agent", "logs", "a", "--caller", "alice", "--follow")
    alice.ask("noise")
    assert any("Loading model" in line for line in follower.stdout)
    alice.ask("crash")
    assert any("out of oats" in line for line in follower.stdout)
    ostler("agent", "stop", "a")
    assert follower.wait() == 0
    ostler.kill_daemon()
    assert "Loading model" in log("--caller", "alice")
    assert "Loading model" not in log() and log("--caller", "bob") == ""
    log("--caller", "nobody", code=3)
    ostler("agent", "register", "e", "--engine", "text", "--file", "cat")
    ostler("agent", "logs", "e", "--caller", "alice", code=5)


def test_unpairing_ends_that_caller_s_process_and_no_other(ostler, served):
    def processes():
        return set(processes_with("cmdline", f"{ostler.folder}/marker"))

    served.pair("bob").ask("hello")
    others = processes()
    served.pair("alice").ask("hello")
    assert processes() > others
    ostler("peer", "remove", "a", "alice")
    until(lambda: processes() == others)
