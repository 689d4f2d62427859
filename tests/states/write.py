"""Writes tests/states/VERSION.tar.gz with the built binary: `PYTHONPATH=tests python tests/states/write.py`.

Run it once for each release, and never again for that version. Every key in the archive is made for it alone.
"""

import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

from support import driver, harness_folders, kube
from support.agents import ECHO, RATES, kill, spend
from support.canaries import tree
from support.door import Door
from support.driver import ROOT, Ostler, until
from support.metered import Caller
from support.postgres import Postgres
from support.provider import Provider
from support.training import Zoo

# Stored formats hold whole paths, so the archive is made in a folder whose name says nothing.
FOLDER = Path("/tmp/ostler-sample")
ACP_AGENT = r"""echo "started with $KEPT" >&2; echo "$OPENAI_BASE_URL" >url
while read -r line; do
  id=$(echo "$line" | sed 's/.*"id":\([^,]*\),.*/\1/')
  echo '{"jsonrpc":"2.0","id":'$id',"result":{"protocolVersion":1,"sessionId":"s","stopReason":"end_turn"}}'
done"""
# What these print does not depend on the day or the folder.
RECORDED = [
    *(
        "calls --outcome ok",
        "report --all --by agent,model,caller,day --agent lines",
        "route list",
        "retention",
        "pool list",
    ),
    *("agent config get lines", "policy list server", "peer list server", "api list server"),
]


def node(name):
    ostler = Ostler(FOLDER)
    ostler.state = FOLDER / name
    ostler.env |= {"PATH": "/usr/bin:/bin", "OSTLER_STATE_DIR": str(ostler.state), "TZ": "UTC"}
    return ostler


def usage_lines_pool_and_alert(ostler):
    ostler("pool", "create", "team", "--tokens", 5000)
    ostler("alert", "add", "desk", "--", "sh", "-c", "echo nobody home >&2; exit 1", cwd="/")
    limit = {"budget.pool": "team", "budget.tokens.cumulative": 100, "budget.breach_action": "stop"}
    ostler.start("lines", ECHO, RATES | limit)
    spend(ostler, "lines", 0, 100, 20)
    ostler.wait_for("lines", "stopped")
    until(lambda: ostler.json("alert", "list")["alerts"][0]["pending"])


def sealed_store_sessions_and_tasks(ostler):
    entry = {"file": "sh", "argsNew": ["-c", 'echo "$WORD"; cat "$OSTLER_HISTORY"'], "output": "text"}
    (FOLDER / "entry.json").write_text(json.dumps(entry | {"env": {"WORD": "oats"}}))
    ostler("agent", "register", "server", "--engine", FOLDER / "entry.json")
    ostler("agent", "register", "alice", "--engine", "text", "--file", "cat")
    door = Door(ostler, "server").start()
    # An agent's certificate never expires.
    alice = door.agent("alice")
    ostler("peer", "add", "server", "alice", "--cert", alice.cert)
    door.policy("allow", "alice", "ask")
    ostler("peer", "limit", "server", "alice", "--tokens", 900, "--rate", 30)
    ostler("api", "add", "server", "notes", "--upstream", "https://notes.example", "--header", "X-Key: secret:KEY")
    ostler("agent", "ask", "server", "the owner's first")
    task = alice.ask("a caller's first")
    ostler("agent", "stop", "server")
    for scrap in (alice.key, alice.cert, FOLDER / "entry.json"):
        scrap.unlink()
    return task


def training_run_and_deploy(ostler):
    zoo = Zoo(ostler)
    del ostler.env["OSTLER_PYTHON"]
    zoo.train()
    project = harness_folders.write(FOLDER / "project", {"AGENTS.md": "Our own rule.\n"})
    ostler("harness", "deploy", "--adapter", zoo.run / "checkout", "--workspace", project, "--host", "codex")


def pod_with_a_call_in_flight(ostler, provider):
    ostler("route", "add", "main", "--url", provider.url, "--key", "secret:KEY")
    ostler("agent", "register", "pod", "--kind", "acp")
    ostler.set("pod", {"acp.command": "sh", "acp.args": json.dumps(["-c", ACP_AGENT]), "metering.route": "main"})
    ostler.set("pod", {"model": "secret:KEY"})
    harness_folders.write(FOLDER / "pod", kube.one(kube.render(ostler, "pod"), "ConfigMap")["data"])
    env = {"OSTLER_SECRET_KEY": "a-made-up-key", "KEPT": "its first environment"}
    service = ostler.spawn("daemon", "run", "--agent", FOLDER / "pod", env=env)
    assert any("the daemon is running" in line for line in service.stderr)
    ostler.wait_for("pod", "running")
    ostler("agent", "ask", "pod", "hello")
    agent = Caller((ostler.home("pod") / "url").read_text().strip())
    assert agent.send().status == 200
    provider.hold(10, 20)
    agent.at_once(1)
    until(lambda: len(provider.seen) == 2 and ostler.json("calls")["calls"])


def database():
    with Postgres() as postgres:
        ostler = node("node")
        ostler.env |= {"OSTLER_DATABASE_URL": postgres.url(), "OSTLER_NODE": "first"}
        try:
            ostler("pool", "create", "company", "--tokens", 9000)
            ostler.start("far", ECHO, {"budget.pool": "company"})
            spend(ostler, "far", 0, 30, 4)
        finally:
            ostler.close()
        lines = postgres.dump().splitlines(keepends=True)
    shutil.rmtree(ostler.state)
    (FOLDER / "cluster.sql").write_text("".join(line for line in lines if not line.startswith(("\\", "--"))))


def cut_power(ostler):
    status = ostler.daemon()
    roots = [status["pid"], status["launcher_pid"], *(child.pid for child in ostler.children)]
    kill(*{pid for root in roots for pid in tree(root)})


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False) if member.isfile() or member.isdir() else None


def main():
    FOLDER.mkdir()
    program = driver.BINARY = Path(shutil.copy(driver.BINARY, FOLDER))
    ostler = node("state")
    version = ostler("--version").stdout.split()[1].partition("+")[0]
    try:
        database()
        ostler("retention", "forever")
        ostler("secret", "set", "KEY", input="a-made-up-key")
        usage_lines_pool_and_alert(ostler)
        facts = {"task": sealed_store_sessions_and_tasks(ostler)}
        training_run_and_deploy(ostler)
        facts["token"] = ostler.json("ui", "--listen", 7070)["token"]
        with Provider() as provider:
            pod_with_a_call_in_flight(ostler, provider)
            facts |= {
                "run": ostler.show("pod")["run_id"],
                "events": ostler.events(),
                "printed": {it: ostler.json(*it.split()) for it in RECORDED},
            }
            ostler("agent", "list", env={"OSTLER_DATABASE_URL": "postgres://nobody@%2Fnowhere/ostler"})
            cut_power(ostler)
        program.unlink()
        (FOLDER / "facts.json").write_text(json.dumps(facts, indent=1))
        for file in filter(Path.is_file, FOLDER.rglob("*")):
            for own in (ROOT, sys.prefix, f"{Path.home()}/"):
                assert os.fsencode(own) not in file.read_bytes(), f"{file} holds {own}"
        with tarfile.open(ROOT / f"tests/states/{version}.tar.gz", "x:gz") as archive:
            archive.add(FOLDER, ".", filter=anonymous)
    finally:
        if program.exists():
            ostler.close()
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    main()
