"""Identities, and who gets through the door."""

import base64
import hashlib
import json
import os
import signal
import socket
import ssl
import subprocess

import pytest
from support.door import CARD, P256, Door, events, free_port, message, reply, request, state
from support.driver import ROOT, process_state, until

pytest_plugins = ["support.door"]


def curl_ask(caller, text, *args, **options):
    body = request("SendMessage", message=message(text)).decode()
    return caller.curl("-H", "A2A-Version: 1.0", "-d", body, *args, **options)


def openssl(*args, data=None):
    return subprocess.run(["openssl", *args], input=data, capture_output=True, check=True).stdout


def pin_of(cert):
    key = openssl("pkey", "-pubin", "-outform", "der", data=openssl("x509", "-in", cert, "-pubkey", "-noout"))
    return "sha256//" + base64.b64encode(hashlib.sha256(key).digest()).decode()


def test_the_identity_is_a_lasting_p256_key_that_curl_can_pin(ostler, door, alice):
    pin = ostler("identity", "a").stdout.strip()
    assert pin == pin_of(door.cert)
    assert b"prime256v1" in openssl("x509", "-in", door.cert, "-text")
    assert reply(json.loads(curl_ask(alice, "hello", "--pinnedpubkey", pin).stdout)["result"]["task"]) == "1: hello"
    assert curl_ask(alice, "hello", "--pinnedpubkey", pin_of(alice.cert)).returncode == 90
    ostler.kill_daemon()
    assert ostler("identity", "a").stdout.strip() == pin


@pytest.mark.parametrize(
    ("listen", "hosts"),
    [("127.0.0.1", ["localhost", "127.0.0.1"]), ("127.0.0.7", ["127.0.0.7"]), ("[::1]", ["[::1]"])],
)
def test_a_certificate_printed_before_the_door_had_an_address_is_good_there(closed_door, listen, hosts):
    alice = closed_door.start(listen).pair("alice")
    for host in hosts:
        done = alice.curl(path=CARD, host=host)
        assert done.returncode == 0, done.stderr
        assert json.loads(done.stdout)["supportedInterfaces"][0]["url"] == f"https://{host}:{closed_door.port}/"
        assert alice.fetch(on=alice.connect(host.strip("[]"))).status == 200


def test_the_door_answers_to_its_machine_s_name_but_not_for_another_agent(ostler, witness, door, alice):
    assert alice.curl("--resolve", f"stable.test:{door.port}:127.0.0.1", path=CARD, host="stable.test").returncode == 0
    ostler("agent", "register", "b", "--engine", witness.entry(ostler.folder))
    door.cert.write_text(ostler("identity", "b", "--cert").stdout)
    assert alice.curl(path=CARD).returncode == 60


def test_callers_may_hold_any_usual_key_or_an_agent_s_own(ostler, witness, door):
    for alias, kind in {
        "p256": P256,
        "p384": ["ec", "-pkeyopt", "ec_paramgen_curve:P-384"],
        "ed": ["ed25519"],
        "rsa": ["rsa:2048"],
    }.items():
        assert reply(door.pair(alias, kind=kind).ask(alias)) == f"1: {alias}"
    ostler("agent", "register", "b", "--engine", witness.entry(ostler.folder))
    caller = door.agent("b")
    ostler("peer", "add", "a", "b", "--fingerprint", ostler("identity", "b").stdout.strip())
    door.policy("allow", "b", "ask")
    assert "1: hello" in curl_ask(caller, "hello").stdout


def test_pairing_names_what_is_wrong_with_a_file(ostler, closed_door):
    caller = closed_door.stranger()
    assert "private key" in ostler("peer", "add", "a", "x", "--cert", caller.key, code=2).stderr
    assert "PEM" in ostler("peer", "add", "a", "x", "--cert", ROOT / "LICENSE", code=2).stderr
    assert "fingerprint" in ostler("peer", "add", "a", "x", "--fingerprint", "abc", code=2).stderr
    der = ostler.folder / "stranger.cer"
    der.write_bytes(ssl.PEM_cert_to_DER_cert(caller.cert.read_text()))
    assert "-inform der" in ostler("peer", "add", "a", "x", "--cert", der, code=2).stderr
    pin = pin_of(caller.cert)
    caller.cert.write_bytes(b"\xef\xbb\xbf" + caller.cert.read_bytes().replace(b"\n", b"\r\n"))
    ostler("peer", "add", "a", "x", "--cert", caller.cert)
    assert [peer["fingerprint"] for peer in ostler.json("peer", "list", "a")["peers"]] == [pin]


def test_an_unknown_key_no_key_and_old_tls_are_refused_in_the_handshake(ostler, witness, door, alice):
    stranger = door.stranger()
    assert "access denied" in curl_ask(stranger, "hello").stderr
    assert curl_ask(alice, "hello", "--tls-max", "1.2").returncode == 35
    alice.context = ssl.create_default_context(cafile=door.cert)
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        alice.ask("hello")
    assert witness.starts() == []
    until(lambda: pin_of(stranger.cert) in ostler("events").stdout)


def test_a_known_certificate_with_the_wrong_private_key_is_refused(witness, door, alice):
    # OpenSSL checks only that the key file ends with the certificate's public point.
    assert "1: right" in curl_ask(alice, "right").stdout
    right, wrong = (openssl("ec", "-in", caller.key, "-outform", "der") for caller in (alice, door.stranger()))
    alice.key.write_bytes(wrong[:-65] + right[-65:])
    assert "alert decrypt error" in curl_ask(alice, "wrong", "--key-type", "DER").stderr
    assert witness.starts() == ["right"]


def test_a_paired_caller_with_no_rule_is_refused(witness, door):
    bob = door.pair("bob", may=None)
    assert bob.refused("hello") == (403, -32000)
    assert bob.stream("hello").status == 403
    assert bob.refusal("ListTasks") == (403, -32000)
    assert witness.starts() == []


def test_sessions_and_tasks_belong_to_their_caller_alone(ostler, witness, door, alice):
    bob = door.pair("bob")
    first = alice.ask("one")
    waiting = alice.begin("wait", first["contextId"])
    until(lambda: len(witness.seen) == 2)
    theirs = bob.rpc("SendMessage", message=message("mine", first["contextId"]))["error"]
    assert theirs["code"] == -32602
    for task in first, waiting:
        for method in "GetTask", "CancelTask", "SubscribeToTask":
            assert bob.refusal(method, id=task["id"]) == (200, -32001)
        assert bob.refused("mine", taskId=task["id"]) == (200, -32001)
    assert bob.result("ListTasks", contextId=first["contextId"])["tasks"] == []
    assert witness.starts() == ["one", "wait"]
    witness.release.set()
    assert reply(alice.ended(waiting)) == "2: wait"
    assert ostler("agent", "ask", "a", "--session", first["contextId"], "owner").stdout == "1: owner\n"


def test_a_new_key_under_an_old_alias_inherits_no_session_or_task(ostler, door, alice):
    task = alice.ask("one")
    ostler("peer", "remove", "a", "alice")
    successor = door.pair("alice")
    assert successor.refused("two", task["contextId"]) == (200, -32602)
    assert successor.result("ListTasks")["tasks"] == []


def test_a_failure_has_a_code_and_shows_no_path_stderr_or_secret(ostler, door, alice):
    failed = alice.ask("fail")
    assert (state(failed), failed["metadata"]["failure"]["code"]) == ("failed", "exit-status")
    streamed = alice.stream("fail").read().decode()
    (ostler.folder / "engine.py").write_text("print()")
    changed = alice.ask("hello")
    assert changed["metadata"]["failure"]["code"] == "engine-changed"
    seen = json.dumps([failed, changed, alice.result("ListTasks")]) + streamed + alice.fetch().data.decode()
    assert "exited with a failure" in streamed
    assert not [word for word in ("canary", str(ostler.folder), "/ostler", "python", "engine.py") if word in seen]
    assert any("canary-stderr" in line for line in ostler.log("a"))


def test_tasks_are_encrypted_on_disk(ostler, alice):
    alice.ask("canary-message")
    ostler("agent", "stop", "a")
    ostler("daemon", "stop")
    ledger = b"".join(path.read_bytes() for path in ostler.state.glob("ledger.db*"))
    assert ledger and b"canary-message" not in ledger


def test_the_door_is_open_only_while_the_agent_runs(ostler, door, alice):
    session = alice.ask("one")["contextId"]
    ostler("agent", "stop", "a")
    until(lambda: not door.is_open())
    door.port = free_port()
    door.start()
    assert reply(alice.ask("two", session)) == "2: two"


def test_a_port_in_use_fails_the_start(ostler, closed_door):
    with socket.create_server(("127.0.0.1", closed_door.port)):
        ostler.set("a", {"serve.listen": f"127.0.0.1:{closed_door.port}"})
        assert str(closed_door.port) in ostler("agent", "start", "a", code=1).stderr


def test_a_restart_of_the_daemon_keeps_sessions_and_fails_the_task_that_it_cut_short(ostler, witness, door, alice):
    done = alice.ask("one")
    cut = alice.begin("wait")
    until(lambda: len(witness.seen) == 2 and alice.result("ListTasks")["totalSize"] == 2)
    door.restart_daemon()
    assert alice.result("GetTask", id=done["id"]) == done
    cut = alice.result("GetTask", id=cut["id"])
    assert (state(cut), cut["metadata"]["failure"]["code"]) == ("failed", "interrupted")
    assert reply(alice.ask("two", done["contextId"])) == "2: two"


def test_what_a_caller_was_told_survives_a_kill_straight_after(ostler, door, alice):
    def then_kill(send, text):
        pid = ostler.daemon()["pid"]
        task = send(text)
        os.kill(pid, signal.SIGKILL)
        until(lambda: not process_state(pid))
        ostler.daemon()
        until(door.is_open)
        return task

    done = then_kill(alice.ask, "one")
    assert alice.result("GetTask", id=done["id"]) == done
    for send in (alice.begin, lambda text: next(events(alice.stream(text)))["result"]["task"]):
        begun = then_kill(send, "wait")
        assert alice.result("GetTask", id=begun["id"])["metadata"]["failure"]["code"] == "interrupted"
        assert reply(alice.ask("two", begun["contextId"])) == "1: two"


def test_two_agents_have_doors_and_peers_of_their_own(ostler, witness, alice):
    ostler("agent", "register", "b", "--engine", witness.entry(ostler.folder))
    other = Door(ostler, "b").start()
    alice.door = other
    assert "access denied" in curl_ask(alice, "hello").stderr
