"""Pools on one machine, with no database."""

import time

import pytest
from support.agents import ECHO, RATES, causes, is_frozen, spend
from support.driver import until
from support.metered import chat

pytest_plugins = ["support.metered"]
TEAM = {"budget.pool": "team"}


def pool(ostler):
    return ostler.json("pool", "show", "team")["pools"][0]


def test_calls_of_many_agents_at_once_stay_within_the_pool(ostler, metered, provider):
    ostler("pool", "create", "team", "--tokens", 10_000)
    provider.script = lambda call: call.bill(10, 490)
    agents = [metered(TEAM, name=name) for name in "abc"]
    calls = [call for agent in agents for call in agent.at_once(14, chat(490))]
    replies = [call.result() for call in calls]
    assert 9000 <= sum(agent.spent() for agent in agents) == pool(ostler)["spent"] <= 10_000
    refused = [reply.data.decode() for reply in replies if reply.status == 402]
    assert len(refused) == 42 - len(provider.seen) and all("ostler pool set team --tokens" in it for it in refused)
    assert pool(ostler)["agents"] == ["a", "b", "c"] and pool(ostler)["exhausted"]


def test_a_pool_acts_on_every_agent_by_its_own_action_and_a_raise_frees_them(ostler):
    ostler("pool", "create", "team", "--dollars", "0.003")
    for name, action in {"a": "pause", "stops": "stop", "warns": "warn"}.items():
        ostler.start(name, ECHO, RATES | TEAM | {"budget.breach_action": action})
    ostler.start("own", ECHO, RATES | TEAM | {"budget.tokens.cumulative": 1})
    ostler.start("outside", ECHO)
    spend(ostler, "own", 0, 1)
    spend(ostler, "a", 0, 999)
    pids = [ostler.wait_for(name, "paused")["pid"] for name in ("a", "warns")]
    until(lambda: all(map(is_frozen, pids)))
    ostler.wait_for("stops", "stopped")
    assert ostler.show("outside")["state"] == "running"
    breaches = {(it["instance"], it["action"]) for it in ostler.events("budget_breach") if it.get("pool") == "team"}
    assert breaches == {("a", "pause"), ("stops", "stop"), ("warns", "pause"), ("own", "pause")}
    for verb, name in [("resume", "a"), ("start", "stops")]:
        assert "ostler pool set team --dollars" in ostler("agent", verb, name, code=4).stderr
    ostler.kill_daemon()
    ostler("pool", "set", "team", "--dollars", "1")
    until(lambda: not any(map(is_frozen, pids)))
    assert causes(ostler, "a")[-1] == ("running", "budget-renewed")
    assert ostler.show("own")["state"] == "paused"
    ostler("agent", "start", "stops")


def test_a_new_day_frees_a_daily_pool_and_not_a_total_one(ostler):
    ostler("pool", "create", "team", "--tokens", 10, "--daily")
    ostler("pool", "create", "ever", "--tokens", 10)
    ostler.register("a", ECHO, TEAM)
    ostler.register("b", ECHO, {"budget.pool": "ever", "budget.tokens.daily": 10})
    ostler("daemon", "stop")
    behind = (int(time.time()) + 8) % 86400
    ostler.env["TZ"] = f"ZZZ+{behind // 3600}:{behind // 60 % 60:02}:{behind % 60:02}"
    ostler("agent", "start", "--all")
    for name in "ab":
        spend(ostler, name, 0, 10)
    pid = ostler.wait_for("a", "paused")["pid"]
    until(lambda: is_frozen(pid))
    until(lambda: not is_frozen(pid))
    assert pool(ostler)["spent"] == 0 and ostler.show("b")["state"] == "paused"
    ostler("pool", "set", "ever", "--tokens", 20)
    ostler.wait_for("b", "running")


def test_spend_stays_with_the_pool_through_leaving_deleting_and_a_kill_in_mid_call(ostler, metered, provider):
    ostler("pool", "create", "team", "--tokens", 10_000, "--monthly")
    a, b = metered(TEAM), metered(TEAM, name="b")
    assert a.send().status == b.send().status == 200
    ostler("agent", "remove", "b", "--force", "--delete")
    provider.hold(10, 20)
    a.at_once(1, chat(1000))
    until(lambda: len(provider.seen) == 3)
    ostler("agent", "config", "unset", "a", "budget.pool")
    ostler.kill_daemon()
    provider.release.set()
    spent = pool(ostler)["spent"]
    assert spent == a.spent() + 30 > 1060
    assert a.send().status == 200 and pool(ostler)["spent"] == spent


def test_a_refusal_just_under_the_limit_outlives_the_daemon(ostler, metered):
    ostler("pool", "create", "team", "--tokens", 100)
    agent = metered(TEAM, action="pause")
    assert agent.send(chat(1000)).status == 402
    ostler.wait_for("a", "paused")
    ostler.kill_daemon()
    assert "has no room for the next call" in ostler("agent", "resume", "a", code=4).stderr


def test_an_agent_whose_pool_is_unknown_or_has_no_price_is_refused(ostler, metered):
    ostler.register("lines", ECHO, TEAM)
    assert "no pool named 'team'" in ostler("agent", "start", "lines", code=3).stderr
    ostler("pool", "create", "team", "--dollars", 5)
    assert "the pool 'team' cannot be held" in ostler("agent", "start", "lines", code=1).stderr
    ostler.set("lines", RATES)
    ostler("agent", "start", "lines")
    ostler("agent", "config", "unset", "lines", "cost.rate.input", code=1)
    ostler("agent", "config", "set", "lines", "budget.pool", "tema", code=3)
    reply = metered(TEAM).send(chat(model="unheard-of"))
    assert reply.status == 402 and b"the pool 'team' cannot be held" in reply.data


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("create team --tokens 5", 2, "exists already"),
        ("create other", 2, "--tokens"),
        ("create other --tokens 5 --dollars 5", 2, "cannot be used with"),
        ("create other --dollars $5", 2, "not an amount"),
        (f"create {'x' * 33} --tokens 5", 2, "too long"),
        ("create other --tokens 5 --daily --time-zone UTC", 2, "needs a database"),
        ("set team --dollars 5", 2, "keeps that unit and period"),
        ("set team --tokens 5 --daily", 2, "keeps that unit and period"),
        ("set other --tokens 5", 3, "no pool named"),
        ("show other", 3, "no pool named"),
    ],
)
def test_a_bad_command_changes_nothing(ostler, words, code, said):
    ostler("pool", "create", "team", "--tokens", 100)
    assert said in ostler("pool", *words.split(), code=code).stderr
    assert [(it["name"], it["limit"]) for it in ostler.json("pool", "list")["pools"]] == [("team", 100)]
