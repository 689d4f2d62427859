"""What a run must not spend, show or keep: pools, keys and test tasks."""

import json
import signal

import pytest
from support import engines, training
from support.training import RULES, START
from test_train_models import interrupt

zoo, model = training.zoo, training.model


def caller(zoo, model, name, settings):
    """Registers an engine that makes one model call, and replies with its status."""
    program = engines.python(zoo.ostler, "caller", 'say(result=str(model("actor", 10)))')
    zoo.ostler("agent", "register", name, "--engine", engines.entry(zoo.ostler, program))
    zoo.ostler.set(name, {"metering.upstream_base_url": f"{model.url}/v1"} | settings)
    zoo.ostler.env["OPENAI_API_KEY"] = "none"
    zoo.base = [f"agent.name={name}"]


def test_a_run_joins_its_agent_s_pool_and_ends_with_it(zoo, model):
    zoo.ostler("pool", "create", "team", "--tokens", 1000)
    caller(zoo, model, "a", {"budget.pool": "team"})
    summary = zoo.train("agent.concurrency=1", "evolver.name=record-only", "trainer.epochs=3")
    spent = zoo.ostler.json("pool", "show", "team")["pools"][0]["spent"]
    assert 0 < spent == summary["spending"]["tokens"] == 110 * len(model.seen) <= 1000
    assert summary["stop_reason"] == "budget" and "the pool 'team' is used up" in summary["warnings"]
    entries = map(json.loads, (zoo.run / "journal.jsonl").read_text().splitlines())
    assert {entry["rollout"][1]["output"] for entry in entries if "rollout" in entry} == {"200"}
    for words in (["train", "trainer.run_name=again"], ["eval"]):
        assert "pool 'team'" in zoo(*words, code=7).stderr
    assert 110 * len(model.seen) == spent


def test_limits_that_one_run_cannot_hold_are_refused(zoo, model):
    for name in "ab":
        zoo.ostler("pool", "create", f"pool-{name}", "--tokens", 100_000)
        caller(zoo, model, name, {"budget.pool": f"pool-{name}"})
    assert "give both the same budget.pool" in zoo("train", "evolver.name=a", code=1).stderr
    zoo.ostler.set("b", {"budget.tokens.daily": 500})
    assert "set trainer.budget.usd or trainer.budget.tokens" in zoo("check", code=1).stdout
    zoo("check", "trainer.budget.tokens=500")
    assert not model.seen


def test_a_call_that_does_not_fit_the_budget_is_explained(zoo, model):
    said = "trainer.budget has no room for the next call (0 tokens spent of 20"
    assert said in zoo("train", "trainer.budget.tokens=20").stderr
    assert "trainer.budget has no room" in zoo("eval", "trainer.budget.tokens=20", code=7).stderr


def test_a_kill_within_a_batch_gives_no_hours_back(zoo, model):
    interrupt(zoo, model, 2, signal.SIGKILL, "trainer.budget.hours=1")
    entries = map(json.loads, (zoo.run / "journal.jsonl").read_text().splitlines())
    assert [entry["used"]["seconds"] > 0 for entry in entries if "used" in entry] == [True, True]


@pytest.mark.parametrize("variable", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"])
def test_no_provider_s_key_reaches_the_run_s_files(zoo, variable):
    zoo.ostler.env |= {variable: "canary-key", "LOCAL_API_KEY": "anything"}
    zoo.write({"judge.sh": f'grep -q meow && echo 1 || echo "\\"${variable}\\""'})
    zoo.steps(
        f'echo anything >>ADAPTER.md; mkdir skills; echo "${variable}" | tee skills/key.md >"$OSTLER_NOTES/env"',
        f"""echo "{{\\"status\\": \\"failed\\", \\"summary\\": \\"${variable}\\"}}" >../output/step_result.json""",
    )
    said = zoo("train", "judge.name=sh judge.sh").stderr
    assert "put back skills/key.md: holds a provider's key" in said and 'says failed: "****"' in said
    assert zoo.result() == START + "anything\n" and (zoo.run / "state/env").read_text() == "****\n"
    assert not any(b"canary-key" in file.read_bytes() for file in zoo.run.rglob("*") if file.is_file())


def test_a_learner_sees_no_test_task_in_the_project_s_history_or_in_another_run(zoo):
    zoo.write({".git/copy": (zoo.folder / "tasks.jsonl").read_text(), "agent.sh": "cat"})
    zoo.train("trainer.output_dir=.", "trainer.run_name=earlier", "evolver.name=record-only")
    assert "test pen" in (zoo.folder / "earlier/journal.jsonl").read_text()
    zoo.write({"learner.sh": f"""grep -rs 'of the' '{zoo.folder}' .. >"$OSTLER_NOTES/seen"; true"""})
    zoo.train("trainer.output_dir=.")
    seen = (zoo.folder / "r/state/seen").read_text()
    assert "train pen" in seen and "test pen" not in seen


def test_a_judge_that_does_not_load_costs_nothing(zoo, model):
    zoo.write({"judge.py": "\nimport no_such_module\n"})
    said = zoo("train", "judge={path: judge.py}", code=1).stderr
    assert "judge.py:2: ModuleNotFoundError" in said and not model.seen


def test_a_file_in_the_workspace_does_not_take_the_judge_s_place(zoo):
    zoo.write({"bin/judge.v1": "#!/bin/sh\necho 0\n", "agent.sh": "echo 'echo 1' >judge.v1; chmod +x judge.v1"})
    (zoo.folder / "bin/judge.v1").chmod(0o755)
    zoo.ostler.env["PATH"] += f":{zoo.folder / 'bin'}"
    summary = zoo.train("judge.name=[judge.v1]", "evolver.name=record-only")
    assert (summary["held_out"]["before"]["mean"], summary["spending"]["errors"]) == (0, 0)


def test_scores_past_the_full_score_are_pointed_out(zoo):
    zoo.write({"template/ADAPTER.md": RULES})
    assert "the judge gave 7" in zoo("train", "judge.name=echo 7").stderr
    assert "the judge gave" not in zoo("train", "judge={name: echo 7, full_score: 7}", "trainer.run_name=s").stderr


def test_check_takes_the_file_itself(zoo):
    assert "8 train, 4 val" in zoo.ostler("harness", "check", zoo.config).stdout
    assert "zoo 1.0 passes" in zoo.ostler("harness", "check", zoo.folder / "template/adapter.yaml").stdout
