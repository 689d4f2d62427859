"""Pools where they meet engines, callers, alerts, metrics and reboots."""

import json
import subprocess
import time
from datetime import datetime

import pytest
from support import engines
from support.agents import ECHO, spend, supervised
from support.door import Door, message, reply
from support.driver import BINARY, until
from support.machine import Machine
from support.web import Web

pytest_plugins = ["support.metered", "support.cluster", "support.door", "support.web"]
TEAM = {"budget.pool": "team"}
MODEL = "main|gpt-4o-mini"


@pytest.fixture(params=["local", "shared"])
def node(request):
    return request.getfixturevalue("ostler") if request.param == "local" else request.getfixturevalue("nodes")(1)[0]


def alerts(ostler, name, *options):
    """Adds an alert, and returns the way to wait for this many deliveries."""
    file = ostler.folder / name
    file.touch()
    ostler("alert", "add", name, *options, "--", "sh", "-c", 'cat >> "$0"', file)

    def taken(count):
        until(lambda: file.read_text().count("\n") >= count)
        return [json.loads(line) for line in file.read_text().splitlines()]

    return taken


def boot(ostler):
    return Machine(ostler, [BINARY, "daemon", "run"], ostler.env)


def test_engines_and_their_callers_are_held_to_one_pool(node, provider, witness):
    node("pool", "create", "team", "--tokens", 500)
    node("route", "add", "main", "--url", provider.url + "/v1")
    provider.script = lambda call: call.bill(10, min(100, json.loads(call.raw)["max_tokens"]))
    engines.register(node, engines.python(node, "e", "say(result=[model() for _ in range(9)])"), TEAM, model=MODEL)
    node("agent", "register", "a", "--engine", witness.entry(node.folder, model=MODEL))
    alice = Door(node).start(config=TEAM).pair("alice")
    assert reply(alice.ask("model gpt-4o-mini")) == "1: 200"
    reason, said = engines.failure(node, code=7)
    assert reason == "budget" and "ostler pool set team" in said
    refusal = alice.rpc("SendMessage", message=message("hi"))
    assert refusal["status"] == 402 and "team" not in str(refusal["error"])
    rows = node.json("report", "--by", "caller")["rows"]
    assert {row["caller"]: row["input_tokens"] + row["output_tokens"] for row in rows} == {"alice": 30, "": 440}
    assert node.json("pool", "show", "team")["pools"][0]["spent"] == 470 and len(provider.seen) == 5
    node.wait_for("a", "paused")
    node("pool", "set", "team", "--tokens", 5000)
    node.wait_for("a", "running")
    assert reply(alice.ask("model gpt-4o-mini")) == "1: 200"


def test_a_share_of_a_pool_is_told_once_for_all_its_agents(node):
    node("pool", "create", "team", "--tokens", 1000, "--daily")
    for name in "ab":
        node.start(name, ECHO, TEAM)
    node.start("outside", ECHO, {"budget.tokens.daily": 10})
    everyone, of_b = alerts(node, "all", "--on", "50%,90%"), alerts(node, "of-b", "--on", "50%", "--agent", "b")
    of_outside = alerts(node, "of-outside", "--on", "50%", "--agent", "outside")
    spend(node, "a", 0, 500)
    [alert] = everyone(1)
    assert alert["text"].startswith("Ostler: the pool 'team' has reached 50% of its limit (500 tokens spent of 1,000")
    assert alert["budget"] == {"scope": "daily", "dimension": "tokens", "limit": 1000, "observed": 500, "pool": "team"}
    assert "instance" not in alert and of_b(1)[0]["budget"] == alert["budget"]
    until(lambda: not any(rule["pending"] for rule in node.json("alert", "list")["alerts"]))
    node.kill_daemon()
    node("pool", "set", "team", "--tokens", 550)
    assert [it["percent"] for it in everyone(2)] == [50, 90]
    spend(node, "outside", 0, 5)
    assert [it.get("instance") for it in everyone(3)] == [None, None, "outside"]
    assert [it["instance"] for it in of_outside(1)] == ["outside"]


def test_a_pool_is_the_nearest_limit_of_agents_that_spend_nothing_themselves(node):
    node("pool", "create", "team", "--tokens", 1000, "--monthly")
    node.start("a", ECHO, TEAM)
    node.start("idle", ECHO, TEAM | {"budget.tokens.daily": 5000})
    web = Web(node)
    stream = web.stream("fleet/stream")

    def idle(summary):
        glances = (glance for update in stream for glance in update["agents"] if glance["instance"]["name"] == "idle")
        return next(glance for glance in glances if glance["limits"][0]["summary"] == summary)

    spend(node, "a", 0, 850)
    near = idle("pool team: 85% of 1,000/month")
    assert near["attention"]["concern"] == "near-limit" and "the pool 'team'" in near["attention"]["reason"]
    assert [gauge["key"] for gauge in near["limits"]] == ["budget.pool", "budget.tokens.daily"]
    assert node("agent", "list").stdout.count("pool team: 85% of 1,000/month") == 2
    assert "team: 150 tokens left of 1,000 tokens a month" in node("agent", "show", "a").stdout
    node("agent", "stop", "idle")
    node("pool", "set", "team", "--tokens", 800)
    assert idle("pool team: 800/month used up")["attention"]["concern"] == "at-limit"
    metrics = web.open("GET", "/metrics").read().decode()
    subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
    assert [line for line in metrics.splitlines() if line.startswith(("ostler_pool", "ostler_budget_limit"))] == [
        'ostler_budget_limit{agent="idle",scope="daily",unit="tokens"} 5000.0',
        'ostler_pool_limit{pool="team",scope="monthly",unit="tokens"} 800.0',
        'ostler_pool_used{pool="team",scope="monthly",unit="tokens"} 800.0',
        'ostler_pool_exhausted{pool="team",scope="monthly",unit="tokens"} 1.0',
    ]


def test_the_time_left_of_a_pool_goes_by_all_its_agents(ostler, web):
    ostler("pool", "create", "team", "--tokens", 1_000_000)
    for name in "ab":
        ostler.start(name, ECHO, TEAM)
        spend(ostler, name, 0, 1000)
    glances = web.get("fleet")["agents"]
    hourly = sum(glance["rate"]["tokens_per_hour"] for glance in glances)
    assert [glance["limits"][0]["seconds_left"] for glance in glances] == [998_000 * 3600 // hourly] * 2


def test_after_a_reboot_an_agent_waits_for_its_own_pool_s_period(node):
    machine = boot(node)
    for name, period in {"day": ["--daily"], "month": ["--monthly"], "ever": []}.items():
        node("pool", "create", name, "--tokens", 10, *period)
        node.start(name, ECHO, {"budget.pool": name})
        spend(node, name, 0, 10)
        node.wait_for(name, "paused")
    machine.cut_power()
    machine = boot(node)
    until(lambda: "run_id" not in node.show("ever"))
    for name in ("day", "month"):
        renewal = datetime.fromisoformat(node.json("pool", "show", name)["pools"][0]["renews_at"])
        until(lambda name=name, renewal=renewal: is_about(node.show(name).get("restart_at"), renewal))
    machine.shut_down()
    boot(node)
    node("pool", "set", "month", "--tokens", 20)
    node.wait_for("month", "running")
    assert len(supervised(node)) == 1 and node.show("day")["restart_at"]
    assert [it["instance"] for it in node.events("transition") if it["new_state"] == "starting"][3:] == ["month"]


def is_about(text, moment):
    return text and abs((datetime.fromisoformat(text) - moment).total_seconds()) < 60


def test_after_a_reboot_an_agent_comes_back_with_its_pool_s_new_day(ostler):
    behind = (int(time.time()) + 12) % 86400
    ostler.env["TZ"] = f"ZZZ+{behind // 3600}:{behind // 60 % 60:02}:{behind % 60:02}"
    machine = boot(ostler)
    ostler("pool", "create", "team", "--tokens", 10, "--daily")
    ostler.start("a", ECHO, TEAM)
    spend(ostler, "a", 0, 10)
    machine.cut_power()
    boot(ostler)
    until(lambda: ostler.show("a")["restart_count"] == 1)
    assert ostler.wait_for("a", "running")["pool_budget"]["spent"] == 0


def test_after_a_reboot_an_agent_waits_for_the_database(nodes):
    [node] = nodes(1)
    machine = boot(node)
    node("pool", "create", "team", "--tokens", 1000)
    node.start("a", ECHO, TEAM)
    node.start("outside", ECHO)
    machine.shut_down()
    node.link.state = "refusing"
    boot(node)
    node.wait_for("outside", "running")
    waiting = until(lambda: (agent := node.show("a")).get("warnings") and agent)
    assert "restart_at" in waiting and "pid" not in waiting
    node.link.state = "up"
    node.wait_for("a", "running")
