import json
import time
from http.server import BaseHTTPRequestHandler

import pytest
import trustme
from support.agents import ECHO, spend
from support.driver import BINARY, process_state, until, usage_line
from support.idle import sleeps
from support.provider import Provider

pytest_plugins = ["support.metered"]

WARN = {"budget.breach_action": "warn"}


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        alert = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status = self.server.status(alert)
        self.server.seen.append(alert | {"path": self.path, "key": self.headers["idempotency-key"], "status": status})
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Hook(Provider):
    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.RequestHandlerClass, self.status = Inbox, lambda _: 200

    def taken(self, count):
        until(lambda: sum(alert["status"] == 200 for alert in self.seen) >= count)
        return [alert for alert in self.seen if alert["status"] == 200]


@pytest.fixture
def hook():
    with Hook() as server:
        yield server


def listed(ostler, name):
    return next(rule for rule in ostler.json("alert", "list")["alerts"] if rule["name"] == name)


def settled(ostler, hook):
    """Each alert that the hook took, once one that was raised after them has come too. The rule must be `ops`."""
    name = f"last-{len(hook.seen)}"
    ostler.start(name, ECHO, {"budget.tokens.per_run": 1} | WARN)
    spend(ostler, name, 0, 1)
    until(lambda: any(alert["instance"] == name for alert in hook.seen) and not listed(ostler, "ops")["pending"])
    return [alert for alert in hook.taken(1) if not alert["instance"].startswith("last-")]


def test_a_breach_is_posted_once_and_earlier_ones_are_not(ostler, hook):
    ostler.start("a", ECHO, {"budget.tokens.per_run": 10} | WARN)
    spend(ostler, "a", 0, 10)
    ostler("alert", "add", "ops", "--webhook", hook.url + "?token=canary")
    ostler.set("a", {"budget.tokens.per_run": 20})
    for sequence in range(1, 4):
        spend(ostler, "a", sequence, 10)
    [alert] = settled(ostler, hook)
    assert (alert["path"], alert["key"]) == ("/?token=canary", alert["id"])
    assert (alert["kind"], alert["rule"], alert["instance"], alert["action"]) == ("breach", "ops", "a", "warn")
    assert alert["budget"] == {"scope": "per-run", "dimension": "tokens", "limit": 20, "observed": 20}
    assert "budget.tokens.per_run is used up" in alert["text"]
    assert "canary" not in ostler("alert", "list", "--json").stdout
    assert not [file for file in ostler.state.rglob("*") if file.is_file() and b"canary" in file.read_bytes()]


def test_each_share_is_told_once_for_a_limit_and_period_even_across_daemons(ostler, hook):
    ostler("alert", "add", "ops", "--webhook", hook.url, "--on", "50%,80%", "--on", "90%")
    ostler.start("a", ECHO, {"budget.tokens.per_run": 100})
    spend(ostler, "a", 0, 49)
    assert settled(ostler, hook) == []
    spend(ostler, "a", 1, 1)
    assert [alert["budget"]["observed"] for alert in settled(ostler, hook)] == [50]
    ostler.kill_daemon()
    spend(ostler, "a", 2, 5)
    assert len(settled(ostler, hook)) == 1
    spend(ostler, "a", 3, 40)
    assert len(settled(ostler, hook)) == 2
    ostler("agent", "restart", "a")
    spend(ostler, "a", 0, 60)
    assert [(alert["kind"], alert["percent"]) for alert in settled(ostler, hook)] == [
        ("share", n) for n in (50, 90, 50)
    ]


def test_a_share_is_told_for_calls_and_for_a_run_that_ends_at_once(ostler, hook, metered):
    ostler("alert", "add", "ops", "--webhook", hook.url, "--on", "1%")
    assert metered(tokens=3000).send().status == 200
    ostler.start("brief", f"echo '{usage_line(0, 60, 0)}'", {"budget.tokens.per_run": 100})
    assert sorted(alert["instance"] for alert in hook.taken(2)) == ["a", "brief"]


def test_a_crash_loop_is_told_once(ostler, hook):
    ostler("alert", "add", "ops", "--webhook", hook.url)
    ostler.start("a", "test -e ran || read go; touch ran; exit 3")
    ostler("agent", "send", "a", "go")
    until(lambda: ostler.show("a")["restart_count"] == 4, 60)
    [alert] = settled(ostler, hook)
    assert alert["kind"] == "crash-loop" and "3 failures in a row: the process exited" in alert["text"]


def test_an_alert_keeps_its_id_until_it_is_taken_and_a_dead_receiver_holds_up_no_other(ostler, hook):
    hook.status = lambda _: 503
    ostler("alert", "add", "hung", "--", "sh", "-c", "echo $$ > hung; exec sleep 300", cwd=ostler.folder)
    ostler("alert", "add", "ops", "--webhook", hook.url)
    ostler.start("a", ECHO, {"budget.tokens.per_run": 1})
    spend(ostler, "a", 0, 1)
    assert "503" in until(lambda: listed(ostler, "ops").get("problem")) and "503" in ostler("alert", "list").stderr
    ostler.kill_daemon()
    ostler("daemon", "stop")
    (ostler.folder / "hung").unlink(missing_ok=True)
    hook.status = lambda _: 200
    assert listed(ostler, "hung")["pending"] == 1
    assert len(settled(ostler, hook)) == 1
    assert len({alert["id"] for alert in hook.seen if alert["instance"] == "a"}) == 1
    pid = until(lambda: (ostler.folder / "hung").exists() and (ostler.folder / "hung").read_text().strip())
    assert "went with it: 2" in ostler("alert", "remove", "hung").stderr
    until(lambda: not process_state(pid))


def test_tries_back_off_and_an_alert_that_is_always_refused_lets_others_by(ostler, hook):
    times = []
    hook.status = lambda alert: times.append(time.monotonic()) or (400 if alert["instance"] == "a" else 200)
    ostler("alert", "add", "ops", "--webhook", hook.url)
    for name in "ab":
        ostler.start(name, ECHO, {"budget.tokens.per_run": 1})
        spend(ostler, name, 0, 1)
    assert [alert["instance"] for alert in hook.taken(1)] == ["b"]
    assert times[1] - times[0] >= 1 and times[2] - times[1] >= 2
    assert until(lambda: listed(ostler, "ops")["pending"] == 1)


def test_a_command_reads_the_alert_in_the_folder_and_environment_that_it_was_added_in(ostler):
    for name in "ab":
        ostler.start(name, ECHO, {"budget.tokens.per_run": 1} | WARN)
    script = f'cat >> "$INBOX"; "{BINARY}" agent stop b'
    ostler("alert", "add", "ops", "--agent", "b", "--", "sh", "-c", script, env={"INBOX": "in"}, cwd=ostler.folder)
    ostler.kill_daemon()
    for name in "ab":
        spend(ostler, name, 0, 1)
    ostler.wait_for("b", "stopped")
    assert [json.loads(line)["instance"] for line in (ostler.folder / "in").read_text().splitlines()] == ["b"]


def test_a_secret_url_is_posted_to_over_tls_only_with_a_certificate_that_holds(ostler):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ostler.folder / "ca.pem")
    trust = {"SSL_CERT_FILE": str(ostler.folder / "ca.pem")}
    with Hook(authority.issue_cert("127.0.0.1")) as good, Hook(trustme.CA().issue_cert("127.0.0.1")) as bad:
        ostler("secret", "set", "HOOK", input=bad.url + "/canary")
        ostler("alert", "add", "ops", "--webhook", "secret:HOOK", env=trust)
        refused = ostler("alert", "test", "ops", code=1).stderr
        assert "certificate" in refused and "127.0.0.1" not in refused and not bad.seen
        ostler("secret", "set", "HOOK", input=good.url + "/canary")
        ostler("alert", "test", "ops")
        assert [(alert["kind"], alert["path"]) for alert in good.seen] == [("test", "/canary")]
    assert listed(ostler, "ops") == {
        "name": "ops",
        "on": ["breach", "crash-loop"],
        "webhook": "secret:HOOK",
        "pending": 0,
    }


def test_bad_rules_are_refused_and_a_failing_command_is_quoted_without_its_secrets(ostler, hook):
    for words, code, cause in [
        ([], 2, "--webhook"),
        (["--webhook", hook.url, "--", "true"], 2, "cannot be used with"),
        (["--webhook", "ftp://127.0.0.1/canary"], 2, "http://"),
        (["--webhook", "http://me:canary@127.0.0.1/"], 2, "password"),
        (["--webhook", "secret:NONE"], 1, "ostler secret set NONE"),
        (["--webhook", hook.url, "--on", "0.8"], 2, "1% to 100%"),
        (["--webhook", hook.url, "--agent", "nobody"], 3, "nobody"),
        (["--", "echo hello"], 2, "not found"),
    ]:
        said = ostler("alert", "add", "ops", *words, code=code).stderr
        assert cause in said and "canary" not in said
    assert ostler.json("alert", "list")["alerts"] == []
    ostler("alert", "test", "ops", code=3)
    ostler("alert", "add", "ops", "--", "sh", "-c", "echo bad $MY_TOKEN >&2; exit 9", env={"MY_TOKEN": "canary-value"})
    said = ostler("alert", "test", "ops", code=1).stderr
    assert "9: bad" in said and "canary" not in said
    assert "Replaced" in ostler("alert", "add", "ops", "--", "true").stdout
    ostler("alert", "test", "ops")


def test_with_nothing_to_deliver_the_daemon_does_not_wake(ostler, hook):
    ostler("alert", "add", "ops", "--webhook", hook.url, "--on", "breach,50%")
    settled(ostler, hook)
    assert sleeps(ostler.daemon()["pid"])
