"""Shared pools and the one bill, with several nodes on a real PostgreSQL."""

import contextlib
import http.client
import itertools
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.agents import ECHO, RATES, is_frozen, spend
from support.driver import until
from support.metered import chat
from test_limits import wake_ups

pytest_plugins = ["support.metered", "support.cluster"]
TEAM = {"budget.pool": "team"}


def billing(provider, tokens_out):
    """Has each call bill 10 in, and this much out or its cap. Returns what has been billed so far."""
    provider.script = lambda call: call.bill(10, tokens_out)
    return lambda: sum(10 + min(tokens_out, call.cap or tokens_out) for call in list(provider.seen))


def drain(agent, cap=90):
    """Calls until one is refused, and returns that reply."""
    while (reply := agent.send(chat(cap))).status == 200:
        pass
    return reply


@pytest.mark.parametrize("cap", [490, None], ids=["capped", "uncapped"])
def test_forty_calls_at_once_over_three_nodes_spend_nearly_all_and_no_more(nodes, provider, cap):
    three, billed = nodes(3), billing(provider, 490)
    three[0]("pool", "create", "team", "--tokens", 10_000)
    agents = [node.join(provider) for node in three]
    body = {key: value for key, value in chat(cap).items() if value}
    calls = [call for agent, count in zip(agents, [14, 13, 13], strict=True) for call in agent.at_once(count, body)]
    assert {call.result().status for call in calls} == {200, 402}
    assert 9000 <= billed() <= 10_000
    until(lambda: three[0].total("--cluster") == billed() == three[1].pool()["spent"])


def test_kills_a_database_crash_and_cut_links_overrun_nothing_and_lose_nothing(nodes, provider, postgres):
    three, billed, done = nodes(3), billing(provider, 90), threading.Event()
    three[0]("pool", "create", "team", "--tokens", 150_000)
    agents = [node.join(provider) for node in three]
    leave = threading.Semaphore(0)

    def call(agent):
        while leave.acquire() and not done.is_set():
            with contextlib.suppress(OSError, http.client.HTTPException):
                agent.send(chat(90))

    def run(calls):
        """Lets calls go, and returns while they are under way."""
        before = len(provider.seen)
        until(lambda: leave.release(4) or len(provider.seen) > before + calls)

    with ThreadPoolExecutor(9) as threads:
        try:
            for agent in agents * 3:
                threads.submit(call, agent)
            run(50)
            three[0].kill_daemon()
            run(50)
            three[1].link.state = "deaf"
            run(50)
            three[2].kill()
            run(50)
            postgres.crash()
            three[1].kill_daemon()
            postgres.start()
            three[0].link.state = "silent"
            three[1].link.state = "up"
            three[2]("agent", "list")
            run(50)
            three[0].link.state = "up"
        finally:
            done.set()
            leave.release(9)
    for agent in agents:
        until(lambda agent=agent: drain(agent).status == 402, 60)
    local = sum(node.total() for node in three)
    assert 140_000 < billed() <= local <= 150_000
    until(lambda: three[0].total("--cluster") == local == three[0].pool()["spent"])


def test_calls_are_admitted_without_the_database_until_the_lease_is_spent(nodes, provider):
    (node, other), billed = nodes(2), billing(provider, 90)
    node("pool", "create", "team", "--tokens", 200_000)
    agent, outside = node.join(provider, action="stop"), node.join(provider, None, "outside")
    assert agent.send(chat(90)).status == 200
    until(lambda: node.pool()["spent"] == 100)
    held, node.link.state = other.leases()["n0"], "refusing"
    reply = drain(agent)
    assert reply.status == 503 and b"the pool 'team'" in reply.data and b"127.0.0.1" in reply.data
    assert held - 200 < billed() - 100 <= held
    assert outside.send(chat(90)).status == 200 and agent.show()["state"] == "running"
    node.link.state = "up"
    until(lambda: agent.send(chat(90)).status == 200)
    until(lambda: other.total("--cluster") == billed())


def test_slices_shrink_and_an_idle_node_yields_its_own(nodes, provider):
    (idle, busy), billed = nodes(2), billing(provider, 990)
    idle("pool", "create", "team", "--tokens", 100_000)
    assert idle.join(provider).send(chat(990)).status == 200
    agent, slices = busy.join(provider), []
    assert idle.leases()["n0"] > 1000
    while agent.send(chat(990)).status == 200:
        if len(provider.seen) % 12 == 0:
            slices.append(idle.leases().get("n1", 0))
    assert 99_700 < billed() <= 100_000 and slices[-1] < max(slices) / 2


def test_an_idle_lease_goes_back_and_then_the_node_sleeps(nodes, provider, postgres, database):
    node, other = nodes(2)
    node("pool", "create", "team", "--tokens", 100_000)
    assert node.join(provider).send().status == 200 and other.leases()
    pid = node.daemon()["pid"]
    until(lambda: postgres.sql("SELECT sum(held) FROM ostler.leases", database) == "0" or time.sleep(0.5), 60)

    def slept_through():
        before = wake_ups([pid])
        other("pool", "set", "team", "--tokens", 200_000)
        time.sleep(6)
        return before and before == wake_ups([pid])

    assert until(slept_through) and other.total("--cluster") == 30


def test_a_dead_node_s_lease_is_kept_until_it_returns_or_is_reclaimed(nodes, provider, postgres, database):
    (returns, gone, alive), billed = nodes(3), billing(provider, 90)
    alive("pool", "create", "team", "--tokens", 10_000)
    for node in (returns, gone):
        assert node.join(provider).send(chat(90)).status == 200
        node.kill()
    agent, held = alive.join(provider), alive.leases()
    alive("pool", "set", "team", "--reclaim", "n9", code=4)
    postgres.sql("UPDATE ostler.leases SET seen_at = now() - interval '1 hour'", database)
    reply = drain(agent)
    assert reply.status == 503 and b"leased to other nodes" in reply.data
    assert billed() <= 10_000 - held["n0"] - held["n1"] + 200 and "--reclaim" in alive("pool", "show", "team").stderr
    returns("agent", "list")
    until(lambda: "n0" not in alive.leases())
    before = billed()
    until(lambda: drain(agent).status == 503 and billed() > before)
    alive("pool", "set", "team", "--reclaim", "n1")
    until(lambda: drain(agent).status == 402)
    assert 9800 < billed() <= 10_100


def test_a_copied_state_folder_gets_no_lease_of_the_original_and_bills_nothing_twice(nodes, provider):
    (node, copy), billed = nodes(2), billing(provider, 90)
    node("pool", "create", "team", "--tokens", 10_000)
    assert node.join(provider).send(chat(90)).status == 200
    node("agent", "stop", "a", "--timeout", 0)
    node.kill()
    shutil.copytree(node.state, copy.state, ignore=shutil.ignore_patterns("*.sock"))
    agents = [it.join(provider, name="b") for it in (node, copy)]
    assert agents[0].send(chat(90)).status == 200
    copy("daemon", "stop", "--keep-agents")
    assert copy.leases()["n0"] > 0
    with ThreadPoolExecutor() as threads:
        assert {reply.status for reply in threads.map(drain, agents)} == {402}
    assert 9800 < billed() <= 10_000
    until(lambda: node.total("--cluster") == billed())


def test_a_ledger_restored_in_place_is_refused_until_it_takes_a_new_id(nodes, provider):
    ((node,), billed) = nodes(1), billing(provider, 90)
    node("pool", "create", "team", "--tokens", 10_000)
    node("daemon", "stop")
    backup = (node.state / "ledger.db").read_bytes()
    assert node.join(provider).send(chat(90)).status == 200
    node("daemon", "stop")
    for leftover in node.state.glob("ledger.db-*"):
        leftover.unlink()
    (node.state / "ledger.db").write_bytes(backup)
    assert "older copy" in node("pool", "list", code=1).stderr
    node("daemon", "stop", "--keep-agents")
    assert drain(node.join(provider)).status == 402 and billed() <= 10_000
    assert node.total("--cluster") == billed()


def test_usage_lines_pause_their_agent_when_it_is_cut_off_or_the_pool_is_used_up(nodes):
    node, other = nodes(2)
    node("pool", "create", "team", "--dollars", 3)
    node.start("a", ECHO, RATES | TEAM)
    pid, node.link.state = node.show("a")["pid"], "refusing"
    spend(node, "a", 0, 1000)
    assert "the pool 'team'" in "".join(node.wait_for("a", "paused")["warnings"])
    until(lambda: is_frozen(pid))
    node.link.state = "up"
    until(lambda: not is_frozen(pid))
    spend(node, "a", 1, 999_000)
    until(lambda: is_frozen(pid))
    until(lambda: other.pool()["spent"] == 3_000_000)
    node.kill_daemon()
    assert node.show("a")["state"] == "paused"
    other("pool", "set", "team", "--dollars", 4)
    until(lambda: not is_frozen(pid))
    # Just after a pool was used up, a node is lent only what it needs at that moment.
    sequence = itertools.count(2)
    until(lambda: spend(node, "a", next(sequence), 1) or other.leases().get("n0", 0) > 1000)
    other("pool", "set", "team", "--dollars", 1)
    until(lambda: is_frozen(pid))


def test_a_day_is_the_pool_s_own_whatever_the_nodes_zones(nodes, provider, postgres, database):
    (east, west), billed = nodes(2), billing(provider, 490)
    east.env["TZ"], west.env["TZ"] = "EEE-14", "WWW+12"
    midnight = int(time.time()) // 86400 * 86400

    def zone(seconds_left):
        behind = int(time.time()) + seconds_left - midnight
        return f"ZZZ+{behind // 3600}:{behind // 60 % 60:02}:{behind % 60:02}"

    east("pool", "create", "team", "--tokens", 1000, "--daily", "--time-zone", zone(3600))
    agents = [node.join(provider, action="pause") for node in (east, west)]
    assert [drain(agent, 490).status for agent in agents] == [402, 402]
    pids, first_day = [node.wait_for("a", "paused")["pid"] for node in (east, west)], billed()
    assert 700 < first_day <= 1000
    postgres.sql(f"UPDATE ostler.pools SET time_zone = '{zone(3)}'; NOTIFY ostler, 'team'", database)
    until(lambda: not any(map(is_frozen, pids)) and east.pool()["spent"] == 0)
    assert drain(agents[1], 490).status == 402 and 700 < billed() - first_day <= 1000
    assert (
        "not recognized" in east("pool", "create", "x", "--tokens", 1, "--daily", "--time-zone", "Mars", code=2).stderr
    )


def test_the_bill_has_every_node_s_history_and_keeps_deleted_agents(nodes):
    early, late = nodes(2)
    url = late.env.pop("OSTLER_DATABASE_URL")
    for node, tokens in [(early, 100), (late, 7)]:
        node.start("a", ECHO, RATES)
        spend(node, "a", 0, tokens)
    assert "needs a database" in late("report", "--cluster", code=2).stderr
    late("agent", "list", env={"OSTLER_DATABASE_URL": url, "OSTLER_NODE": "late"})
    early("agent", "remove", "a", "--force", "--delete")

    def rows():
        return [(it["node"], it["agent"], it["input_tokens"]) for it in early.json("report", "--cluster")["rows"]]

    until(lambda: rows() == [("n0", "a", 100), ("late", "a", 7)])
    assert early.json("report", "--cluster", "--agent", "b")["rows"] == []
    assert [node["name"] for node in late.json("pool", "list")["nodes"]] == ["late", "n0"]
