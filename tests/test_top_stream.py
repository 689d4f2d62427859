"""The stream of the fleet that `top` and the web page draw."""

import json
import os
import socket

import pytest
from support.agents import ECHO, RATES, spend


class Stream:
    def __init__(self, ostler):
        ostler("agent", "list")
        folder = os.open(ostler.state, os.O_PATH)
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(f"/proc/self/fd/{folder}/control.sock")
        os.close(folder)
        self.socket.sendall(b'{"watch": {"follow": true}}\n')
        self.lines = self.socket.makefile()

    def next(self):
        return json.loads(self.lines.readline())["item"]

    def until(self, name, condition):
        while True:
            for agent in self.next()["agents"]:
                if agent["instance"]["name"] == name and condition(agent):
                    return agent


@pytest.fixture
def stream(ostler):
    opened = []
    yield lambda: opened.append(Stream(ostler)) or opened[-1]
    for each in opened:
        each.lines.close()
        each.socket.close()


def names(update):
    return [agent["instance"]["name"] for agent in update["agents"]]


def test_the_whole_fleet_comes_first_and_then_only_what_changes(ostler, stream):
    ostler.register("a", ECHO)
    ostler.start("b", ECHO)
    watch = stream()
    first = watch.next()
    assert first["whole"] and names(first) == ["b", "a"]
    ostler.register("c", ECHO)
    update = watch.next()
    assert (update["whole"], names(update), update["removed"]) == (False, ["c"], [])
    ostler("agent", "remove", "a")
    ostler("agent", "remove", "c", "--delete")
    removed = []
    while len(removed) < 2:
        update = watch.next()
        assert "b" not in names(update)
        removed += update["removed"]
    assert sorted(removed) == ["a", "c"]


def test_spending_gives_a_rate_and_the_limit_that_it_reaches_first(ostler, stream):
    ostler.start("a", ECHO, RATES | {"budget.tokens.cumulative": 10_000, "budget.dollars.per_run": 1000})
    watch = stream()
    assert watch.next()["agents"][0]["rate"] == {"tokens_per_hour": 0, "dollars_per_hour": 0}
    spend(ostler, "a", 0, 8500)
    agent = watch.until("a", lambda agent: agent["rate"]["tokens_per_hour"])
    nearest, other = agent["limits"]
    assert (nearest["key"], nearest["percent"], nearest["summary"]) == ("budget.tokens.cumulative", 85, "85% of 10,000")
    assert nearest["seconds_left"] == 1500 * 3600 // agent["rate"]["tokens_per_hour"] < other["seconds_left"]
    assert agent["attention"]["concern"] == "near-limit"
    spend(ostler, "a", 1, 1500)
    agent = watch.until("a", lambda agent: agent["instance"]["state"] == "paused")
    assert (agent["attention"]["concern"], agent["rate"]["tokens_per_hour"]) == ("at-limit", 0)
    ostler.set("a", {"budget.tokens.cumulative": 1_000_000})
    watch.until("a", lambda agent: "attention" not in agent)
