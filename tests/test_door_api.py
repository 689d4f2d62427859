"""API routes."""

import gzip
import http.client
import json
import threading

import pytest
import trustme
from support.door import free_port
from support.driver import until
from support.provider import Provider

pytest_plugins = ["support.door"]

TOKEN = "canary-bearer-token"


def add(ostler, name, url, *more):
    ostler("api", "add", "a", name, "--upstream", url, "--method", "GET,POST", *more)


@pytest.fixture
def service(ostler, door):
    with Provider() as server:
        server.script = lambda call: call.reply({"path": call.path})
        add(ostler, "notes", server.url + "/v1", "--header", f"Authorization: Bearer {TOKEN}")
        yield server


@pytest.fixture
def bob(door, service):
    return door.pair("bob", may=("api", "notes"))


def test_the_service_gets_sealed_headers_and_the_caller_s_true_identity(ostler, service, bob):
    claims = ["Authorization: mine", "Ostler-Caller: owner", "Ostler_Caller: owner", "ostler-caller-key: x"]
    claims += ["Connection: Ostler-Caller", "X-HTTP-Method-Override: DELETE", "X-Forwarded-For: x", "X-Kept: yes"]
    done = bob.curl(*(word for claim in claims for word in ("-H", claim)), "-d", "body", path="/api/notes/find?q=a%20b")
    assert json.loads(done.stdout) == {"path": "/v1/find?q=a%20b"}
    [call] = service.seen
    assert (call.method, call.raw) == ("POST", b"body")
    assert call.headers.pop("ostler-caller-key") == ostler.json("peer", "list", "a")["peers"][0]["fingerprint"]
    usual = {"accept", "accept-encoding", "content-length", "content-type", "user-agent"}
    assert {name: value for name, value in call.headers.items() if name not in usual} == {
        "host": service.url.removeprefix("http://"),
        "authorization": f"Bearer {TOKEN}",
        "ostler-caller": "bob",
        "x-kept": "yes",
    }
    assert len(call.handler.headers) == len(call.headers) + 1


def test_policy_and_the_method_list_come_before_the_service(ostler, witness, door, alice, service, bob):
    add(ostler, "other", service.url)
    assert alice.fetch("GET", "/api/notes/x").status == 403
    assert [bob.fetch("GET", f"/api/{name}/x").status for name in ("other", "missing")] == [403, 403]
    refused = bob.fetch("DELETE", "/api/notes/x")
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, POST")
    assert bob.refused("hello") == (403, -32000)
    ostler("api", "remove", "a", "notes")
    assert bob.fetch("GET", "/api/notes/x").status == 404
    assert service.seen == witness.seen == []


def test_a_path_is_normalised_and_cannot_leave_the_prefix(service, bob):
    for rest in "/..", "/a/../../x", "/%2e%2E/x", "/..%2fx", "/%252e%252e/x", "/..;/x", "/a%5c..%5cx", "/a%00":
        assert bob.fetch("GET", "/api/notes" + rest).status == 400, rest
    assert service.seen == []
    for rest, seen in {
        "": "/v1",
        "/": "/v1/",
        "//a/./b/": "/v1/a/b/",
        "/a..b/c%2Fd?p=../x": "/v1/a..b/c%2Fd?p=../x",
    }.items():
        assert json.loads(bob.fetch("GET", "/api/notes" + rest).data) == {"path": seen}


def test_sealed_headers_never_come_back(ostler, service, bob):
    def echo(call):
        value = call.headers["authorization"]
        pieces = [b"got ", *(bytes([byte]) for byte in value.encode()), b" and ", TOKEN.encode(), b" can"]
        call.stream(pieces, {"authorization": value, "x-debug": f"token={TOKEN}"})

    service.script = echo
    response = bob.fetch("GET", "/api/notes/echo", headers={"Accept-Encoding": "gzip"})
    assert (response.data, response.headers["x-debug"]) == (b"got **** and **** can", "token=****")
    assert "authorization" not in response.headers and service.seen[0].headers["accept-encoding"] == "identity"
    service.script = lambda call: call.reply(gzip.compress(TOKEN.encode()), headers={"content-encoding": "gzip"})
    assert bob.fetch("GET", "/api/notes/echo").status == 502
    shown = ostler("api", "list", "a").stdout + ostler("api", "list", "a", "--json").stdout + ostler("events").stdout
    assert "notes" in shown and TOKEN not in shown
    assert not any(TOKEN.encode() in path.read_bytes() for path in ostler.state.rglob("*") if path.is_file())


def test_redirects_are_handed_back_and_not_followed(witness, service, bob):
    for location, seen in {f"{service.url}/v1/new?x": "/api/notes/new?x", witness.url: witness.url}.items():
        service.script = lambda call, location=location: call.reply(b"", 307, {"location": location})
        response = bob.fetch("GET", "/api/notes/old")
        assert (response.status, response.headers["location"]) == (307, seen)
    assert len(service.seen) == 2 and witness.seen == []


def test_bodies_stream_both_ways(service, bob):
    arrived = threading.Event()

    def pieces(call):
        while size := int(call.handler.rfile.readline(), 16):
            yield call.handler.rfile.read(size + 2)[:size].upper()

    service.script = lambda call: arrived.set() or call.stream(pieces(call))
    connection = bob.connect()
    connection.putrequest("POST", "/api/notes/shout")
    connection.putheader("Transfer-Encoding", "chunked")
    connection.endheaders(b"4\r\none\n\r\n")
    assert arrived.wait(30)
    response = connection.getresponse()
    assert response.readline() == b"ONE\n"
    connection.send(b"4\r\ntwo\n\r\n0\r\n\r\n")
    assert response.read() == b"TWO\n"
    large = bytes(range(256)) * 24_000
    service.script = lambda call: call.reply(call.raw)
    assert bob.fetch("POST", "/api/notes/copy", large).data == large


def test_a_revocation_ends_a_reply_in_progress(door, service, bob):
    service.hold_stream(1, 1)
    response = bob.open("GET", "/api/notes/feed")
    assert b"first" in response.readline()
    door.policy("deny", "bob", "api")
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        response.read()


def test_a_service_that_is_down_or_untrusted_is_a_bad_gateway_with_no_address(ostler, door):
    bob, port = door.pair("bob", may=("api",)), free_port()
    with Provider(trustme.CA().issue_cert("127.0.0.1")) as untrusted:
        add(ostler, "down", f"http://127.0.0.1:{port}/private")
        add(ostler, "untrusted", untrusted.url)
        for name, why in {"down": b"did not answer", "untrusted": b"not trusted"}.items():
            response = bob.fetch("GET", f"/api/{name}/")
            assert response.status == 502 and why in response.data and b"127.0.0.1" not in response.data
        assert untrusted.seen == []


def test_a_caller_who_hangs_up_is_not_waited_on(service, bob):
    closed = []
    service.script = lambda call: closed.append(call.handler.rfile.read(1))
    connection = bob.connect()
    connection.request("GET", "/api/notes/slow")
    until(lambda: service.seen)
    connection.close()
    assert until(lambda: closed) == [b""]
