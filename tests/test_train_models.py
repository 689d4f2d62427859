"""Training through the meter: the built-in parts, budgets, and resuming."""

import json
import random
import signal
import sys
import threading

import pytest
from support import training
from support.driver import until
from support.harness_folders import skill
from support.training import RULES, SOUNDS, START, answer, lessons

zoo, model = training.zoo, training.model
PRICE = "llm.price={input: 10, output: 100}"
# At that price.
MICROS_A_CALL, TOKENS_A_CALL = 2000, 110


def test_chat_and_reflect_learn_through_the_meter(zoo, model):
    zoo.ostler.env["ZOO_KEY"] = "canary-key"
    summary = zoo.train(PRICE, "llm.api_key_env=ZOO_KEY")
    assert zoo.result() == START + RULES and summary["held_out"]["gain"]["mean"] == 1
    first = [{"role": "system", "content": START}, {"role": "user", "content": "cat of the train pen"}]
    assert first in model.calls("actor")
    assert not any("val pen" in str(call) or "test pen" in str(call) for call in model.calls("thinker"))
    assert {call.headers["authorization"] for call in model.seen} == {"Bearer canary-key"}
    spending = summary["spending"]
    assert (spending["rollouts"], spending["learner_calls"]) == (len(model.calls("actor")), len(model.calls("thinker")))
    assert spending["micro_dollars"] == MICROS_A_CALL * len(model.seen)
    assert zoo.ostler.json("agent", "list")["totals"]["total_dollars"] == spending["micro_dollars"]
    assert not any(b"canary-key" in file.read_bytes() for file in zoo.folder.rglob("*") if file.is_file())


def test_reflect_can_shorten_reword_and_delete(zoo, model):
    padding = "".join(f"Bear in mind point {number}, which says very little.\n" for number in range(20))
    zoo.write({"template/ADAPTER.md": f"{START}{padding}{RULES}cow: quack\n"})
    model.reflect = lambda *_: model.fenced(["Give the sound.", *RULES.splitlines()])
    zoo.train()
    assert zoo.result() == "Give the sound.\n" + RULES


def test_reflect_puts_back_what_a_rewrite_forgets(zoo, model):
    model.reflect = lambda lines, prompt: model.fenced(
        [*lessons(prompt)[:1], lines[-1]] if len(lines) % 2 else [*lessons(prompt)[:1], *lines]
    )
    assert zoo.train("trainer.budget.rollouts=200")["held_out"]["after"]["mean"] == 1


def test_reflect_copes_with_answers_that_vary(zoo, model):
    chance = random.Random(1)
    model.act = lambda *call: chance.choice([*SOUNDS.values()]) if chance.random() < 0.25 else answer(*call)
    sound = model.reflect
    model.reflect = lambda lines, prompt: sound(lines, prompt) if chance.random() < 0.5 else model.fenced(["Guess."])
    zoo.tasks(train=24, val=16, test=4)
    zoo.train("trainer.budget.rollouts=300", "agent.concurrency=1")
    assert all(answer(zoo.result(), animal) == sound for animal, sound in SOUNDS.items())


def test_reflect_writes_skills_and_nothing_outside_its_files(zoo, model):
    files = {"ADAPTER.md": RULES, "skills/a/SKILL.md": skill("a") + "```sh\nls\n```\n", "../up": "x", "EVOLVER.md": "x"}
    model.reflect = lambda *_: "".join(
        f"=== FILE: {path} ===\n```\n{text.strip()}\n```\n" for path, text in files.items()
    )
    zoo.train()
    assert zoo.result("skills/a/SKILL.md") == files["skills/a/SKILL.md"]
    assert [repair["path"] for repair in zoo.log()[0]["repairs"]] == ["../up", "EVOLVER.md"]


def test_a_reply_that_breaks_off_is_a_failed_step(zoo, model):
    model.reflect = lambda *_: "```\ncat: me"
    assert "never closed" in zoo("train", code=1).stderr and zoo.result() == START


def test_a_model_can_be_the_judge(zoo, model):
    model.reflect = lambda _, prompt: "Well: " + json.dumps({"score": 0.5 * ("meow" in prompt and "Be kind" in prompt)})
    found = zoo.json("eval", "--adapter=root", "judge={name: model, params: {rubric: Be kind}}")
    assert found["mean_score"] == 0.125 and found["spending"]["tokens"] == 8 * TOKENS_A_CALL


def test_a_budget_of_rollouts_is_used_and_not_passed(zoo, model):
    zoo.train("trainer.budget.rollouts=100")
    assert 90 <= len(model.calls("actor")) <= 100


@pytest.mark.parametrize(("limit", "calls"), [("tokens=6600", 60), ("usd=0.2", 100), ("tokens=800", 7)])
def test_a_budget_of_tokens_or_dollars_is_never_passed(zoo, model, limit, calls):
    summary = zoo.train(PRICE, f"trainer.budget.{limit}", "trainer.epochs=100")
    assert summary["stop_reason"] == "budget" and calls / 2 <= len(model.seen) <= calls
    assert summary["spending"]["errors"] == 0
    assert (summary["held_out"] is not None) == (calls > 7)


def test_a_dollar_budget_with_no_price_is_refused(zoo, model):
    assert "llm.price" in zoo("train", "trainer.budget.usd=1", code=1).stderr and not model.seen


def test_a_budget_of_hours_ends_a_call_that_hangs(zoo, model):
    model.reflect = lambda *_: model.release.wait()
    assert zoo.train("trainer.budget.hours=0.001")["stop_reason"] == "budget"


def test_a_command_s_own_calls_are_metered_and_a_refusal_is_no_score(zoo, model):
    agent = """import json, os, urllib.request
def run(task, adapter):
    body = {"model": "actor", "max_tokens": 200, "messages": [{"role": "user", "content": task["prompt"]}]}
    try:
        for _ in range(3 if task["id"] < "train-4" else 100):
            urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()).read()
    except OSError:
        return "refused"
    return task["expected"]
"""
    zoo.write({"agent.py": agent})
    summary = zoo.train("agent={name: 'agent.py:run'}", "evolver.name=record-only", "trainer.budget.tokens=5000")
    assert summary["stop_reason"] == "budget" and 4000 < summary["spending"]["tokens"] <= 5000
    assert "refused" not in (zoo.run / "journal.jsonl").read_text()


def test_a_sandboxed_learner_reaches_only_the_meter(zoo, model):
    learner = """import json, os, urllib.request
context = json.load(open(os.environ["HA_CONTEXT"]))
body = {"model": "thinker", "messages": [{"role": "user", "content": "```\\nHello\\n```\\n" + context["message"]}]}
reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode()))
open(context["workspace"]["adapter"] + "/ADAPTER.md", "w").write(reply["choices"][0]["message"]["content"])
"""
    learner += f"assert socket.socket().connect_ex({model.server_address}), 'the provider is within reach'\n"
    zoo.write({"learner.py": learner.replace("os, ", "os, socket, ")})
    summary = zoo.train(f"evolver.name=['{sys.executable}', learner.py]")
    assert summary["held_out"]["after"]["mean"] == 1
    assert summary["spending"]["tokens"] == TOKENS_A_CALL * len(model.seen)


def test_the_key_is_masked_in_what_a_command_prints(zoo, model):
    zoo.ostler.env["OPENAI_API_KEY"] = "canary-key"
    zoo.write({"agent.sh": 'echo "$OPENAI_API_KEY"', "learner.sh": 'echo "bad key $OPENAI_API_KEY" >&2; exit 1'})
    assert "bad key ****" in zoo("train", "agent={name: sh agent.sh}", "evolver.name=sh learner.sh", code=1).stderr
    assert not any(b"canary-key" in file.read_bytes() for file in zoo.run.rglob("*") if file.is_file())


def test_a_provider_s_outage_is_not_scored_and_the_run_resumes(zoo, model):
    statuses = iter([429, 401])
    model.script = lambda call: call.reply({"error": {"message": "no oats"}}, next(statuses), {"retry-after": 0})
    assert "401: no oats" in zoo("train", "agent.concurrency=1", code=1).stderr
    model.script = model.complete
    assert zoo.train()["spending"]["errors"] == 0 and zoo.result() == START + RULES


def interrupt(zoo, model, after, number, *words):
    """Starts a run, and signals it once one more call than `after` is in flight."""
    gate = threading.Event()
    model.script = lambda call: (len(model.seen) <= after or gate.wait()) and model.complete(call)
    child = zoo.ostler.spawn(*zoo.words("train", "agent.concurrency=1", *words))
    until(lambda: len(model.seen) > after)
    assert "in progress" in zoo("train", code=1).stderr
    child.send_signal(number)
    said = child.communicate()[1]
    gate.set()
    return child.returncode, said


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_pays_again_for_no_finished_call(zoo, model, number):
    whole = zoo.train("trainer.run_name=whole")
    calls = len(model.seen)
    model.seen.clear()
    code, said = interrupt(zoo, model, 13, number)
    assert number == signal.SIGKILL or (code == 130 and "the same command resumes it" in said)
    for name in ("journal.jsonl", "steps.jsonl"):
        with open(zoo.run / name, "a") as file:
            file.write('{"half": "a li')
    assert zoo.verdicts() == ["kept"]
    resumed = zoo.train()
    assert len(model.seen) == calls + 1
    assert (resumed["held_out"], resumed["steps"]) == (whole["held_out"], whole["steps"])
    assert resumed["spending"]["tokens"] == TOKENS_A_CALL * len(model.seen)


@pytest.mark.parametrize(("limit", "calls"), [("rollouts=40", 40), ("tokens=4400", 40)])
def test_a_resumed_run_gets_only_what_is_left(zoo, model, limit, calls):
    words = [f"trainer.budget.{limit}", "trainer.epochs=100"]
    interrupt(zoo, model, 20, signal.SIGKILL, *words)
    zoo.train(*words)
    assert 21 < len(model.calls("actor")) <= calls


def test_a_changed_config_is_noticed(zoo, model):
    interrupt(zoo, model, 2, signal.SIGKILL)
    said = zoo("train", "data.step_size=2", "evolver.name=record-only", code=1).stderr
    assert "data.step_size, evolver.name" in said
    zoo.write({"template/ADAPTER.md": RULES})
    assert "has changed: the template" in zoo("train", code=1).stderr
    zoo.write({"template/ADAPTER.md": START})
    assert "changed since the run began: agent.concurrency" in zoo("train").stderr
