"""Registered agents as the actor and as the learner."""

import json
import shlex
import sys

import pytest
import test_real_agents
from support import training
from support.harness_folders import make
from support.mock_models import REPLY
from support.training import RULES
from test_real_agents import KINDS, register, was_sent

zoo = training.zoo
real, provider, elsewhere = test_real_agents.real, test_real_agents.provider, test_real_agents.elsewhere
pytestmark = pytest.mark.timeout(600)

# Answers a task from AGENTS.md, and takes a lesson by writing the rules.
AGENT = f"""\
import json, pathlib, sys
def send(**message):
    print(json.dumps({{"jsonrpc": "2.0", **message}}), flush=True)
for message in map(json.loads, sys.stdin):
    params, result = message.get("params", {{}}), {{"protocolVersion": 1}}
    if message["method"] == "session/new":
        folder, result = pathlib.Path(params["cwd"]), {{"sessionId": "s"}}
    elif message["method"] == "session/prompt":
        prompt, result = params["prompt"][0]["text"], {{"stopReason": "end_turn"}}
        if "One line for each animal." in prompt:
            (folder / "ADAPTER.md").write_text({RULES!r})
            (folder / "skills").mkdir()
            (folder / "skills/run.sh").write_text("true")
        else:
            known = dict(line.partition(": ")[::2] for line in (folder / "AGENTS.md").read_text().splitlines())
            said = {{"type": "text", "text": known.get(prompt.split()[0], "?")}}
            update = {{"sessionUpdate": "agent_message_chunk", "content": said}}
            send(method="session/update", params={{"sessionId": "s", "update": update}})
    if "id" in message:
        send(id=message["id"], result=result)
"""


def test_a_registered_agent_acts_and_learns(zoo):
    zoo.write({"acp.py": AGENT})
    zoo.ostler("agent", "register", "keeper", "--kind", "acp")
    zoo.ostler.set(
        "keeper", {"acp.command": sys.executable, "acp.args": shlex.join(["-S", str(zoo.folder / "acp.py")])}
    )
    zoo.tasks(train=4, val=0, test=4)
    summary = zoo.train("agent.name=keeper", "evolver.name=keeper")
    assert zoo.result() == RULES and summary["held_out"]["gain"]["mean"] == 1
    assert zoo.result("skills/run.sh") == "true"
    zoo.ostler.set("keeper", {"sandbox.enabled": "false"})
    zoo.train("agent.name=keeper", "evolver.name=keeper", "trainer.resume_mode=disable")
    [repair] = zoo.log()[0]["repairs"]
    assert repair["path"] == "skills/run.sh" and "no sandbox" in repair["reason"]
    assert zoo.ostler.show("keeper")["state"] == "registered"


def test_an_engine_acts(zoo):
    zoo.write({"engine.sh": '#!/bin/sh\nread -r animal _; sed -n "s/^$animal: //p" AGENTS.md\n'})
    (zoo.folder / "engine.sh").chmod(0o755)
    zoo.write(
        {"engine.json": json.dumps({"file": str(zoo.folder / "engine.sh"), "stdin": "{message}", "output": "text"})}
    )
    zoo.ostler("agent", "register", "reader", "--engine", zoo.folder / "engine.json")
    zoo.tasks(train=4, val=0, test=4)
    assert zoo.train("agent.name=reader")["held_out"]["gain"]["mean"] == 1


def test_a_real_agent_can_call_the_harness_s_tool_in_a_rollout(real, provider, zoo):
    register(real, provider.url + KINDS["opencode"][0], "--kind", "opencode")
    real.set("a", {"acp.permissions": "allow"})
    provider.tool = ("my_template_count_words", {"text": "word " * 4321})
    template = f"template={make(real.folder / 'harness')}"
    zoo("eval", "--adapter=root", template, "agent.name=a", "data.test=[test-0]", timeout=500)
    assert was_sent(provider, "of the test pen", "Read the input twice before answering", "4321")


def test_a_real_agent_acts_on_each_version_at_the_run_s_expense(real, provider, zoo):
    register(real, provider.url + KINDS["codex"][0], "--kind", "codex")
    zoo.write({"tasks.jsonl": json.dumps({"id": "t", "prompt": "first-word", "expected": REPLY})})
    zoo.write({"learner.sh": "echo 'A learned rule.' >>ADAPTER.md"})
    summary = zoo.train(
        "agent.name=a", "data={tasks: tasks.jsonl, train: [t]}", "trainer.budget.tokens=1000000", timeout=500
    )
    assert summary["choice"]["finalists"] == [{"step": 0, "score": 1}, {"step": 1, "score": 1}]
    assert was_sent(provider, "first-word", "Name the sound.", "A learned rule.")
    assert summary["spending"]["tokens"] == 1050 * sum(bool(call.get("billed")) for call in provider.log) > 0
