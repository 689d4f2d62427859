"""A run: rounds of load and faults, each followed by the checks."""

import math
import random
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from support.driver import until
from support.idle import sleeps

from faults import processes
from faults.checks import CHECKS
from faults.evidence import Evidence
from faults.fleet import AGENTS, CALL, LIMITS, STREAMERS, TELLERS, Fleet, spent
from faults.havoc import Havoc
from faults.load import Load, is_whole
from faults.programs import call_model
from faults.sabotage import prove_checks
from faults.stand_in import StandIn

KILLS_IN_A_ROUND = 10
SECONDS_FOR_A_KILL = 0.4
PATIENCE = 45
ROLES = ["daemon", "launcher", "keeper"]
# A call with this cap goes alone, and so would wait for ever behind a reservation that was never released.
HUGE_CAP = 10**9


def first_problems(evidence):
    for check in CHECKS:
        if problems := list(check(evidence)):
            return [f"{check.__name__}: {problem}" for problem in problems]


def come_to_rest(gather):
    """Waits until every check passes."""
    deadline = time.monotonic() + PATIENCE
    while problems := first_problems(gather()):
        assert time.monotonic() < deadline, "\n".join(["", *problems[:20]])
        time.sleep(0.2)


def revive(fleet):
    """Has every agent running. A restart that is due soon is left to happen by itself."""

    def is_running(name, agent):
        due = agent.get("restart_at")
        if agent["state"] == "paused":
            fleet.ostler("agent", "resume", name, code=None)
        elif agent["state"] in ("registered", "stopped", "failed") and not due:
            fleet.ostler("agent", "start", name)
        elif due and (datetime.fromisoformat(due) - datetime.now(UTC)).total_seconds() > 2:
            fleet.ostler("agent", "restart", name)
        return agent["state"] == "running"

    until(
        lambda: sum(is_running(name, agent) for name, agent in fleet.agents().items() if name in AGENTS) == len(AGENTS)
    )


def make_room(fleet, rests):
    """Sets each limit to leave enough for `rests()` of work."""
    agents = fleet.agents()
    for limit, (_, _, pace, _) in LIMITS.items():
        fleet.set_limit(limit, spent(agents, limit) + math.ceil(pace * rests()))


def probe(fleet):
    """Each way to the provider is open, with nothing reserved."""
    for name, agent in fleet.agents().items():
        if name in STREAMERS:
            variables = Path(f"/proc/{agent['pid']}/environ").read_text().split("\0")
            url = dict(variable.partition("=")[::2] for variable in variables)["OPENAI_BASE_URL"]
            assert call_model(url, HUGE_CAP) == 200, name
    turn = fleet.ostler.json(*fleet.ask(HUGE_CAP))
    assert is_whole(turn["reply"]) and turn["usage"]["input_tokens"] + turn["usage"]["output_tokens"] == CALL, turn
    turn = fleet.ostler.json(*fleet.call("server", HUGE_CAP))
    assert turn["reply"].strip() == "200", turn
    assert is_whole(fleet.ostler.json(*fleet.call("host", HUGE_CAP))["reply"])


def measure():
    sleeps(*processes.playing("daemon"))
    return {role: processes.footprint(role) for role in ROLES}


def check_flat(footprints):
    start, middle, end = footprints[0], footprints[len(footprints) // 2], footprints[-1]
    for role in ROLES:
        print(f"{role}: (kB, descriptors) at the start {start[role]}, middle {middle[role]} and end {end[role]}")
    for role in ROLES:
        (memory, descriptors), (most_memory, most_descriptors) = end[role], middle[role]
        assert memory <= most_memory * 1.15 and descriptors <= most_descriptors + 4, f"the {role} grows"


def run(folder, seed, kills, minutes):
    chance, tally, begun = random.Random(seed), Counter(), time.monotonic()
    rounds = max(math.ceil(kills / KILLS_IN_A_ROUND), math.ceil(minutes / 2), 1 if kills else 3)
    seconds, rest = max(minutes * 60, kills * SECONDS_FOR_A_KILL) / rounds, 0.1 if kills else 0.5
    killed, summaries, footprints = set(), {}, []
    with StandIn() as provider:
        fleet = Fleet(folder, provider)

        def prepare():
            make_room(fleet, lambda: 100)
            revive(fleet)
            probe(fleet)
            make_room(fleet, lambda: chance.uniform(0.05, 1) * seconds / rest)
            return fleet.agents()

        def gather():
            return Evidence(fleet, before, havoc, killed, summaries)

        before = prepare()
        for number in range(rounds):
            with Load(fleet, f"r{number}", rest, tally) as load:
                havoc = Havoc(fleet, load, chance, tally)
                havoc.wreak(len(range(number, kills, rounds)), seconds)
            killed |= havoc.killed
            summaries[load.run] = load.summary
            come_to_rest(gather)
            for name in fleet.agents().keys() - {*AGENTS, "client"}:
                fleet.ostler("agent", "remove", name)
            before = prepare()
            if not kills:
                footprints.append(measure())
            print(f"round {number + 1} of {rounds} passed at {time.monotonic() - begun:.0f} s", *footprints[-1:])

        come_to_rest(gather)
        evidence = gather()
        tally.update(f"calls: {call['outcome']}" for call in evidence.calls)
        tally["log lines"] = sum(map(len, evidence.logs.values()))
        tally["limits reached"] = sum(event["kind"] == "budget_breach" for event in evidence.events)
        tally["training runs"] = len(summaries)
        tally["usage lines"] = told = sum(
            event["kind"] == "usage_update" and event["event"]["instance"] in TELLERS for event in evidence.events
        )
        written = sum(count for name in TELLERS for count, _ in evidence.lives(name).values())
        tally["usage lines that died with a keeper"] = max(0, written - told)
        for what, count in sorted(tally.items()):
            print(f"{count:8} {what}")
        if footprints:
            check_flat(footprints)
        prove_checks(fleet, gather)
        fleet.ostler("daemon", "stop")
        for child in fleet.ostler.children:
            child.kill()
            child.wait()
        until(lambda: not processes.table())
        print(f"every check passed after each round, and each of the {len(CHECKS)} noticed its sabotage")
