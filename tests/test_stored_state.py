"""All that 0.2.0 stored opens whole, and the same with a newer version in it is refused and left alone.

`states/write.py` made the archive. It keeps its records forever and has no daily or monthly limit, so it does not age.
"""

import json
import re
import sqlite3
import tarfile
from contextlib import closing

import pytest
from support.door import Door, free_port, reply
from support.driver import ROOT, until
from support.harness_folders import snapshot
from support.training import RULES
from support.web import Web

pytest_plugins = ["support.cluster"]


@pytest.fixture
def facts(ostler):
    """Unpacks the archive, and gives what its writer saw."""
    with tarfile.open(ROOT / "tests/states/0.2.0.tar.gz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(ostler.folder)
    ostler.state.parent.mkdir()
    (ostler.folder / "state").rename(ostler.state)
    return json.loads((ostler.folder / "facts.json").read_text())


def like(found, stored):
    """`found`, less the fields that documents have gained since."""
    if isinstance(found, dict) and isinstance(stored, dict):
        return {key: like(found[key], stored[key]) for key in stored if key in found}
    if isinstance(found, list) and isinstance(stored, list) and len(found) == len(stored):
        return list(map(like, found, stored))
    return found


def query(ostler, statement):
    with closing(sqlite3.connect(ostler.state / "ledger.db")) as ledger, ledger:
        return ledger.execute(statement).fetchall()


def train(ostler, *words, **options):
    return ostler("harness", "train", "--config", ostler.folder / "my zoo/run.yaml", *words, **options)


def test_the_ledger_journals_reservations_pool_and_alert(ostler, facts):
    [lost] = ostler.json("calls", "--outcome", "lost")["calls"]
    assert (lost["instance"], lost["output_tokens"]) == ("pod", 100)
    for words, document in facts["printed"].items():
        assert like(ostler.json(*words.split()), document) == document, words
    assert like(ostler.events()[: len(facts["events"])], facts["events"]) == facts["events"]
    assert (ostler.tokens("lines"), ostler.show("lines")["usage"]["cumulative_dollars"]) == ((100, 20, 0), 600)
    assert ostler.tokens("pod") == (10 + lost["input_tokens"], 120, 0)
    assert [(pool["name"], pool["spent"]) for pool in ostler.json("pool", "list")["pools"]] == [("team", 120)]
    assert '"input_tokens": 100' in ostler.log("lines", "agent-out")[0]
    assert "engine: registered -> starting" in ostler.log("lines", "engine")

    assert "nobody home" in ostler("alert", "test", "desk", code=1).stderr
    ostler("alert", "add", "desk", "--", "sh", "-c", "cat >taken.tmp; mv taken.tmp taken", cwd=ostler.folder)
    until((ostler.folder / "taken").exists)
    assert json.loads((ostler.folder / "taken").read_text())["budget"]["observed"] == 120


def test_the_open_run_pod_setup_and_web_token(ostler, facts):
    until(lambda: ostler.log("pod").count("started with its first environment") == 2)
    ostler.wait_for("pod", "running")
    assert ostler("agent", "config", "get", "pod", "model", "--reveal").stdout == "a-made-up-key\n"
    assert Web(ostler, "--listen", free_port()).token == facts["token"]
    # With no record of its setup, the pod would begin a new run.
    service = ostler.spawn("daemon", "run", "--agent", ostler.folder / "pod", env={"OSTLER_SECRET_KEY": "another"})
    assert any("the daemon is running" in line for line in service.stderr)
    assert ostler.show("pod")["run_id"] == facts["run"]


def test_the_identity_sealed_store_sessions_and_tasks(ostler, facts):
    # This machine's `sh` is not the one that was sealed.
    ostler("engine", "seal", "server")
    held_by_callers = (ostler.folder / "server.pem").read_text()
    door = Door(ostler, "server").start()
    door.cert.write_text(held_by_callers)
    alice = door.agent("alice")
    assert like(alice.result("GetTask", id=facts["task"]["id"]), facts["task"]) == facts["task"]
    assert "a caller's first" in reply(alice.ask("again", facts["task"]["contextId"]))
    word, history = ostler("agent", "ask", "server", "again").stdout.split("\n", 1)
    assert (word, json.loads(history)[0]) == ("oats", {"role": "user", "content": "the owner's first"})


def test_the_training_run_and_the_deploy_record(ostler, facts):
    run, project = ostler.folder / "my zoo/runs/r", ostler.folder / "project"
    assert [step["status"] for step in ostler.json("harness", "log", run)["steps"]] == ["kept", "unchanged"]
    assert "+cat: meow" in ostler("harness", "diff", run).stdout
    assert "has finished" in train(ostler, code=1).stderr
    before = json.loads((run / "summary.json").read_text())
    (run / "summary.json").unlink()
    resumed = json.loads(train(ostler, "--json").stdout)
    assert (resumed["spending"]["rollouts"], resumed["held_out"]) == (
        before["spending"]["rollouts"],
        before["held_out"],
    )
    assert (run / "checkout/ADAPTER.md").read_text() == RULES

    assert RULES in (project / "AGENTS.md").read_text()
    ostler("harness", "undeploy", "--workspace", project)
    assert snapshot(project) == {"AGENTS.md": b"Our own rule.\n"}


def test_the_cluster_s_schema(ostler, facts, postgres, database):
    postgres.sql((ostler.folder / "cluster.sql").read_text(), database)
    (ostler.state / "database.sealed").unlink()
    ostler.env |= {"OSTLER_DATABASE_URL": postgres.url(database), "OSTLER_NODE": "second"}
    [pool] = ostler.json("pool", "show", "company")["pools"]
    assert (pool["spent"], pool["remaining"]) == (34, 8966)
    rows = ostler.json("report", "--cluster", "--all", "--by", "node,agent")["rows"]
    assert [(row["agent"], row["input_tokens"]) for row in rows if row["node"] == "first"] == [("far", 30)]


@pytest.mark.parametrize(
    "file, start, words",
    [
        ("reservations", b"\x05", "agent list"),
        ("database.sealed", b"\x02", "agent list"),
        ("stalls/server/store.sealed", b"\x02", "policy allow server --caller alice api"),
        ("stalls/lines/log/0000000000000000", b"V2", "agent logs lines"),
    ],
)
def test_a_newer_file_in_the_state_folder_is_refused_and_left_alone(ostler, facts, file, start, words):
    file = ostler.state / file
    stored = file.read_bytes()
    newer = start + stored[len(start) :]
    file.write_bytes(newer)
    assert "newer Ostler" in ostler(*words.split(), code=1).stderr
    ostler("daemon", "stop", code=None)
    until(lambda: not (ostler.state / "control.sock").exists())
    assert file.read_bytes() == newer
    file.write_bytes(stored)
    ostler(*words.split())


@pytest.mark.parametrize(
    "file, words",
    [
        ("my zoo/runs/r/journal.jsonl", ["harness", "train", "--config", "my zoo/run.yaml"]),
        ("my zoo/runs/r/summary.json", ["harness", "train", "--config", "my zoo/run.yaml"]),
        ("my zoo/runs/r/steps.jsonl", ["harness", "log", "my zoo/runs/r"]),
        ("pod/agent.json", ["daemon", "run", "--agent", "pod"]),
        ("*/state/stalls/pod/setup.json", ["daemon", "run", "--agent", "pod"]),
    ],
)
def test_a_newer_document_is_refused_and_left_alone(ostler, facts, file, words):
    [file] = ostler.folder.glob(file)
    newer = re.sub(rb'"schema_version": ?1', b'"schema_version":2', file.read_bytes())
    file.write_bytes(newer)
    error = ostler(*words, code=1, cwd=ostler.folder, env={"OSTLER_SECRET_KEY": "k"}).stderr
    assert file.name in error and "newer Ostler" in error
    assert file.read_bytes() == newer


def test_newer_sealed_values_in_the_ledger_are_refused_and_left_alone(ostler, facts):
    changes = [
        ("records", "body", "CAST(x'02' || substr(body, 2) AS BLOB)", "kind = 'session'"),
        ("alert_rules", "sealed", "CAST(x'02' || substr(sealed, 2) AS BLOB)", "true"),
        ("settings", "value", """'"02' || substr(value, 4)""", "key = 'web'"),
    ]

    def stored():
        return [query(ostler, f"SELECT {column} FROM {table} WHERE {rows}") for table, column, _, rows in changes]

    for table, column, newer, rows in changes:
        query(ostler, f"UPDATE {table} SET {column} = {newer} WHERE {rows}")
    before = stored()
    ostler("engine", "seal", "server")
    ostler("agent", "config", "unset", "server", "serve.listen")
    for words in ("agent ask server again", "alert test desk", "ui --json"):
        assert "newer Ostler" in ostler(*words.split(), code=1).stderr
    ostler("daemon", "stop")
    assert stored() == before
