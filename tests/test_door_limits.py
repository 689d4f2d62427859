"""What one caller or stranger uses up is its own."""

import contextlib
import json
import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor

from support.door import HEADERS, message, reply, request
from support.driver import until

pytest_plugins = ["support.door"]

HEAD = b"POST / HTTP/1.1\r\nHost: a\r\nA2A-Version: 1.0\r\n"


def raw(caller, data):
    link = caller.connect().sock
    link.sendall(data)
    return link


def test_oversized_and_malformed_requests_are_refused(witness, alice):
    large = "x" * ((4 << 20) - 1000)
    assert reply(alice.ask(large)) == f"1: {large}"
    over = request("SendMessage", message=message(large + "x" * 1000))
    assert alice.fetch("POST", "/", over).status == 413
    assert alice.fetch("POST", "/", iter([over])).status == 413
    assert raw(alice, HEAD + b"Content-Length: 99999999999\r\n\r\n").recv(12) == b"HTTP/1.1 413"
    assert alice.fetch(headers={"Padding": "x" * (33 << 10)}).status == 431
    assert raw(alice, b"\x00 nonsense\r\n\r\n").recv(12) == b"HTTP/1.1 400"
    assert raw(alice, HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n").recv(12) == b"HTTP/1.1 400"
    assert len(witness.seen) == 1


def test_slow_requests_are_ended_while_others_carry_on(witness, door, alice):
    silent = socket.create_connection(("127.0.0.1", door.port), timeout=60)
    idle, dripping = raw(alice, b""), raw(alice, HEAD + b"Padding: ")
    stalled = raw(alice, HEAD + b"Content-Length: 100\r\n\r\n{")
    assert reply(alice.ask("meanwhile")) == "1: meanwhile"
    deadline = time.monotonic() + 60
    while not select.select([dripping], [], [], 0.5)[0]:
        assert time.monotonic() < deadline
        dripping.sendall(b"x")
    assert stalled.recv(12) == b"HTTP/1.1 408"
    assert [link.recv(1) for link in (silent, idle, dripping)] == [b""] * 3
    assert witness.starts() == ["meanwhile"]


def test_strangers_who_hold_connections_lose_their_own_places(door, alice):
    with contextlib.ExitStack() as stack:
        early = stack.enter_context(socket.create_connection(("127.0.0.1", door.port), 60, ("127.0.0.2", 0)))
        for _ in range(6):
            for _ in range(100):
                stack.enter_context(socket.create_connection(("127.0.0.1", door.port), 60))
            assert alice.fetch().status == 200
        with alice.context.wrap_socket(early, server_hostname="localhost") as link:
            link.sendall(b"GET /.well-known/agent-card.json HTTP/1.1\r\n\r\n")
            assert link.recv(12) == b"HTTP/1.1 200"


def test_a_caller_s_connections_and_turns_are_capped_and_others_are_not_affected(witness, door, alice):
    bob = door.pair("bob")
    with contextlib.closing(alice.connect()) as connection:
        first, at_once = alice.begin("wait"), {"returnImmediately": True}
        for _ in range(255):
            alice.result("SendMessage", on=connection, message=message("x", first["contextId"]), configuration=at_once)
        assert alice.refused("one more") == (429, -32000)
    following = []
    while (response := alice.open("POST", "/", request("SubscribeToTask", id=first["id"]))).status == 200:
        following.append(response)
        assert len(following) <= 256
    assert (response.status, response.headers["Retry-After"]) == (429, "1") and len(following) > 250
    assert "256 connections" in json.loads(response.read())["error"]["message"]
    assert reply(bob.ask("hello")) == "1: hello"
    following.pop().close()
    until(lambda: alice.fetch().status == 200)
    door.policy("deny", "alice", "ask")


def test_a_caller_s_unfinished_bodies_are_capped(door, alice):
    part = HEAD + b"Content-Length: %d\r\n\r\n" % (4 << 20) + b" " * ((4 << 20) - 1)
    held = [raw(alice, part) for _ in range(17)]
    refused = select.select(held, [], [], 60)[0]
    assert refused[0].recv(12) == b"HTTP/1.1 429"
    for link in held:
        link.close()
    until(lambda: alice.fetch("POST", "/", request("ListTasks") + b" " * (3 << 20), HEADERS).status == 200)


def test_many_turns_at_once_each_get_their_own_reply(alice):
    with ThreadPoolExecutor(40) as pool:
        replies = list(pool.map(lambda number: reply(alice.ask(f"n{number}")), range(40)))
    assert replies == [f"1: n{number}" for number in range(40)]
