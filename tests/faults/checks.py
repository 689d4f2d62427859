"""The promises. Each check takes the evidence of a fleet at rest, and yields what is wrong."""

import re
from collections import Counter, defaultdict

from support.metered import counts

from faults.fleet import AGENTS, KEPT, LIMITS, RATES, TELLERS, TRAINING_TOKENS, spent

# A killed keeper takes with it what it had read and not written, and what was still in the pipe.
MOST_LINES_IN_A_KEEPER = 100


def price(tokens):
    return tokens[0] * RATES["input"] + tokens[1] * RATES["output"]


def payer(path):
    return path.split("/")[1]


def states(evidence):
    """No agent is between states, and none went down or stayed down without a reason."""
    havoc, frozen = evidence.havoc, {process.pid: process.state == "T" for process in evidence.processes}
    for name, agent in evidence.agents.items():
        state, pid = agent["state"], agent.get("pid")
        if state in ("starting", "stopping") or (name not in AGENTS and state == "running"):
            yield f"{name} is {state}"
        if name in KEPT and state in ("running", "paused") and frozen.get(pid) != (state == "paused"):
            yield f"{name} is {state}, but its process {pid} is not"
        if name not in AGENTS or name in havoc.commanded:
            continue
        if name not in havoc.crashed and pid != evidence.before[name].get("pid"):
            yield f"{name} lost its process: {agent}"
        is_limited = any((agent.get(it) or {}).get("exhausted") for it in ("budget", "pool_budget"))
        # The talker is also started by those who ask it, and a first launch is not tried again.
        may_be_down = name in havoc.crashed and ("restart_at" in agent or name in ("talker", "host"))
        if state != "running" and not (is_limited or may_be_down):
            yield f"{name} is {state} for no reason: {agent}"


def processes(evidence):
    """There is one launcher, one daemon, a process and a keeper for each live agent, and nothing else."""
    live = {agent["pid"] for agent in evidence.agents.values() if "pid" in agent}
    keepers = {process.parent for process in evidence.processes if process.pid in live}
    # The host's pid is its sandbox's, which has an init and then the program.
    for _ in range(2):
        live |= {process.pid for process in evidence.processes if process.parent in live}
    others = [process for process in evidence.processes if process.pid not in live | keepers]
    if sorted(process.name for process in others) != ["ostler-daemon", "ostler-launcher"]:
        yield f"beside the agents and their keepers there are {others}"


def reservations(evidence):
    if evidence.open_slots:
        yield f"{evidence.open_slots} calls are still reserved"


def bill(evidence):
    """Each call that the provider saw is in the ledger once: exactly, or as a marked estimate that has a cause."""
    bills = {bill["path"]: bill for bill in evidence.bills}
    rows = Counter(call["path"] for call in evidence.calls)
    for path, times in Counter(bill["path"] for bill in evidence.bills).items():
        if (times, rows[path]) != (1, 1):
            yield f"{bills[path]} was sent {times} times, and is in the ledger {rows[path]} times"
    for call in evidence.calls:
        billed = bills.get(call["path"], {"tokens": (0, 0), "breakage": None})
        if call["estimated"]:
            has_cause = billed["breakage"] or call["outcome"] in ("lost", "interrupted")
            agrees = has_cause and all(
                ours >= theirs for ours, theirs in zip(counts(call), billed["tokens"], strict=True)
            )
        else:
            agrees = counts(call) == billed["tokens"] and call.get("dollars", 0) == price(billed["tokens"])
        if not agrees or not call["instance"].startswith(payer(call["path"])):
            yield f"the provider billed {billed}, and the ledger has {call}"


def totals(evidence):
    """Each agent's totals, and each training run's, are the sum of its records."""
    sums, runs = Counter(), Counter()
    for event in evidence.events:
        if event["kind"] == "usage_update":
            sums[event["event"]["instance"]] += sum(counts(event["event"]))
    for call in evidence.calls:
        runs[payer(call["path"])] += sum(counts(call))
    for name, agent in evidence.agents.items():
        total = agent["usage"]["cumulative_input_tokens"] + agent["usage"]["cumulative_output_tokens"]
        if total != sums[name]:
            yield f"{name} has a total of {total} tokens, and records of {sums[name]}"
    for run, summary in evidence.summaries.items():
        if summary["spending"]["tokens"] != runs[f"train-{run}"]:
            yield f"the training run {run} reports {summary['spending']}, and has calls of {runs[f'train-{run}']} tokens"


def limits(evidence):
    """Neither the ledger nor the provider's bill is past a limit. A teller that has crossed one does not run."""
    billed = defaultdict(Counter)
    for bill in evidence.bills:
        billed[payer(bill["path"])].update(tokens=sum(bill["tokens"]), dollars=price(bill["tokens"]))
    for limit, most in evidence.fleet.limits.items():
        names, unit, *_ = LIMITS[limit]
        used = max(spent(evidence.agents, limit), sum(billed[name][unit] for name in names))
        if used > most and (limit not in TELLERS or evidence.agents[limit]["state"] == "running"):
            yield f"{limit} has spent {used} of {most}"
    for run, summary in evidence.summaries.items():
        if (used := max(summary["spending"]["tokens"], billed[f"train-{run}"]["tokens"])) > TRAINING_TOKENS:
            yield f"the training run {run} has spent {used} of {TRAINING_TOKENS}"


def in_sequence(evidence, name, pairs):
    """Each life's numbers are there once and in order. One killed as it wrote has one more than it counted."""
    found = defaultdict(list)
    for life, number in pairs:
        found[life].append(int(number))
    for life, (written, lost_keeper) in evidence.lives(name).items():
        numbers, fewest = found[life], written - MOST_LINES_IN_A_KEEPER * lost_keeper
        if numbers != list(range(len(numbers))) or not fewest <= len(numbers) <= written + 1:
            missing = sorted(set(range(written)) - set(numbers))
            yield f"{name}, {life}: {len(numbers)} of {written} lines; the first missing are {missing[:9]}"


def logs(evidence):
    for name, lines in evidence.logs.items():
        yield from in_sequence(evidence, name, re.findall(r"^(life-\d+) (\d+)\.$", "\n".join(lines), re.MULTILINE))


def usage_lines(evidence):
    updates = [event["event"] for event in evidence.events if event["kind"] == "usage_update"]
    for name in TELLERS:
        yield from in_sequence(
            evidence, name, [(it["model"], it["sequence"]) for it in updates if it["instance"] == name]
        )


def histories(evidence):
    """Each transition starts where the last ended, and the file in the agent's home has them all."""
    for name in AGENTS:
        events = [event for event in evidence.events if event["kind"] == "transition" and event["instance"] == name]
        ends = ["registered", *(event["new_state"] for event in events)]
        if ends != [*(event["prior_state"] for event in events), evidence.agents[name]["state"]]:
            yield f"the transitions of {name} do not join up"
        if [{"kind": "transition"} | line for line in evidence.history(name)] != events:
            yield f"the instance.log of {name} differs from its events"


def panics(evidence):
    yield from re.findall(".*panicked.*\n.*", (evidence.ostler.state / "daemon.log").read_text())


# The cheap ones come first, since they are repeated until the fleet has come to rest.
CHECKS = [states, processes, reservations, panics, bill, totals, limits, logs, usage_lines, histories]
