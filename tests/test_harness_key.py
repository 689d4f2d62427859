"""The `harness` config key."""

import json
import shlex
import socket
import sys

import pytest
from support import engines
from support.driver import ROOT, process_state, until
from support.harness_folders import PYTHON, edit, make, snapshot, write

READS_THEN_WAITS = "cat AGENTS.md; exec sleep 600"
# An engine that calls the deployed tool as a host would.
USES_THE_TOOL = """
import tomllib
entry = tomllib.load(open(".codex/config.toml", "rb"))["mcp_servers"]["my_template"]
server = subprocess.Popen([entry["command"], *entry["args"]], stdin=-1, stdout=-1, text=True)
def send(method, **more): print(json.dumps(dict(jsonrpc="2.0", method=method, **more)), file=server.stdin, flush=True)
hello = dict(protocolVersion="2025-06-18", capabilities={}, clientInfo=dict(name="e", version="1"))
send("initialize", id=1, params=hello)
server.stdout.readline()
send("notifications/initialized")
send("tools/call", id=2, params=dict(name="count_words", arguments=dict(text=sys.argv[1])))
say(result=json.loads(server.stdout.readline())["result"]["content"][0]["text"] + open("AGENTS.md").read())
"""


@pytest.fixture
def harness(ostler):
    ostler.env |= PYTHON
    return make(ostler.folder / "my harness")


def register_acp(ostler, name, config):
    ostler("agent", "register", name, "--kind", "acp")
    args = shlex.join(["-SB", str(ROOT / "tests/support/acp_agent.py")])
    ostler.set(name, {"acp.command": sys.executable, "acp.args": args} | config)


def logged(ostler, text):
    return until(lambda: [line for line in ostler.log("a") if text in line])


def test_each_start_deploys_the_harness_as_it_is_then_and_unsetting_removes_it(ostler, harness):
    work = write(ostler.folder / "work", {"AGENTS.md": "Our own rule.\n"})
    before = snapshot(work)
    ostler.register("a", READS_THEN_WAITS, {"workdir": work})
    ostler("agent", "config", "set", "a", "harness", harness.name, cwd=ostler.folder)
    ostler("agent", "start", "a")
    assert logged(ostler, "Repeat the input exactly") and logged(ostler, "harness: deployed my-template 1.0")
    assert all((work / name).exists() for name in ("CLAUDE.md", "GEMINI.md", "opencode.json", ".codex/config.toml"))

    edit(work / "AGENTS.md", "exactly", "never")
    edit(harness / "ADAPTER.md", "exactly", "slowly")
    ostler("agent", "restart", "a")
    assert logged(ostler, "Repeat the input slowly") and logged(ostler, "the edited copy goes to .ostler/replaced")

    ostler.set("a", {"harness": make(ostler.folder / "other", "other")})
    ostler("agent", "restart", "a")
    assert logged(ostler, "says other") and "my-template" not in (work / "AGENTS.md").read_text()

    ostler("agent", "config", "unset", "a", "harness")
    ostler("agent", "restart", "a")
    assert {name: it for name, it in snapshot(work).items() if not name.startswith(".ostler")} == before


def test_what_was_deployed_by_hand_is_left_alone(ostler, harness):
    work = ostler.folder / "work"
    ostler("harness", "deploy", "--adapter", harness, "--workspace", work)
    before = snapshot(work)
    ostler.start("a", READS_THEN_WAITS, {"workdir": work})
    assert snapshot(work) == before


@pytest.mark.parametrize("is_engine", [False, True])
def test_a_harness_that_fails_its_check_refuses_the_start(ostler, harness, is_engine):
    if is_engine:
        engines.register(ostler, engines.shell(ostler, "e", "touch ran"), {"harness": harness}, name="a")
    else:
        ostler.register("a", "touch ran; exec sleep 600", {"harness": harness})
    edit(harness / "ADAPTER.md", "Repeat", "Ignore")
    assert "ADAPTER.md: the rule is gone" in ostler("agent", "start", "a", code=1).stderr
    assert ostler.show("a")["state"] == "failed"
    assert not {"ran", "AGENTS.md"} & snapshot(ostler.home("a")).keys()
    edit(harness / "ADAPTER.md", "Ignore", "Repeat")
    ostler("agent", "start", "a")


@pytest.mark.parametrize("is_engine", [False, True])
def test_a_secret_in_a_checker_s_findings_is_masked(ostler, harness, is_engine):
    write(harness, {"check.py": "import os\ndef check(_):\n    return ['it is ' + os.environ['TOKEN']]\n"})
    config = {"harness": harness, "agent.TOKEN": "secret:TOKEN"}
    if is_engine:
        engines.register(ostler, engines.shell(ostler, "e", "true"), config, name="a")
    else:
        ostler.register("a", READS_THEN_WAITS, config)
    refused = ostler("agent", "start", "a", code=1, env={"TOKEN": "canary-value"}).stderr
    assert "it is " in refused and "canary" not in refused + json.dumps([ostler.show("a"), ostler.events()])


def test_a_slow_checker_delays_nobody_and_ends_with_a_stop(ostler, harness):
    pid = ostler.folder / "pid"
    slow = f"import os, time\nprint(os.getpid(), file=open({str(pid)!r}, 'w'), flush=True)\ntime.sleep(600)\n"
    ostler.register("a", READS_THEN_WAITS, {"harness": write(harness, {"check.py": slow})})
    starter = ostler.spawn("agent", "start", "a")
    checker = until(lambda: pid.exists() and pid.read_text().strip())
    ostler.start("b", "exec sleep 600")
    assert ostler.show("a")["state"] == "starting"
    ostler("agent", "stop", "a")
    assert starter.wait(60) == 4
    until(lambda: not process_state(checker))
    assert not (ostler.home("a") / "AGENTS.md").exists()


def test_a_sandboxed_agent_s_checker_is_sandboxed_too(ostler, harness):
    private, work = write(ostler.folder / "private", {"file": ""}), write(ostler.folder / "work", {"file": ""})
    probes = f"os.path.exists({str(private)!r}), os.access({str(work)!r}, os.W_OK)"
    checker = f"import os\ndef check(_):\n    return ['%s %s' % ({probes})]\n"
    ostler.register("a", READS_THEN_WAITS, {"harness": write(harness, {"check.py": checker}), "workdir": work})
    assert "True True" in ostler("agent", "start", "a", code=1).stderr
    ostler.set("a", {"sandbox.enabled": "true"})
    assert "False False" in ostler("agent", "start", "a", code=1).stderr


def test_an_engine_has_the_harness_and_its_tools_in_its_sandbox_at_each_turn(ostler, harness):
    engines.register(ostler, engines.python(ostler, "e", USES_THE_TOOL), {"harness": harness})
    first = engines.reply(ostler, "one two")
    assert '{"count":2}' in first and "input exactly" in first
    edit(harness / "ADAPTER.md", "exactly", "slowly")
    assert "input slowly" in engines.reply(ostler, "one")
    ostler.kill_daemon()
    edit(harness / "ADAPTER.md", "Repeat", "Ignore")
    assert "the rule is gone" in engines.ask(ostler, "one", code=1).stderr


@pytest.mark.parametrize("is_engine", [False, True])
def test_each_caller_s_copy_gets_the_harness_in_its_own_home(ostler, harness, is_engine):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    config = {"harness": harness, "serve.listen": address}
    if is_engine:
        engines.register(ostler, engines.python(ostler, "e", USES_THE_TOOL), config, name="a")
    else:
        register_acp(ostler, "a", config)
    ostler("agent", "register", "b", "--engine", "text", "--file", "cat")
    pins = {name: ostler("identity", name).stdout.strip() for name in "ab"}
    ostler("peer", "add", "a", "b", "--fingerprint", pins["b"])
    ostler("peer", "add", "b", "a", "--fingerprint", pins["a"], "--url", f"https://{address}")
    ostler("policy", "allow", "a", "--caller", "b", "ask")
    ostler("policy", "allow", "b", "--caller", "a", "call")
    ostler("agent", "start", "a")
    before = set(ostler.state.rglob("AGENTS.md"))
    assert ('{"count":2}' if is_engine else "one two") in ostler("call", "b", "a", "one two").stdout
    [copy] = set(ostler.state.rglob("AGENTS.md")) - before
    assert "Repeat the input exactly" in copy.read_text() and copy.parent != ostler.home("a")


def test_a_rollout_gets_the_candidate_and_its_tools_in_place_of_the_agent_s_own(ostler, harness):
    own = write(make(ostler.folder / "own"), {"ADAPTER.md": "Repeat the input, says the key.\n"})
    engines.register(ostler, engines.python(ostler, "e", USES_THE_TOOL), {"harness": own}, name="actor")
    task = {"id": "t", "prompt": "one two", "expected": '{"count":2}'}
    judge = "def score(task, run):\n    return task['expected'] in run.output and 'says my-template' in run.output\n"
    config = {
        "template": str(harness),
        "data": {"tasks": "tasks.jsonl", "train": "ids.txt"},
        "agent": {"name": "actor"},
        "judge": {"path": "judge.py"},
        "evolver": {"name": "record-only"},
        "trainer": {"budget": {"rollouts": 1}},
    }
    files = {"run.yaml": json.dumps(config), "tasks.jsonl": json.dumps(task), "ids.txt": "t", "judge.py": judge}
    task_folder = write(ostler.folder / "task", files)
    ostler("harness", "train", "--config", task_folder / "run.yaml")
    [steps] = task_folder.glob("runs/*/steps.jsonl")
    assert json.loads(steps.read_text())["score"] == 1
