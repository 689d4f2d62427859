"""Builds are made by changing the stamp in a copy of the binary. One whose stamp cannot be read is treated as the first
release is; OSTLER_TEST_RELEASED names the real one to use in its place."""

import http.client
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import engines
from support.agents import ECHO, spend
from support.driver import BINARY, Ostler, process_state, until
from support.metered import CHAT, chat

pytest_plugins = ["support.metered"]


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builds")
    driver = Ostler(folder)
    driver("agent", "list")
    stamp, content = driver.daemon()["build"], BINARY.read_bytes()
    driver.close()
    version, time = stamp.split("+")
    for name, other in {"older": int(time) - 1, "newer": int(time) + 1, "released": "x" * len(time)}.items():
        (folder / name).write_bytes(content.replace(stamp.encode(), f"{version}+{other}".encode()))
        (folder / name).chmod(0o755)
    if released := os.environ.get("OSTLER_TEST_RELEASED"):
        shutil.copy(released, folder / "released")
    yield folder
    shutil.rmtree(folder)


def use(ostler, program, *args):
    return subprocess.run([program, *args], env=ostler.env, capture_output=True, text=True, timeout=60, check=True)


def programs(ostler):
    status = ostler.daemon()
    return {Path(f"/proc/{status[role]}/exe").readlink() for role in ("pid", "launcher_pid")}


def taken_over(ostler, program):
    until(lambda: use(ostler, program, "agent", "list") and programs(ostler) == {program})


@pytest.fixture(params=["older", "released"])
def old(request, ostler, builds, monkeypatch):
    """The driver runs an older build, until the test calls what this gives."""
    monkeypatch.setattr("support.driver.BINARY", builds / request.param)
    return monkeypatch.undo


def test_agents_and_the_meter_s_port_outlast_a_takeover(ostler, old, metered):
    agent = metered(tokens=5000)
    ostler.start("b", ECHO)
    spend(ostler, "b", 0, 5)
    before, pids = ostler.daemon(), [ostler.show(name)["pid"] for name in "ab"]
    old()
    assert "is newer" in ostler("daemon", "status").stderr
    assert ostler.daemon()["pid"] == before["pid"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: ostler("agent", "list"), range(4)))
    taken_over(ostler, BINARY)
    until(lambda: not process_state(before["pid"]) and not process_state(before["launcher_pid"]))
    assert ostler.daemon()["meter_port"] == before["meter_port"]
    assert [ostler.show(name)["pid"] for name in "ab"] == pids
    assert agent.send().status == 200
    spend(ostler, "b", 1, 5)
    assert ostler.tokens("b") == (10, 0, 0)
    ostler.kill_daemon()
    assert programs(ostler) == {BINARY}
    ostler("agent", "restart", "b")


def test_a_call_in_flight_is_finished_first_and_commands_are_answered_meanwhile(ostler, old, metered, provider):
    agent, before = metered(tokens=5000), ostler.daemon()["pid"]
    provider.hold_stream(10, 20)
    with agent.open(chat(stream=True)) as response:
        old()
        assert ostler.show("a")["state"] == "running"
        assert ostler.daemon()["pid"] == before
        provider.release.set()
        assert b"first" in response.read()
    taken_over(ostler, BINARY)
    (call,) = agent.calls(1)
    assert (call["outcome"], call["estimated"], agent.spent()) == ("ok", False, 30)


@pytest.mark.parametrize("keeps_alive", [False, True])
def test_no_call_fails_while_a_busy_daemon_hands_over(ostler, builds, metered, provider, keeps_alive):
    agent, done = metered(tokens=10**9), threading.Event()

    def call_on(_):
        connection, count = http.client.HTTPConnection(agent.url.netloc, timeout=60), 0
        while not done.is_set():
            headers = {} if keeps_alive else {"connection": "close"}
            connection.request("POST", agent.url.path + CHAT, json.dumps(chat()), headers)
            response = connection.getresponse()
            assert response.read() and response.status == 200
            count += 1
        return count

    with ThreadPoolExecutor(3) as pool:
        try:
            counts = pool.map(call_on, range(3))
            until(lambda: len(provider.seen) > 10)
            taken_over(ostler, builds / "newer")
            seen = len(provider.seen)
            until(lambda: len(provider.seen) > seen + 10)
        finally:
            done.set()
        count = sum(counts)
    assert {call["outcome"] for call in agent.calls(count)} == {"ok"}
    assert agent.spent() == 30 * count == 30 * len(provider.seen)


def test_a_handover_that_has_to_wait_happens_with_no_further_command(ostler, builds, metered, provider):
    agent, before = metered(tokens=5000), ostler.daemon()["pid"]
    provider.hold(10, 20)
    (first,) = agent.at_once(1)
    until(lambda: provider.seen)
    use(ostler, builds / "newer", "agent", "list")
    (second,) = agent.at_once(1)
    provider.release.set()
    assert (first.result().status, second.result().status) == (200, 200)
    until(lambda: not process_state(before))
    assert programs(ostler) == {builds / "newer"}


def test_an_engine_s_turn_is_finished_first(ostler, builds):
    work = engines.workdir(ostler)
    program = engines.python(ostler, "e", "open('begun', 'w'); wait_for('go'); say(result='done')")
    engines.register(ostler, program, workdir=work)
    turn, before = ostler.spawn("agent", "ask", "e", "hello"), ostler.daemon()["pid"]
    until((work / "begun").exists)
    use(ostler, builds / "newer", "agent", "list")
    (work / "go").touch()
    assert (turn.stdout.read(), turn.wait(60)) == ("done\n", 0)
    until(lambda: not process_state(before))
    assert engines.reply(ostler, "again") == "done"


def test_an_older_or_equal_binary_does_not_take_over(ostler, builds):
    ostler("agent", "list")
    before = ostler.daemon()["pid"]
    for program in (builds / "older", shutil.copy(BINARY, ostler.folder / "copy")):
        use(ostler, program, "agent", "list")
        assert ostler.daemon()["pid"] == before


def test_a_supervised_process_cannot_have_its_own_binary_take_over(ostler, builds):
    ostler.start("a", ["/bin/sh", "-c", 'read -r line; "$0" agent list; echo "exit $?"', builds / "newer"])
    ostler("agent", "send", "a", "go")
    ostler.wait_for("a", "stopped")
    assert "exit 0" in ostler.log("a")
    assert programs(ostler) == {BINARY}


def test_daemon_run_stands_for_the_daemon_that_takes_over(ostler, builds):
    host = ostler.spawn("daemon", "run")
    assert "is running" in host.stderr.readline()
    ostler.start("a", ECHO)
    pid = ostler.show("a")["pid"]
    taken_over(ostler, builds / "newer")
    assert host.poll() is None and ostler.show("a")["pid"] == pid
    host.terminate()
    assert host.wait(60) == 0
    assert not process_state(pid) and ostler.daemon()["state"] == "stopped"
