"""The database's URL, TLS and schema."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trustme
from support.agents import ECHO
from support.driver import until
from support.postgres import PASSWORD

pytest_plugins = ["support.metered", "support.cluster"]
URL = "OSTLER_DATABASE_URL"


def test_nodes_that_start_together_make_the_schema_once_and_a_newer_one_is_refused(nodes, postgres, database):
    with ThreadPoolExecutor(5) as threads:
        five = nodes(5)
        list(threads.map(lambda node: node("pool", "create", node.name, "--tokens", 1), five))
    assert len(five[0].json("pool", "list")["pools"]) == 5
    assert postgres.sql("UPDATE ostler.cluster SET version = version + 1", database) == "UPDATE 1"
    assert "a newer Ostler" in five[0]("pool", "list", code=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("postgres://", "mysql://", "does not start with postgres://"),
        (PASSWORD, f"{PASSWORD}@x", "%40"),
        (PASSWORD, f"{PASSWORD}x", "password authentication failed"),
        ("@127.0.0.1:", "@127.0.0.1:x", "malformed"),
        ("/test", "/missing", "does not exist"),
    ],
)
def test_a_wrong_url_is_explained_and_harms_no_other_agent(nodes, old, new, said):
    (node,) = nodes(1)
    del node.env[URL]
    node("pool", "create", "team", "--tokens", 100)
    node.start("pooled", ECHO, {"budget.pool": "team"})
    wrong = {URL: node.url.replace(old, new)}
    for words in ["pool list", "pool create x --tokens 1", "report --cluster", "agent restart pooled"]:
        error = node(*words.split(), env=wrong, code=1).stderr
        assert said in error and PASSWORD not in error
    node.start("outside", ECHO, env=wrong)
    assert node.show("pooled")["state"] == "running" and not node.pool()["shared"]


def test_an_unreachable_database_refuses_only_what_needs_it(nodes):
    (node,) = nodes(1)
    node("pool", "create", "team", "--tokens", 100)
    node.register("pooled", ECHO, {"budget.pool": "team"})
    node.register("outside", ECHO)
    node("daemon", "stop")
    node.link.state = "refusing"
    error = node("agent", "start", "--all", code=1).stderr
    assert "the pool 'team'" in error and "the database at 127.0.0.1" in error and PASSWORD not in error
    assert [node.show(name)["state"] for name in ("outside", "pooled")] == ["running", "registered"]
    node.link.state = "up"
    node("agent", "start", "pooled")


def test_the_url_is_kept_sealed_and_a_local_pool_never_stands_in_for_a_shared_one(nodes, provider):
    node, other = nodes(2)
    del node.env[URL]
    node("pool", "create", "team", "--tokens", 1_000_000)
    agent = node.join(provider)
    assert agent.send().status == 200
    node("agent", "list", env={URL: node.url})
    until(lambda: agent.send().status == 402)
    other("pool", "create", "team", "--tokens", 5000)
    until(lambda: agent.send().status == 200)
    node.kill()
    assert node.pool()["shared"] and node.pool()["limit"] == 5000

    node.start("b", "env > env.tmp; mv env.tmp env; exec sleep 600", env={URL: node.url})
    until((node.home("b") / "env").exists)
    assert URL not in node("run", "--", "env", env={URL: node.url}).stdout
    pids = [node.daemon()["pid"], node.daemon()["launcher_pid"], node.show("b")["pid"]]
    files = [Path(f"/proc/{pid}/{part}") for pid in pids for part in ("cmdline", "environ")]
    files += filter(Path.is_file, node.state.rglob("*"))
    assert [file for file in files if PASSWORD.encode() in file.read_bytes()] == []


def test_a_node_stays_with_its_database_until_it_is_taken_out(nodes, postgres, database):
    (node,) = nodes(1)
    node("pool", "create", "team", "--tokens", 100)
    postgres.sql(f"CREATE DATABASE {database}b")
    another = {URL: f"{node.url}b"}
    assert "not the one that this node belongs to" in node("pool", "list", env=another, code=1).stderr
    del node.env[URL]
    assert node.pool()["shared"]
    node("daemon", "stop")
    (node.state / "database.sealed").unlink()
    assert node.json("pool", "list", env=another)["pools"] == []


def test_tls_is_used_and_verified_when_asked(nodes, provider, postgres, database, tmp_path):
    (node,) = nodes(1)
    trustme.CA().cert_pem.write_to_path(tmp_path / "stranger.pem")
    for query in [f"sslmode=verify-full&sslrootcert={tmp_path}/stranger.pem", "sslmode=verify-full"]:
        assert "certificate" in node("pool", "list", env={URL: f"{node.url}?{query}"}, code=1).stderr
    node.env[URL] = f"{node.url}?sslmode=verify-full&sslrootcert={postgres.folder}/roots.pem"
    node("pool", "create", "team", "--tokens", 100_000)
    assert node.join(provider).send().status == 200
    encrypted = (
        "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'ostler'"
    )
    assert postgres.sql(encrypted, database) == "t"
    for mode in ["require", "disable"]:
        node("pool", "list", env={URL: f"{node.url}?sslmode={mode}"})
