"""Policy, budgets and rates at the door, `ostler call`, and served ACP agents."""

import contextlib
import http.client
import json
import select
import shlex
import socket
import socketserver
import subprocess
import sys
import threading

import pytest
from support.door import Door, events, message, reply, request, state
from support.driver import ROOT, until
from support.provider import Provider

pytest_plugins = ["support.door"]

AGENT = ["-SB", str(ROOT / "tests/support/acp_agent.py")]


@pytest.fixture
def provider(ostler):
    with Provider() as server:
        ostler("route", "add", "main", "--url", server.url + "/v1")
        yield server


@pytest.fixture
def modelled(ostler, provider, door):
    ostler("engine", "set", "a", "model", "main|gpt-4o-mini")
    return door


def audited(ostler, *words):
    return until(lambda: [line for line in ostler("events").stdout.splitlines() if all(it in line for it in words)])


def test_a_denial_wins_and_each_decision_is_audited(ostler, witness, door, alice):
    bob = door.pair("bob", may=None)
    door.policy("deny", "b*", "ask")
    door.policy("allow", "*", "ask")
    assert bob.refused("hello") == (403, -32000)
    assert reply(alice.ask("hello")) == "1: hello"
    assert "deny --caller b* ask" in door.policy("explain", "bob", "ask", code=None).stdout
    audited(ostler, '"bob"', '"deny"', '"ask"')
    audited(ostler, '"alice"', '"allow"', '"ask"')
    assert witness.starts() == ["hello"]


def test_a_denial_reaches_an_open_connection_its_streams_and_its_turns(witness, door, alice):
    connection, done = alice.connect(), alice.ask("one")
    assert "result" in alice.rpc("ListTasks", on=connection)
    stream = events(alice.stream("wait"))
    task = next(stream)["result"]["task"]
    alice.begin("queued", task["contextId"])
    until(lambda: "wait" in witness.starts())
    door.policy("deny", "alice", "ask")
    assert [event["error"]["code"] for event in stream] == [-32000]
    assert witness.left.wait(30)
    assert alice.rpc("SendMessage", on=connection, message=message("again"))["status"] == 403
    assert alice.refusal("GetTask", id=done["id"]) == (403, -32000)
    assert witness.starts() == ["one", "wait"]


def test_unpairing_closes_open_connections_and_spares_other_callers(ostler, witness, door, alice):
    bob, connection = door.pair("bob"), alice.connect()
    assert alice.fetch(on=connection).status == 200
    streams = [caller.stream("wait") for caller in (alice, bob)]
    until(lambda: len(witness.seen) == 2)
    ostler("peer", "remove", "a", "alice")
    with pytest.raises((http.client.IncompleteRead, OSError)):
        streams[0].read()
    with pytest.raises(OSError):
        alice.fetch(on=connection)
    assert witness.left.wait(30)
    witness.release.set()
    assert state(list(events(streams[1]))[-1]["result"]["statusUpdate"]) == "completed"


def test_a_listing_leaves_out_engines_that_the_caller_has_lost(ostler, witness, door, alice):
    ostler("engine", "add", "a", "fast", "--engine", witness.entry(ostler.folder, "fast"))
    kept, _ = alice.ask("one"), alice.ask("two", engine="fast")
    door.policy("deny", "alice", "ask", "fast")
    assert [task["id"] for task in alice.result("ListTasks")["tasks"]] == [kept["id"]]


def test_a_rate_limit_is_the_caller_s_own(ostler, witness, door, alice):
    ostler("peer", "limit", "a", "alice", "--rate", "2")
    task, _ = alice.ask("one"), alice.ask("two")
    refused = alice.rpc("SendMessage", message=message("three"))
    assert refused["status"] == 429 and 1 <= int(refused["headers"]["Retry-After"]) <= 60
    assert alice.result("GetTask", id=task["id"]) == task
    assert reply(door.pair("bob").ask("four")) == "1: four"
    assert witness.starts() == ["one", "two", "four"]


def test_cost_lands_on_the_task_the_caller_and_the_agent(ostler, modelled, alice):
    modelled.pair("bob")
    usage = alice.ask("model gpt-4o-mini")["metadata"]["usage"]
    assert (usage["inputTokens"], usage["outputTokens"], usage["microDollars"]) == (10, 20, 14)
    peers = ostler.json("peer", "list", "a")["peers"]
    assert {peer["alias"]: peer["usage"]["cumulative_output_tokens"] for peer in peers} == {"alice": 20, "bob": 0}
    assert ostler.tokens("a") == (10, 20, 0)


def test_a_caller_s_budget_stops_that_caller_alone_until_it_is_raised(ostler, provider, modelled, alice):
    bob = modelled.pair("bob")
    ostler("peer", "limit", "a", "alice", "--tokens", "200")
    for _ in range(20):
        if (answer := alice.rpc("SendMessage", message=message("model gpt-4o-mini")))["status"] != 200:
            break
    assert answer["status"] == 402
    assert 0 < sum(ostler.tokens("a")) <= 200
    assert reply(bob.ask("model gpt-4o-mini")) == "1: 200"
    modelled.restart_daemon()
    assert alice.refused("hello") == (402, -32000)
    ostler("peer", "limit", "a", "alice", "--tokens", "2000")
    assert reply(alice.ask("model gpt-4o-mini")) == "1: 200"


def test_a_model_rule_binds_the_turns_of_its_caller(provider, modelled, alice):
    bob = modelled.pair("bob")
    modelled.policy("allow", "bob", "model", "main|gpt-4o")
    assert [reply(caller.ask("model gpt-4o")) for caller in (alice, bob)] == ["1: 403", "1: 200"]
    assert len(provider.seen) == 1


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a door. `cut` drops them, and new ones wait until `open` is set."""

    daemon_threads = True

    def __init__(self, door):
        super().__init__(("127.0.0.1", 0), None)
        self.door, self.links, self.open = door, [], threading.Event()
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.open.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, near, _):
        self.open.wait()
        self.links.append(near)
        with socket.create_connection(("127.0.0.1", self.door.port)) as far, contextlib.suppress(OSError):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)

    def cut(self):
        self.open.clear()
        self.links.pop().shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def introduce(ostler, witness, door, url=None):
    """Registers `b`, which may call the door's agent and ask it."""
    ostler("agent", "register", "b", "--engine", witness.entry(ostler.folder))
    ostler("peer", "add", "b", "far", "--cert", door.cert, "--url", url or door.url)
    ostler("peer", "add", door.name, "b", "--fingerprint", ostler("identity", "b").stdout.strip())
    ostler("policy", "allow", "b", "--caller", "far", "call")
    door.policy("allow", "b", "ask")


def test_call_takes_turns_in_a_session_and_reports_failures(ostler, witness, door):
    introduce(ostler, witness, door)
    first = ostler.json("call", "b", "far", "one")
    assert first["reply"] == "1: one"
    assert ostler("call", "b", "far", "--session", first["session"], "two").stdout == "2: two\n"
    assert "exited with a failure" in ostler("call", "b", "far", "fail", code=1).stderr
    assert "refused" in ostler("call", "b", "far", "--session", "unknown", "x", code=2).stderr


def test_call_needs_both_policies_and_both_keys(ostler, witness, door):
    introduce(ostler, witness, door)

    def failure(peer="far"):
        done = ostler("call", "b", peer, "hello", code=None)
        assert done.returncode and not done.stdout
        return done.stderr

    ostler("peer", "add", "b", "impostor", "--cert", door.stranger().cert, "--url", door.url)
    assert "policy" in failure("impostor")
    ostler("policy", "allow", "b", "--caller", "impostor", "call")
    assert "not the one that was paired" in failure("impostor")
    door.policy("deny", "b", "ask")
    assert "the peer refused" in failure()
    ostler("peer", "remove", "a", "b")
    assert "does not know this agent's key" in failure()
    ostler("agent", "stop", "a")
    until(lambda: not door.is_open())
    assert "cannot reach the peer" in failure()
    assert witness.starts() == []


@pytest.fixture
def served(ostler):
    ostler("agent", "register", "a", "--kind", "acp")
    ostler.set("a", {"acp.command": sys.executable, "acp.args": shlex.join(AGENT)})
    return Door(ostler)


def workers(ostler):
    """The homes of the processes that have been started for callers."""
    return {pid.parent for pid in ostler.state.rglob("pid") if pid.parent != ostler.home("a")}


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_call_rejoins_its_task_after_a_dropped_connection(ostler, witness, served, ends_meanwhile):
    with Relay(served.start()) as relay:
        introduce(ostler, witness, served, relay.url)
        child = ostler.spawn("call", "b", "far", "gate open")
        assert child.stdout.readline() == "one\n"
        [home] = workers(ostler)
        relay.cut()
        if not ends_meanwhile:
            relay.open.set()
            until(lambda: relay.links)
        (home / "open").touch()
        b = served.agent("b")
        until(lambda: b.result("ListTasks", status="TASK_STATE_COMPLETED")["tasks"])
        relay.open.set()
        assert (child.stdout.read(), child.wait()) == ("two\nthree\n", 0)


def test_a_served_acp_agent_has_a_process_and_a_home_for_each_caller(ostler, served):
    alice, bob = served.start().pair("alice"), served.pair("bob")
    assert workers(ostler) == set()
    sessions = {caller: caller.ask(f"for-{caller.alias}")["contextId"] for caller in (alice, bob)}
    for caller, session in sessions.items():
        assert reply(caller.ask("history", session)) == f"for-{caller.alias};"
    heard = sorted((home / "heard.jsonl").read_text() for home in workers(ostler))
    assert sorted(("for-alice" in text, "for-bob" in text) for text in heard) == [(False, True), (True, False)]
    assert reply(alice.ask("spell HOME")) == "/ostler/home"
    assert bob.refused("history", sessions[alice]) == (200, -32602)


def test_a_served_acp_agent_streams_is_cancelled_and_fails_without_detail(ostler, served):
    alice = served.start().pair("alice")
    stream = (event["result"] for event in events(alice.stream("until-cancelled")))
    task = next(stream)["task"]
    assert next(stream)["artifactUpdate"]["artifact"]["parts"] == [{"text": "working\n"}]
    late = events(alice.open("POST", "/", request("SubscribeToTask", id=task["id"])))
    assert reply(next(late)["result"]["task"]) == "working\n"
    assert state(alice.result("CancelTask", id=task["id"])) == "canceled"
    crashed = alice.ask("crash", task["contextId"])
    assert state(crashed) == "failed"
    assert "oats" not in json.dumps(crashed) and str(ostler.folder) not in json.dumps(crashed)
    until(lambda: any("out of oats" in line for line in ostler.log("a")))
    assert reply(alice.ask("history", task["contextId"])) == "until-cancelled;crash;"
    assert alice.ask("count 17000")["metadata"]["failure"]["code"] == "output-limit"


def test_a_served_acp_agent_is_metered_for_each_caller(ostler, served):
    with Provider() as provider:
        served.start(config={"metering.upstream_base_url": provider.url})
        alice, bob = served.pair("alice"), served.pair("bob")
        addresses = {reply(caller.ask("spell OPENAI_BASE_URL")) for caller in (alice, bob)}
        assert len(addresses) == 2
        assert alice.ask("post /v1/chat/completions")["metadata"]["usage"]["outputTokens"] == 20
    peers = ostler.json("peer", "list", "a")["peers"]
    assert {peer["alias"]: peer["usage"]["cumulative_output_tokens"] for peer in peers} == {"alice": 20, "bob": 0}


def test_a_caller_s_process_is_ended_when_idle_and_its_session_goes_on(ostler, served):
    def processes():
        found = subprocess.run(["pgrep", "-fc", f"^[^ ]*python.* {ostler.folder}$"], capture_output=True, check=False)
        return int(found.stdout)

    ostler.set("a", {"acp.args": shlex.join([*AGENT, str(ostler.folder)])})
    alice = served.start(config={"serve.idle_secs": 1}).pair("alice")
    before, task = processes(), alice.begin("until-cancelled")
    until(lambda: reply(alice.result("GetTask", id=task["id"])))
    assert processes() == before + 1
    alice.result("CancelTask", id=task["id"])
    until(lambda: processes() == before)
    assert reply(alice.ask("history", task["contextId"])) == "until-cancelled;"


def test_a_paused_agent_refuses_turns_until_it_is_resumed(ostler, witness, alice):
    ostler("agent", "pause", "a")
    assert alice.refused("one") == (503, -32000)
    ostler("agent", "resume", "a")
    assert reply(alice.ask("two")) == "1: two" and witness.starts() == ["two"]
