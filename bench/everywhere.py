#!/usr/bin/env python3
"""everywhere.py [AGENTS]: every command, API route and library verb, on a state of 10 agents and on one of 1,000.

For each agent the state has 10,000 usage lines, 1,000 calls and 50 KB of one long log. For every five it has a peer, a
rule, a secret, a route and a pool, and for every twenty an alert.
Build the library's part with `cargo build --release --example timing`.
"""

from __future__ import annotations

import base64
import collections
import contextlib
import http.client
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import tour
from fleet import fill
from products import Figures, Ostler, isolate, until
from proxy import ROUNDS, UPSTREAM, load, upstream

Timings = Iterator[tuple[str, float]]


def add_calls(p: Ostler, calls: int) -> None:
    p.register_proxied("caller", f"http://127.0.0.1:{UPSTREAM}/v1")
    p.start("caller")
    with upstream(p.dir):
        while p.tokens("caller")[2] < calls:
            load(p.dir, p.base_url("caller"), "gpt-4o-mini", None, 1000, False, 32, seconds=1)


def add_log(p: Ostler, size: int) -> None:
    p.register("talker", f"yes {'word ' * 20} | head -n {size // 100}; echo the end; exec sleep 900")
    p.start("talker")
    assert until(lambda: "the end" in p.run("agent", "logs", "talker", "--tail", "5").stdout, 60)


def add_server(p: Ostler) -> None:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
    p.run("agent", "register", "server", "--engine", "text", "--file", "cat")
    p.run("agent", "config", "set", "server", "serve.listen", address)
    p.start("server")
    own = p.run("identity", "server").stdout.strip()
    p.run("peer", "add", "server", "self", "--fingerprint", own, "--url", f"https://{address}")
    for action in ("ask", "call"):
        p.run("policy", "allow", "server", "--caller", "self", action)


def add_settings(p: Ostler, count: int) -> None:
    for number in range(count):
        pin = "sha256//" + base64.b64encode(os.urandom(32)).decode()
        p.run("peer", "add", "server", f"peer{number}", "--fingerprint", pin)
        p.run("policy", "allow", "server", "--caller", f"peer{number}", "ask")
        p.run("secret", "set", f"KEY{number}", input=pin)
        p.run("route", "add", f"route{number}", "--url", "http://127.0.0.1:9/v1", "--key", f"secret:KEY{number}")
        p.run("pool", "create", f"p{number}", "--tokens", str(10**12))
        p.run("agent", "config", "set", f"a{number}", "budget.pool", f"p{number}")
    for number in range(count // 4):
        p.run("alert", "add", f"alert{number}", "--agent", f"a{number}", "--", "true")


def populate(p: Ostler, agents: int) -> None:
    p.register("quiet", "exec sleep 900")
    p.register("idle", "exec cat")
    p.start("quiet")
    fill(p, agents, 10_000 * agents)
    add_calls(p, 1000 * agents)
    add_log(p, 50_000 * agents)
    add_server(p)
    add_settings(p, agents // 5)
    p.run("ui", "--no-open")


def filled(p: Ostler, lines: list[str], round_name: str) -> Iterator[tuple[str, str]]:
    cursor = json.loads(p.run("daemon", "status", "--json").stdout)["cursor"] - 100
    for line in lines:
        yield line, line.replace("CURSOR", str(cursor)).replace("ROUND", round_name).replace("FOLDER", str(p.dir))


def commands(p: Ostler, lines: list[str], round_name: str) -> Timings:
    for label, line in filled(p, lines, round_name):
        begun = time.perf_counter()
        p.run(*line.split(), cwd=p.dir, input="a value" if line.startswith("secret set") else "", timeout=120)
        yield f"ostler {label}", time.perf_counter() - begun


def routes(p: Ostler) -> Timings:
    opened = json.loads(p.run("ui", "--json").stdout)
    headers = {"authorization": f"Bearer {opened['token']}", "content-type": "application/json"}
    for label, line in filled(p, tour.ROUTES, ""):
        method, path, *body = line.split(maxsplit=2)
        with contextlib.closing(http.client.HTTPConnection(urlsplit(opened["url"]).netloc, timeout=60)) as connection:
            begun = time.perf_counter()
            connection.request(method, path, body[0].encode() if body else b"{}" * (method == "POST"), headers)
            reply = connection.getresponse()
            assert reply.status < 300, f"{line}: {reply.read()!r}"
            assert next(text for text in reply if text.startswith(b"data:")) if "/stream" in path else reply.read()
            yield " ".join(label.split()[:2]), time.perf_counter() - begun


def verbs(p: Ostler) -> Timings:
    command = [p.binary.parent / "examples/timing", p.binary, p.dir / "adapters/idle"]
    for line in subprocess.run(command, env=p.env, text=True, stdout=subprocess.PIPE, check=True).stdout.splitlines():
        verb, took = line.split()
        yield f"client.{verb}", float(took)


def check_that_the_tour_is_whole(p: Ostler) -> None:
    timed = [f"{line} " for line in [*tour.COMMANDS, *tour.SLOW_COMMANDS, *tour.UNTIMED_COMMANDS]]
    for command in re.findall(r"^## ostler (.*)", p.run("reference").stdout, re.MULTILINE):
        assert any(line.startswith(f"{command} ") for line in timed), f"ostler {command} is not timed"
    for path, methods in json.loads(p.run("ui", "--openapi").stdout)["paths"].items():
        for route in {f"{method.upper()} {path}" for method in methods} - tour.UNTIMED_ROUTES:
            shape = re.sub(r"\{\w+\}", "[^/]+", route) + "([ ?].*)?"
            assert any(re.fullmatch(shape, line) for line in tour.ROUTES), f"{route} is not timed"


def measure(agents: int) -> Figures:
    times = collections.defaultdict(list)
    with Ostler() as p:
        p.env["HOME"] = str(p.dir)
        check_that_the_tour_is_whole(p)
        populate(p, agents)
        for number in range(ROUNDS):
            for label, took in [*commands(p, tour.COMMANDS, f"r{number}"), *routes(p), *verbs(p)]:
                times[label].append(took)
        for label, took in commands(p, tour.SLOW_COMMANDS, ""):
            times[label].append(took)
    return {label: 1000 * statistics.median(each) for label, each in times.items()}


if __name__ == "__main__":
    isolate()
    size = int(sys.argv[1]) if sys.argv[1:] else 1000
    small, large = measure(10), measure(size)
    print(f"{'10':>9} {size:9,} agents; medians in ms")
    for label in sorted(large, key=large.__getitem__, reverse=True):
        print(f"{small[label]:9.1f} {large[label]:9.1f} {label[:90]}")
