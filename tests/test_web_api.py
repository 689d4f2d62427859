"""The HTTP API and the metrics. `Web` checks each answer against the OpenAPI document."""

import json
import shlex
import subprocess
from pathlib import Path

import openapi_spec_validator
from support import engines
from support.driver import until, usage_line
from support.web import HOSTILE, Web, register_acp

pytest_plugins = ["support.web", "support.metered"]

RATES = {"cost.rate.input": 1000, "cost.rate.output": 2000}


def spend(ostler, sequence, tokens, **more):
    ostler("agent", "send", "a", usage_line(sequence, tokens, 0, **more))


def texts(log):
    return [line["text"] for line in log["lines"] if line["stream"] == "agent-out"]


def test_the_document_is_valid_openapi(ostler, web):
    openapi_spec_validator.validate(web.document)
    assert json.loads(ostler("ui", "--openapi").stdout) == web.document


def test_an_agent_s_whole_life(ostler, web):
    manifest = str(ostler.adapter("a", "exec cat"))
    assert web("POST", "agents", {"name": "a", "manifest": manifest})["instance"]["state"] == "registered"
    for verb, state in [("start", "running"), ("pause", "paused"), ("resume", "running"), ("restart", "running")]:
        assert web("POST", f"agents/a/{verb}")["state"] == ostler.show("a")["state"] == state
    web("POST", "agents/a/send", {"text": "hello"})
    until(lambda: texts(web.get("agents/a/logs")) == ["hello"])
    assert web.get("agents") == ostler.json("agent", "list")
    assert web.get("agents/a")["instance"] == ostler.show("a")
    assert web("POST", "agents/a/stop", {"timeout_secs": 0})["state"] == "stopped"
    web("DELETE", "agents/a?delete=true")
    assert web.get("agents")["instances"] == [] and not ostler.home("a").exists()


def test_errors_have_a_status_and_say_what_is_wrong(ostler, web):
    ostler.register("abc", "exec cat")
    for method, path, body, status, words in [
        ("GET", "agents/abd", None, 404, "did you mean 'abc'"),
        ("GET", "agents/abd/logs/stream", None, 404, "no agent"),
        ("GET", "agents/..%2Fx", None, 400, "not a valid name"),
        ("GET", "agents/abc/logs?tial=1", None, 400, "tial"),
        ("GET", "agents/abc/logs?tail=100001", None, 400, "at most"),
        ("GET", "agents/abc/logs?after=x", None, 400, "place"),
        ("GET", "events/stream?after=999", None, 400, "past the newest"),
        ("GET", "report?by=modle", None, 400, "did you mean 'model'"),
        ("POST", "agents", {"name": "b", "manifest": "relative"}, 400, "absolute"),
        ("POST", "agents/abc/pause", None, 409, "it is registered"),
        ("POST", "agents/abc/send", b"{", 400, "JSON"),
        ("POST", "agents/abc/ask", {"message": "hi"}, 422, "does not take turns"),
        ("POST", "turns/1", "cancel", 404, "over"),
        ("PUT", "agents/abc/config/budget.dollars.daily", {"value": "$5"}, 422, "write it like 5"),
    ]:
        assert words in str(web(method, path, body, status)["error"]), path
    assert (web.status("GET", "nothing"), web.status("PUT", "agents")) == (404, 405)


def test_agents_get_the_environment_of_the_latest_ui_command_even_after_a_restart(ostler):
    ostler.register("a", 'echo "$COLOUR ${#KEY}"; exec cat', {"agent.KEY": "secret:SOURCE"})
    Web(ostler, env={"COLOUR": "bay"})
    web = Web(ostler, env={"COLOUR": "roan", "SOURCE": "canary-value"})
    Web(ostler, "--read-only")
    ostler.kill_daemon()
    ostler("agent", "list")
    web("POST", "agents/a/start")
    until(lambda: ostler.log("a", "agent-out") == ["roan 12"])
    assert [entry["value"] for entry in web.get("agents/a/config")["entries"]] == ["secret:****"]
    assert not any(b"canary-value" in file.read_bytes() for file in ostler.state.glob("ledger.db*"))


def test_a_limit_is_set_enforced_and_removed(ostler, web):
    ostler.start("a", "exec cat")
    fleet = web.stream("fleet/stream")
    assert next(fleet)["whole"]
    web("PUT", "agents/a/config/budget.tokens.daily", {"value": "10"})
    spend(ostler, 0, 10)
    [agent] = fleet.first(lambda update: update["agents"][0]["instance"]["state"] == "paused")["agents"]
    assert agent["attention"]["concern"] == "at-limit" and web.get("fleet")["agents"][0]["limits"] == agent["limits"]
    web("POST", "agents/a/resume", status=409)
    web("DELETE", "agents/a/config/budget.tokens.daily")
    assert web("POST", "agents/a/resume")["state"] == "running"


def test_calls_and_reports_are_the_command_line_s(ostler, web, metered):
    agent = metered()
    agent.send()
    assert agent.calls(1) == web.get("calls?agent=a&outcome=ok")["calls"]
    report = web.get("report?by=day,model&days=7")
    assert [(row["model"], row["records"]) for row in report["rows"]] == [("gpt-4o-mini", 1)]
    assert report["total"]["dollars"] == agent.show()["usage"]["cumulative_dollars"] > 0


def test_events_are_paged_streamed_and_resumed(ostler, web):
    lines = ostler.folder / "lines"
    lines.write_text("".join(usage_line(number, 1, 1) + "\n" for number in range(4100)))
    ostler.start("a", f"cat {lines}; exec cat")
    until(lambda: ostler.tokens("a")[0] == 4100)
    paged, after = [], 0
    while (page := json.load(web.open("GET", f"events?after={after}")))["events"]:
        paged, after = paged + page["events"], page["next"]
    assert paged == ostler.events() and web.get(f"events?after={after - 1}")["events"] == paged[-1:]
    live, history = web.stream(f"events/stream?after={after}"), web.stream("agents/a/events/stream?tail=1")
    assert next(history)["new_state"] == "running"
    ostler("agent", "pause", "a")
    assert next(live)["new_state"] == next(history)["new_state"] == "paused"
    ostler("agent", "resume", "a")
    for path in ["events/stream?after=0", "agents/a/events/stream"]:
        assert next(web.stream(path, headers={"last-event-id": live.id}))["new_state"] == "running"


def test_a_log_stream_outlasts_runs_and_can_be_searched_and_resumed(ostler, web):
    ostler.register("a", "echo Hay; echo oats; exec cat")
    stream = web.stream("agents/a/logs/stream?search=hAY")
    ostler("agent", "start", "a")
    assert texts(stream.first(texts)) == ["Hay"]
    ostler("agent", "restart", "a")
    assert texts(stream.first(texts)) == ["Hay"]
    ostler("agent", "send", "a", "more hay")
    resumed = web.stream("agents/a/logs/stream?search=hay", headers={"last-event-id": stream.id})
    assert texts(resumed.first(texts)) == ["more hay"]
    ostler("agent", "remove", "a", "--force")
    assert [text for log in stream for text in texts(log)] == ["more hay"]


def test_a_stalled_subscriber_holds_up_nobody(ostler, web):
    ostler.start("a", f"read _; yes {'x' * 999} | head -n 12000; exec cat", {"budget.tokens.daily": 5})
    stalled = [web.stream(path) for path in ["agents/a/logs/stream", "events/stream", "fleet/stream"]]
    ostler("agent", "send", "a", "go")
    spend(ostler, 0, 5)
    ostler.wait_for("a", "paused")
    assert web("POST", "agents/a/stop", {"timeout_secs": 0})["state"] == "stopped"
    assert stalled[1].first(lambda event: event["kind"] == "budget_breach")["limit"] == 5


def test_once_watchers_have_left_the_daemon_sleeps(ostler, web):
    ostler.start("a", "exec cat")
    spend(ostler, 0, 5)
    for path in ["agents/a/logs/stream", "agents/a/events/stream", "events/stream", "fleet/stream"]:
        web.stream(path).response.close()
    status = Path(f"/proc/{ostler.daemon()['pid']}/status")
    # Longer than the wait between two updates of a fading rate.
    quiet = f'a=$(grep ^voluntary {status}); sleep 6; [ "$a" = "$(grep ^voluntary {status})" ]'
    until(lambda: subprocess.run(quiet, shell=True, check=False).returncode == 0, 60)


def test_turns_are_taken_answered_and_cancelled(ostler, web):
    register_acp(ostler)
    assert web("POST", "agents/a/ask", {"message": HOSTILE, "session": "s"})["reply"] == HOSTILE
    assert web("POST", "agents/a/ask", {"message": "tool"})["reply"] == "id-reject_once"

    def react(turn, reaction):
        web("POST", turn.response.headers["location"].removeprefix("/api/v1/"), reaction)

    turn = web.stream("agents/a/turns", {"message": "tool"})
    question = turn.first(lambda update: "permission" in update)["permission"]
    react(turn, {"permit": {"id": question["id"], "allow": True}})
    assert {"text": "id-allow_once"} in list(turn) and turn.end["stop_reason"] == "end_turn"

    turn = web.stream("agents/a/turns", {"message": "until-cancelled"})
    turn.first(lambda update: "text" in update)
    react(turn, "cancel")
    assert list(turn) == [] and turn.end["stop_reason"] == "cancelled"

    web.stream("agents/a/turns", {"message": "until-cancelled"}).response.close()
    assert web("POST", "agents/a/ask", {"message": "free again"})["reply"] == "free again"


def test_an_engine_takes_turns_and_lists_its_callers(ostler, web):
    engines.register(ostler, engines.python(ostler, "echo", "say(result=sys.argv[1])"), name="a")
    assert web.get("agents/a")["takes_turns"]
    assert web("POST", "agents/a/ask", {"message": "hello"})["reply"] == "hello"
    ostler("peer", "add", "a", "bob", "--fingerprint", ostler("identity", "a").stdout.strip())
    ostler("policy", "allow", "a", "--caller", "bob", "ask")
    callers = web.get("agents/a/callers")
    assert (callers["peers"][0]["alias"], callers["rules"][0]["effect"]) == ("bob", "allow")


def test_promtool_accepts_the_metrics_and_they_are_the_ledger_s(ostler):
    scraper = Web(ostler, "--read-only")

    def scrape():
        text = scraper.open("GET", "/metrics").read().decode()
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
        samples = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
        return {name.replace('agent="a"', "a"): float(value) for name, _, value in samples}

    assert scrape() == {"ostler_agents": 0}
    line = shlex.quote(usage_line(0, 300, 100, model=HOSTILE))
    ostler.start("a", f"read _; printf '%s\\n' {line}; exec cat", RATES | {"budget.dollars.daily": 0.5})
    ostler("agent", "send", "a", "go")
    ostler.wait_for("a", "paused")
    expected = {
        'ostler_agent_state{a,state="paused"}': 1,
        'ostler_agent_state{a,state="running"}': 0,
        'ostler_agent_attention{a,concern="at-limit"}': 1,
        'ostler_tokens_total{a,direction="input"}': 300,
        "ostler_spend_dollars_total{a}": 0.5,
        'ostler_budget_limit{a,scope="daily",unit="dollars"}': 0.5,
        'ostler_budget_exhausted{a,scope="daily",unit="dollars"}': 1,
    }
    assert expected.items() <= scrape().items()
