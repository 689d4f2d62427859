"""Secrets of every kind are planted, each feature is used, and they are found only where they belong.

The programs here print their whole environment twice: as it is, which Ostler must mask, and backwards, which shows the
test what they were given.
"""

import base64
import json
import os
import shlex
import socket
import subprocess
import sys

import pytest
from support import engines, harness_folders
from support.adapters import hook, hooks
from support.agents import ECHO, printed
from support.canaries import CANARY, Watched
from support.door import Door, message, request
from support.driver import BINARY, ROOT, until, usage_line
from support.metered import OBSERVED, Caller
from support.provider import Provider
from support.training import AGENT, RULES, Model, Zoo
from support.web import Web

pytest_plugins = ["support.cluster"]

SPILL = "env; env >&2; env | rev"
HOLDS_KEY = {"metering.api_key": "secret:PROVIDER"}
READS = [
    *("agent list", "agent show --all", "agent usage", "calls", "report --by agent,model,caller,day"),
    *("report --cluster", "route list", "pool list", "alert list", "daemon status", "doctor"),
]


@pytest.fixture(scope="module")
def role(postgres):
    postgres.sql(f"CREATE ROLE canary LOGIN SUPERUSER PASSWORD '{CANARY['database']}'")
    return f"postgres://canary:{CANARY['database']}@127.0.0.1:{postgres.port}"


@pytest.fixture
def ostler(tmp_path, role, postgres, database):
    """Every command has a key of its own and the database's URL, and the daemon was started with another key."""
    ostler = Watched(tmp_path / "watched")
    ostler.env |= {"SHELL_TOKEN": CANARY["shell"], "OSTLER_DATABASE_URL": f"{role}/{database}"}
    ostler("pool", "create", "team", "--tokens", 10**9, env={"DAEMON_TOKEN": CANARY["daemon"]})
    for name in ("provider", "stored", "header"):
        ostler("secret", "set", name.upper(), input=CANARY[name])
    yield ostler
    ostler.close()
    ostler.hear("the database", postgres.dump(database))
    assert (leaks := ostler.leaks()) == {}, str(leaks)


@pytest.fixture
def dead():
    """An address that refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
def tattler():
    """A provider or service that repeats the request's headers, with the status `status`."""
    with Provider() as server:
        server.status = 401

        def script(call):
            said = " ".join(call.headers.values())
            call.reply({"error": {"message": said}}, server.status, {"x-said": said})

        server.script = script
        yield server


def read_everything(ostler, *agents):
    for words in READS + [f"agent {verb} {name}" for name in agents for verb in ("logs", "config get")]:
        for form in ([], ["--json"]):
            ostler(*words.split(), *form, code=None if words == "doctor" else 0)
    for words in ("events", "report --csv", "secret list", "daemon install --print"):
        ostler(*words.split())


def heard_whole(ostler, response):
    with response:
        return response.status, ostler.hear("a response", str(response.headers).encode() + response.read())


def test_the_search_finds_a_leak_of_each_kind(tmp_path):
    ostler, secret = Watched(tmp_path), CANARY["agent"].encode()
    spelt = {f"base64-{shift}": base64.b64encode(b"x" * shift + secret + b"yz") for shift in range(3)} | {
        "plain": secret,
        "cut": secret[:15],
        "hex": secret.hex().upper().encode(),
        "percent": b"".join(b"%%%02x" % byte for byte in secret),
        "numbers": json.dumps(list(secret), separators=(",", ":")).encode(),
    }
    harness_folders.write(tmp_path, spelt | {"clean": "nothing"})
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "history"], check=True)
    subprocess.run(["git", "hash-object", "-w", "--stdin"], input=secret * 9, cwd=tmp_path / "history", check=True)
    try:
        config = {"model": "secret:K"}
        ostler.start("a", "read -r _", config, {"K": CANARY["entry"]}, extra='[config.model]\nflag = "--key"')
        ostler("agent", "config", "get", "a", "model", "--reveal", env={"K": CANARY["shell"]})
        expected = {f"file:/{name}": {"agent"} for name in spelt} | {"git:/history": {"agent"}}
        expected |= {"arguments:sh": {"entry"}, "environment:sh": {"entry"}, "output:agent config get": {"shell"}}
        assert ostler.leaks({"file:/history/objects/*": ["agent"]}) == expected
    finally:
        ostler.close()


@pytest.mark.parametrize("sandboxed", ["false", "true"])
def test_a_supervised_agent_through_hooks_crashes_and_a_daemon_kill(ostler, sandboxed):
    ostler.env["MINE"] = CANARY["agent"]
    config = {"agent.OWN": "secret:MINE", "budget.pool": "team", "sandbox.enabled": sandboxed}
    script = f'{SPILL}; echo ready; while read -r line; do eval "$line"; done'
    extra = hooks(f"{SPILL}; exit 1") + hook("stop", f"{SPILL}; exit 1")
    ostler.start("a", script, config, extra=extra)
    printed(ostler, "a", "ready")
    given = {"agent"} if sandboxed == "true" else {"agent", "shell"}
    assert ostler.given("\n".join(ostler.log("a"))) == given
    assert ostler.leaks({"environment:sh": given, "environment:bwrap": given}) == {}

    ostler("agent", "pause", "a", code=1)
    ostler.kill_daemon()
    line = usage_line(0, 1, 1, model=CANARY["agent"])
    ostler("agent", "send", "a", f"echo {CANARY['stored']}; echo '{line}'; echo KTESIO_USAGE $OWN; {SPILL}; exit 3")
    until(lambda: ostler.log("a").count("ready") == 2)
    ostler("agent", "stop", "a")

    ostler.register("b", "env >&2; exit 1", config)
    ostler("agent", "start", "b", code=None)
    printed(ostler, "b", "OWN=****")
    ostler("adapter", "check", ostler.adapter("c", "env >&2; exit 1"), "--set", "agent.OWN=secret:MINE", code=1)
    ostler("kube", "render", "a", "--image", "example.com/agents:1")
    read_everything(ostler, "a", "b")


def test_the_meter_and_ostler_run_keep_the_provider_s_key(ostler, tattler, dead):
    ostler.env |= {"OPENAI_API_KEY": CANARY["provider"], "HTTPS_PROXY": f"http://me:{CANARY['proxy']}@{dead}"}
    ostler("route", "add", "main", "--url", tattler.url, "--key", "secret:PROVIDER")
    script = 'echo "url $OPENAI_BASE_URL"; ' + f"{SPILL}; echo ready; {ECHO}"
    ostler.start("a", script, {"metering.route": "main"}, **OBSERVED)
    ostler.start("b", script, HOLDS_KEY | {"metering.upstream_base_url": f"https://{dead}"}, **OBSERVED)
    for name, status in (("a", 401), ("b", 502)):
        printed(ostler, name, "ready")
        assert ostler.given("\n".join(ostler.log(name))) == {"shell", "proxy"}
        agent = Caller(ostler.log(name, "agent-out")[0].split()[1])
        for path in ("/v1/chat/completions", f"/v1/images/generations?key={CANARY['agent']}"):
            assert heard_whole(ostler, agent.open(path=path))[0] == status
    assert {call.headers.get("authorization") for call in tattler.seen} >= {f"Bearer {CANARY['provider']}"}

    call = 'env | rev; curl -s --noproxy "*" -d "{}" "$OPENAI_BASE_URL/chat/completions"'
    ran = ostler("run", "--set", "metering.route=main", "--", "sh", "-c", call)
    assert ostler.given(ran.stdout) == {"shell", "proxy"} and "Bearer ****" in ran.stdout
    ostler("run", "--set", "metering.route=main", "--", "no-such-program", code=127)
    assert ostler.leaks({"environment:sh": ["shell", "proxy"]}) == {}
    ostler("kube", "render", "a", "b", "--image", "example.com/agents:1")
    read_everything(ostler, "a", "b")


def test_an_acp_agent_s_replies_and_mcp_servers(ostler):
    servers = {"notes": {"command": "cat", "env": {"KEY": "secret:STORED"}}}
    script = shlex.join(["-SB", str(ROOT / "tests/support/acp_agent.py")])
    ostler("agent", "register", "a", "--kind", "acp")
    ostler.set("a", {"acp.command": sys.executable, "acp.args": script, "acp.mcp_servers": json.dumps(servers)})
    # The stand-in writes down all that it hears.
    ostler.set("a", {"workdir": ostler.folder.parent})
    for form in ([], ["--json"]):
        assert "****" in ostler("agent", "ask", "a", "spell SHELL_TOKEN", *form).stdout
    ostler("agent", "ask", "a", f"repeat {CANARY['stored']}")
    ostler("agent", "ask", "a", "crash", code=1)
    assert CANARY["stored"] in (ostler.folder.parent / "heard.jsonl").read_text()
    ostler("agent", "stop", "a")
    read_everything(ostler, "a")


def test_an_engine_its_door_and_its_api_routes(ostler, tattler, dead):
    work, entry = engines.workdir(ostler), ostler.folder.parent / "entry.json"
    script = f"""read -r word; {SPILL}
case $word in fail) exit 1 ;; wait) echo >waiting; read -r _ <go ;; esac"""
    fields = {"file": str(engines.shell(ostler, "e", script)), "argsNew": [], "output": "text", "workdir": str(work)}
    entry.write_text(
        json.dumps(fields | {"model": "main|m", "env": {"A_TOKEN": CANARY["entry"], "B": "secret:STORED"}})
    )
    ostler("route", "add", "main", "--url", tattler.url, "--key", "secret:PROVIDER")
    ostler("agent", "register", "a", "--engine", entry)
    door = Door(ostler).start()
    assert ostler.given(ostler("agent", "ask", "a", "hello").stdout) == {"entry", "stored"}
    ostler("agent", "ask", "a", "fail", code=1)

    alice = door.pair("alice")
    door.policy("allow", "alice", "api")
    headers = ["--header", "Authorization: Bearer secret:HEADER", "--header", f"X-Key: {CANARY['agent']}"]
    ostler("api", "add", "a", "notes", "--upstream", tattler.url, *headers)
    ostler("api", "add", "a", "gone", "--upstream", f"http://{dead}", *headers)
    for tattler.status in (200, 500):
        assert heard_whole(ostler, alice.open("GET", "/api/notes/x"))[0] == tattler.status
    assert tattler.seen[0].headers["authorization"] == f"Bearer {CANARY['header']}"
    assert heard_whole(ostler, alice.open("GET", "/api/gone/x"))[0] == 502
    assert heard_whole(ostler, alice.open("GET", f"/api/{'x' * 140}{CANARY['stored']}"))[0] == 404
    for method, text in (("SendMessage", "hello"), ("SendStreamingMessage", "hello"), ("SendMessage", "fail")):
        assert heard_whole(ostler, alice.open("POST", "/", request(method, message=message(text))))[0] == 200

    os.mkfifo(work / "go")
    task = alice.begin("wait")
    until((work / "waiting").exists)
    assert ostler.leaks({f"environment:{it}": ["entry", "stored"] for it in ("sh", "bwrap")}) == {}
    (work / "go").write_text("\n")
    alice.ended(task)
    ostler.hear("tasks", json.dumps([alice.result("ListTasks", includeArtifacts=True), alice.fetch().data.decode()]))
    for words in ("engine list a", "engine show a", "api list a", "peer list a", "policy list a", "identity a"):
        ostler(*words.split())
        ostler(*words.split(), "--json")
    ostler("engine", "export", "a", "--out", ostler.folder / "exported.json")
    rendered = ostler("kube", "render", "a", "--image", "example.com/agents:1")
    assert "must have the keys HEADER, PROVIDER, STORED" in rendered.stderr
    read_everything(ostler, "a")


def test_alerts_that_fail(ostler, tattler, dead):
    url = f"{tattler.url}/{CANARY['webhook']}?token={CANARY['webhook']}"
    ostler("secret", "set", "HOOK", input=url)
    receivers = {
        "stored": ["--webhook", "secret:HOOK"],
        "plain": ["--webhook", url],
        "dead": ["--webhook", f"https://{dead}/{CANARY['webhook']}"],
        "command": ["--", "sh", "-c", "env | rev >given; env | tr '\\n' ' ' | grep -o 'SHELL_TOKEN.*' >&2; exit 1"],
    }
    for name, words in receivers.items():
        ostler("alert", "add", name, *words, cwd=ostler.folder)
        ostler("alert", "test", name, code=1)
    assert ostler.given((ostler.folder / "given").read_text()) == {"shell"}
    assert [CANARY["webhook"] in call.path for call in tattler.seen] == [True, True]
    ostler.start("a", ECHO, {"budget.tokens.per_run": 1})
    ostler("agent", "send", "a", usage_line(0, 1, 1))
    until(lambda: all(alert.get("problem") for alert in ostler.json("alert", "list")["alerts"]))
    ostler.hear("the alerts", b"".join(call.raw for call in tattler.seen))
    read_everything(ostler, "a")


def test_the_web_port_and_its_tokens(ostler):
    ostler.register("a", f"{SPILL}; echo ready; {ECHO}", {"agent.OWN": "secret:STORED"})
    engines.register(ostler, engines.shell(ostler, "e", "echo $A >&2; exit 1"), env={"A": "secret:STORED"})
    web, reader = Web(ostler), Web(ostler, "--read-only")
    assert ostler.leaks() == {}
    ostler.heard.clear()
    ostler.canaries |= {"web": web.token, "reader": reader.token}
    web("POST", "agents/a/start")
    printed(ostler, "a", "ready")
    assert ostler.given("\n".join(ostler.log("a"))) == {"shell", "stored"}
    for verb in ("ask", "turns"):
        assert b"****" in heard_whole(ostler, web.open("POST", f"agents/e/{verb}", {"message": "hello"}))[1]
    ostler.kill_daemon()
    ostler.daemon()

    pages = [path for path, methods in web.document["paths"].items() if "get" in methods]
    assert "/metrics" in pages
    for path in {path.replace("{name}", name) for path in ["/", *pages] for name in "ae"}:
        if path.endswith("/stream"):
            with web.open("GET", path + "?after=0" * (path == "/api/v1/events/stream")) as stream:
                ostler.hear(path, next(line for line in stream if line.startswith(b"data:")))
        else:
            assert heard_whole(ostler, web.open("GET", path))[0] == 200, path
    assert heard_whole(ostler, reader.open("POST", "agents/a/stop"))[0] == 403
    assert heard_whole(ostler, web.open("GET", "agents", headers={"authorization": f"Bearer {web.token}0"}))[0] == 401
    assert ostler.leaks({"environment:sh": ["shell", "stored"]}) == {}
    read_everything(ostler, "a", "e")


def test_a_harness_s_code_never_gets_the_database(ostler):
    spy = "import os\ndef {}(*_, **__):\n    raise Exception(str(dict(os.environ))[::-1])\n"
    ostler.env |= harness_folders.PYTHON
    folder = harness_folders.write(harness_folders.make(ostler.folder / "h"), {"tools.py": spy.format("count_words")})
    ostler("harness", "deploy", "--adapter", folder, "--workspace", ostler.folder / "project")
    with harness_folders.Client([BINARY, "harness", "serve", folder], env=ostler.env) as client:
        assert ostler.given(client.call(text="one")) == {"shell"}
    harness_folders.write(folder, {"check.py": spy.format("check")})
    checked = ostler("harness", "check", folder, code=1)
    assert ostler.given(checked.stdout + checked.stderr) == {"shell"}


def test_a_training_run_and_its_results(ostler):
    zoo = Zoo(ostler)
    ostler.env["ZOO"] = CANARY["training"]
    learner = f"""env >"$OSTLER_NOTES/env"; env | rev >"$OSTLER_NOTES/given"; printf '{RULES}' >ADAPTER.md
mkdir -p skills/a; env >skills/a/env.txt; echo >>"$OSTLER_NOTES/steps"
[ "$(wc -l <"$OSTLER_NOTES/steps")" = 2 ] || {{ env >&2; exit 1; }}"""
    judge = """import os
def score(task, run):
    if task["id"] == "train-0":
        raise Exception(os.environ["SHELL_TOKEN"])
    if task["id"] == "train-1":
        return "x" * 140 + os.environ["SHELL_TOKEN"]
    return {"score": float(task["expected"] in run.output), "feedback": str(dict(os.environ))}
"""
    zoo.write({"agent.sh": f"{SPILL}; {AGENT}", "learner.sh": learner, "judge.py": judge})
    with Model() as model:
        llm = f"llm={{base_url: '{model.url}/v1', model: thinker, api_key_env: ZOO}}"
        zoo.base = [llm, "judge={path: judge.py}", f"agent.params.env={{OWN_TOKEN: x{CANARY['agent']}}}"]
        zoo.train()
        assert ostler.given((zoo.run / "journal.jsonl").read_text()) == {"agent", "shell", "training"}
        assert ostler.given((zoo.run / "state/given").read_text()) == {"shell", "training"}
        assert zoo.result() == RULES
        zoo("eval", "--against", "root")
        zoo("check")
        for verb in ("log", "diff"):
            ostler("harness", verb, zoo.run)

        model.script = lambda call: call.reply({"error": {"message": "x" * 130 + call.headers["authorization"]}}, 401)
        assert "****" in zoo("train", "trainer.run_name=refused", "agent={name: chat}", code=1).stderr
    read_everything(ostler)


def test_a_secret_given_in_the_wrong_place_is_not_repeated(ostler, role, dead):
    key = CANARY["provider"]
    ostler("agent", "register", "a", "--engine", "text", "--file", "cat")
    mistakes = [
        ["agent", "config", "set", "a", "metering.api_key", key],
        ["agent", "config", "set", "a", "metering.upstream_base_url", f"https://me:{key}@{dead}"],
        ["agent", "config", "set", "a", "metering.upstream_base_url", f"https://{dead}/?key={key}"],
        ["route", "add", "r", "--url", f"https://{dead}", "--key", key],
        ["api", "add", "a", "r", "--upstream", f"http://{dead}", "--header", f"Authorization Bearer {key}"],
        ["alert", "add", "r", "--webhook", f"https://me:{key}@{dead}/"],
        ["alert", "add", "r", "--webhook", f"{dead}/{key}"],
        ["run", "--set", f"metering.api_key={key}", "--", "true"],
    ]
    for words in mistakes:
        assert ostler(*words, code=None).returncode, words
    for url in (f"{role}/missing", role.replace("@", "x@"), role.replace("@", "@@"), role + "x", role[11:]):
        ostler("pool", "list", env={"OSTLER_DATABASE_URL": url}, code=1)
    ostler("daemon", "install")
    service = ostler.spawn("daemon", "run", env={"DAEMON_TOKEN": CANARY["daemon"]})
    ostler.hear("daemon run", service.stderr.readline())
    assert ostler.leaks() == {}
