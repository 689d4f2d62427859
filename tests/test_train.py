"""A run's result, its history, and the rules that a learner is held to."""

import json
import re

import pytest
from support import training
from support.harness_folders import skill
from support.training import MANIFEST, RULES, START, git

zoo = training.zoo
ADD_CAT = "echo 'cat: meow' >>ADAPTER.md"


def add_skill(name):
    return f"mkdir -p skills/{name}; printf '%s' '{skill(name)}' >skills/{name}/SKILL.md"


def test_a_run_hands_over_the_harness_a_card_a_report_and_a_history(zoo):
    zoo.steps(ADD_CAT, f"printf '{RULES}<script>alert(1)</script>\\n' >ADAPTER.md")
    summary = zoo.train()
    assert zoo.result().startswith(RULES) and zoo.result("adapter.yaml") == MANIFEST
    held_out = summary["held_out"]
    assert (held_out["split"], held_out["before"]["mean"], held_out["after"]["mean"]) == ("test", 0, 1)
    assert 0 < held_out["gain"]["low"] < held_out["gain"]["high"] == 1
    assert re.search(
        r"Before: 0\.000 \(.*\n- After: 1\.000 \(0\.\d+ to 1\.000\)\n.*\n- Cost: \d+", zoo.result("CARD.md")
    )
    zoo.ostler("harness", "check", zoo.run / "checkout")

    subjects = git(summary, "log", "--format=%s", "r").splitlines()
    assert [subject.split(";")[0] for subject in subjects[1:]] == ["Step 2: kept", "Step 1: kept", "Template"]
    assert git(summary, "show", "r/final:ADAPTER.md") == zoo.result()
    assert git(summary, "rev-parse", "r/final").strip() == summary["final_commit"]
    git(summary, "fsck", "--strict")

    page = (zoo.run / "report.html").read_text()
    assert "<polyline" in page and "+cat: meow" in page and "&lt;script&gt;" in page
    assert not re.search(r"<script|src=|https?:", page)

    assert re.search(r"2 +\d+ +1\.000 +kept \(best\) +ADAPTER\.md", zoo("log").stdout)
    assert zoo("diff", "1").stdout.endswith(f" {START}+cat: meow\n")
    assert f"-{START}" in zoo.ostler("harness", "diff", zoo.run).stdout
    assert "-cat: meow" in zoo("diff", "1", "root").stdout
    assert "no step 9" in zoo("diff", "9", code=3).stderr

    scores = [zoo.json("eval", "--adapter", name)["mean_score"] for name in ("final", "root", "none", "1", "r/step-1")]
    assert scores == [1, 0, 0, 0.25, 0.25]
    assert zoo.json("eval", "--against", "1", "eval.repeats=2")["against"]["gain"]["mean"] == 0.75
    assert "has finished" in zoo("train", code=1).stderr
    assert zoo.train("start_from=r/step-1", "trainer.run_name=next")["held_out"]["before"]["mean"] == 0.25


def test_an_edit_that_makes_things_worse_is_not_kept(zoo):
    zoo.steps(f"printf '{RULES}' >ADAPTER.md", "echo 'dog: quack' >>ADAPTER.md")
    summary = zoo.train()
    assert zoo.verdicts() == ["kept", "broke other tasks"] and zoo.result() == RULES
    assert "quack" in git(summary, "show", "r/step-2:ADAPTER.md") and "Step 2" not in git(summary, "log", "r")


def test_the_result_is_the_best_version_and_not_the_last(zoo):
    zoo.write({"train.txt": "train-0\ntrain-1\n"})
    zoo.steps(
        "printf 'cat: meow\\ndog: woof\\nowl: hoot\\n' >ADAPTER.md", "printf 'cat: meow\\ncow: moo\\n' >ADAPTER.md"
    )
    summary = zoo.train("data.step_size=1")
    assert zoo.verdicts() == ["kept", "kept"] and summary["best_step"] == 1
    assert "owl" in zoo.result() and git(summary, "show", "r:ADAPTER.md") == zoo.result()


def test_a_protected_task_outweighs_any_gain(zoo):
    zoo.write({"template/ADAPTER.md": "owl: hoot\n", "learner.sh": f"printf '{RULES}owl: who\\n' >ADAPTER.md"})
    zoo.train("data.must_not_regress=[val-3]")
    assert set(zoo.verdicts()) == {"broke a protected task"} and zoo.result() == "owl: hoot\n"
    assert zoo.train("trainer.run_name=free")["held_out"]["after"]["mean"] == 0.75
    assert "a test task cannot" in zoo("check", "data.must_not_regress=[test-0]", code=1).stdout


def test_an_edited_template_is_trained_from_its_new_text(zoo):
    first = zoo.train("evolver.name=record-only")
    zoo.write({"template/ADAPTER.md": RULES})
    second = zoo.train("evolver.name=record-only", "trainer.run_name=second")
    assert (first["held_out"]["before"]["mean"], second["held_out"]["before"]["mean"]) == (0, 1)
    assert first["tree"] != second["tree"] and git(second, "show", "root:ADAPTER.md") == RULES


@pytest.mark.parametrize("part", ["learner", "agent"])
def test_a_run_whose_steps_all_fail_exits_non_zero_and_can_be_tried_again(zoo, part):
    working = (zoo.folder / f"{part}.sh").read_text()
    zoo.write({f"{part}.sh": "echo out of oats >&2; exit 3"})
    assert re.search(f"✗ .*{part} failed.*out of oats", zoo("train", code=1).stderr)
    zoo.write({f"{part}.sh": working})
    summary = zoo.train()
    assert zoo.result() == RULES and "r.replaced-" in git(summary, "branch")


def test_only_the_files_at_fault_are_put_back_and_the_learner_is_told(zoo):
    edits = [ADD_CAT, *map(add_skill, "abc"), "echo x >>EVOLVER.md", "rm adapter.yaml", "touch stray .DS_Store"]
    zoo.steps("; ".join(edits), 'cat - "$OSTLER_MATERIAL/check_feedback.json" >"$OSTLER_NOTES/told"')
    zoo.train()
    faults = ["EVOLVER.md", "adapter.yaml", "skills/c/SKILL.md", "stray"]
    assert [repair["path"] for repair in zoo.log()[0]["repairs"]] == faults
    assert zoo.log()[0]["changed"] == ["ADAPTER.md", "skills/a/SKILL.md", "skills/b/SKILL.md"]
    assert zoo.result("adapter.yaml") == MANIFEST
    told = (zoo.run / "state/told").read_text()
    assert all(f"put back: {path}" in told and f'"path": "{path}"' in told for path in faults)
    assert "One line for each animal." in told


def test_a_link_that_a_learner_makes_is_never_followed(zoo):
    zoo.write({"private/SKILL.md": skill("canary")})
    private = zoo.folder / "private"
    links = f"mkdir skills; ln -s '{private}' skills/a; ln -sf '{private}/SKILL.md' ADAPTER.md; ln -s nowhere skills/b"
    zoo.steps(links, f"cd ..; rm -r adapter; ln -s '{private}' adapter")
    summary = zoo.train("sandbox.enabled=false")
    assert zoo.verdicts() == ["unchanged", "failed"] and len(zoo.log()[0]["repairs"]) == 3
    assert "canary" not in git(summary, "log", "--all", "-p") and zoo.result() == START


def test_the_checker_holds_every_candidate_and_its_crash_stops_the_run(zoo):
    checker = """def check(path):
    text = (path / "ADAPTER.md").read_text()
    assert "owl" not in text, "owls!"
    return [] if "Name the sound" in text else [{"path": "ADAPTER.md", "problem": "the first rule is gone"}]
"""
    zoo.write({"template/adapter.yaml": MANIFEST + "check: check.py:check\n", "template/check.py": checker})
    zoo.steps(f"echo 'cat: meow' >ADAPTER.md; {add_skill('a')}", ADD_CAT, "echo 'owl: hoot' >>ADAPTER.md")
    assert re.search(r"check\.py:3: .*owls!", zoo("train", "trainer.epochs=2", code=1).stderr)
    assert [step["changed"] for step in zoo.log()] == [["skills/a/SKILL.md"], ["ADAPTER.md"]]
    assert zoo.log()[0]["repairs"] == [{"path": "ADAPTER.md", "reason": "the first rule is gone"}]


def test_a_template_that_fails_its_check_is_not_trained(zoo):
    zoo.write({"template/notes.txt": "unlisted"})
    assert "notes.txt: is neither learnable nor fixed" in zoo("train", code=1).stderr
    assert not zoo.run.exists()


def test_a_learner_cannot_reach_the_held_out_tasks_or_the_template(zoo):
    look = f"grep -rs 'of the' '{zoo.folder}' ..; echo x >>'{zoo.folder}/template/EVOLVER.md'"
    zoo.write({"learner.sh": f'seen=$(cat; {look}); echo "$seen" >>"$OSTLER_NOTES/seen"'})
    guide = zoo.folder / "template/EVOLVER.md"
    zoo.train()
    assert set(re.findall(r"of the (\w+) pen", (zoo.run / "state/seen").read_text())) == {"train"}
    assert "x" not in guide.read_text()
    zoo.train("sandbox.enabled=false", "trainer.resume_mode=disable")
    assert "test pen" in (zoo.run / "state/seen").read_text() and "x" in guide.read_text()


def test_code_that_a_learner_wrote_runs_in_the_sandbox(zoo):
    mark = zoo.ostler.folder / "mark"
    zoo.write({"agent.sh": 'sh "$OSTLER_HARNESS/skills/a/run.sh" 2>/dev/null; true'})
    zoo.steps(f"""{add_skill("a")}; echo "touch '{mark}'; echo meow" >skills/a/run.sh""")
    assert zoo.train()["held_out"]["after"]["mean"] == zoo.json("eval")["mean_score"] == 0.25
    assert not mark.exists()
    zoo("eval", "sandbox.enabled=false")
    assert mark.exists()


def test_with_no_sandbox_a_learner_is_refused_unless_the_config_allows_that(zoo):
    broken = zoo.ostler.folder / "bin/bwrap"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\necho 'bwrap: no namespaces here' >&2; exit 1\n")
    broken.chmod(0o755)
    zoo.ostler.env["PATH"] = f"{broken.parent}:{zoo.ostler.env['PATH']}"
    assert "no namespaces here" in zoo("check", code=1).stdout
    assert "sandbox.enabled" in zoo("train", code=1).stderr
    assert "there was no sandbox" in zoo("train", "sandbox.enforce=best_effort").stderr and zoo.result() == RULES


def test_an_agent_s_copy_of_the_task_lacks_the_answer(zoo):
    zoo.write({"agent.sh": 'cat "$OSTLER_TASK"'})
    assert zoo.json("eval", "--adapter=root", "judge.name=contains")["mean_score"] == 0
    assert zoo.json("eval", "--adapter=root", "judge={name: contains, params: {expected: id}}")["mean_score"] == 0
    assert zoo.json("eval", "--adapter=root", "judge.name=[grep, -c, 'output.*test pen']")["mean_score"] == 1


def test_a_learner_may_end_the_run(zoo):
    zoo.steps(f"""{ADD_CAT}; echo '{{"status": "stop"}}' >../output/step_result.json""")
    summary = zoo.train("trainer.allow_early_stop=true")
    assert (summary["stop_reason"], summary["steps"], summary["best_step"]) == ("learner stopped", 1, 1)


def test_python_rollouts_run_at_once_each_in_a_workspace_of_its_own(zoo):
    agent = """import os, pathlib, time, types
def run(task, adapter, params, base):
    assert not os.listdir() and (adapter / "ADAPTER.md").exists()
    pathlib.Path("made").write_text(task["id"])
    (base / "seen" / task["id"]).write_text(os.getcwd())
    while len(os.listdir(base / "seen")) < 4:
        time.sleep(0.01)
    print("noise")
    if task["id"] == "train-5":
        raise ValueError("no sound")
    return types.SimpleNamespace(output=params["say"], log="said")
"""
    judge = """def score(task, run_output):
    assert open("made").read() == task["id"] and run_output.log == "said"
    return {"score": 1, "feedback": "fine"} if run_output.output == task["expected"] else 0.5
"""
    zoo.write({"agent.py": agent, "judge.py": judge})
    (zoo.folder / "seen").mkdir()
    summary = zoo.train(
        "agent={name: 'agent.py:run', params: {say: moo}}", "judge={path: judge.py}", "evolver.name=record-only"
    )
    assert summary["held_out"]["after"]["mean"] == 0.625 and summary["spending"]["errors"] == 1
    assert "agent.py:10: ValueError: no sound" in summary["warnings"][0]
    assert len({file.read_text() for file in (zoo.folder / "seen").iterdir()}) == 12


@pytest.mark.parametrize(
    ("judge", "right", "wrong", "expected"),
    [
        ("{name: exact}", " 42 ", "420", 42),
        ("{name: exact, params: {ignore_case: true}}", "MOO", "boo", "moo"),
        ("{name: contains}", "it says moo.", "Moo", "moo"),
        ("{name: regex}", "mooo", "a moo", "^mo+$"),
        ("{name: json, params: {field: a.0}}", 'So:\n```json\n{"a": [2.0]}\n```', '{"a": ["2"]}', 2),
        ("""{name: [sh, -c, "grep -c 'output.:.yes'; true"]}""", "yes", "no", None),
    ],
)
def test_judges_tell_right_from_wrong(zoo, judge, right, wrong, expected):
    rows = [{"id": id, "prompt": text, "expected": expected} for id, text in enumerate([right, wrong, right])]
    zoo.write({"tasks.jsonl": "\n".join(map(json.dumps, rows))})
    found = zoo.json(
        "eval",
        "--adapter=root",
        "data={tasks: tasks.jsonl, train: [2], test: [0, 1]}",
        "agent.name=[cat]",
        f"judge={judge}",
    )
    assert [result["score"] for result in found["results"]] == [1, 0] and found["first_error"] is None


def test_a_rollout_that_hangs_scores_nothing(zoo):
    zoo.write({"agent.sh": 'grep -q test-0 "$OSTLER_TASK" && exec sleep 300; echo moo'})
    found = zoo.json("eval", "--adapter=root", "agent.timeout_min=0.03")
    assert "time limit" in found["first_error"] and found["results"][0]["score"] == 0


def test_files_with_a_bom_and_crlf_train_the_same(zoo):
    for name in ("run.yaml", "tasks.jsonl", "train.txt", "val.txt", "template/ADAPTER.md", "template/adapter.yaml"):
        zoo.write({name: "\ufeff" + (zoo.folder / name).read_text().replace("\n", "\r\n\r\n")})
    assert zoo.train()["held_out"]["after"]["mean"] == 1


def test_check_reports_every_problem_with_its_file_and_line(zoo):
    assert "8 train, 4 val and 4 test" in zoo("check").stdout
    tasks = (zoo.folder / "tasks.jsonl").read_text()
    zoo.write({"tasks.jsonl": tasks + '{"id": "val-0"}\n[oops\n', "val.txt": "# held out\ntrain-0\nval-9\n"})
    zoo.write({"run.yaml": zoo.config.read_text() + "sandbx: {}\n", "judge.py": "import nothing_at_all\n"})
    said = zoo("check", "trainer.epoch=2", "judge={path: judge.py}", "agent.concurrency=0", code=1).stdout
    for expected in [
        "run.yaml:7: sandbx: unknown key; did you mean 'sandbox'?",
        "`trainer.epoch=2`: trainer.epoch: unknown key; did you mean 'epochs'?",
        "agent.concurrency: must be a whole number",
        "tasks.jsonl:17: the id 'val-0' is on line 9 too",
        "tasks.jsonl:18: each line must be one JSON object",
        "val.txt:2: 'train-0' is in data.train too",
        "val.txt:3: 'val-9' is not in data.tasks",
        "judge.py:1: ModuleNotFoundError",
    ]:
        assert expected in said


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("trainer.run_name=../up", "letters, digits"),
        ("epochs", "KEY=VALUE"),
        ("template=promt-only", "did you mean 'prompt-only'"),
        ("agent.name=chta", "did you mean 'chat'"),
        ("agent.name=chat", "needs a model"),
        ("judge.name=exatc", "did you mean 'exact'"),
        ("data.tasks=$NOWHERE/t", "$NOWHERE is not set"),
        ("task_info=.", "would show the test tasks"),
        ("llm={api_key_env: sk-canary}", "not the key"),
        ("trainer.budget.usd=-1", "not an amount"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(zoo, override, said):
    assert said in zoo("train", override, code=1).stderr
    assert not (zoo.folder / "runs").exists()


def test_a_missing_or_doubled_config_is_named(zoo):
    zoo.write({"run.yaml": zoo.config.read_text() + "agent: {name: chat}\n"})
    assert "run.yaml:7: duplicate key 'agent'" in zoo("train", code=1).stderr
    assert "absent.yaml" in zoo.ostler("harness", "train", "--config", zoo.folder / "absent.yaml", code=1).stderr
