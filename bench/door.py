#!/usr/bin/env python3
"""door.py [TURNS [CALLERS]]: what the door adds to a sandboxed engine, a long session, and many callers at once."""

from __future__ import annotations

import http.client
import json
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from products import Figures, Ostler, isolate, memory_mb, report, seconds

# Prints one reply, so that nearly all of a turn is the cost of starting it.
ENGINE = ["/usr/bin/printf", '{"result":"%s","session_id":"s"}\\n']
SANDBOX = (
    "--unshare-all --die-with-parent --new-session --cap-drop ALL --ro-bind /usr /usr --ro-bind /etc /etc"
    " --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin --proc /proc --dev /dev --tmpfs /tmp"
)


def serve(p: Ostler) -> int:
    args = [*ENGINE[1:], "{message}"]
    entry = {
        "file": ENGINE[0],
        "argsNew": args,
        "argsResume": args,
        "replyField": "result",
        "sessionIdField": "session_id",
    }
    (p.dir / "entry.json").write_text(json.dumps(entry))
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port: int = holder.getsockname()[1]
    p.run("agent", "register", "a", "--engine", str(p.dir / "entry.json"))
    p.run("agent", "config", "set", "a", "serve.listen", f"127.0.0.1:{port}")
    p.run("policy", "allow", "a", "--caller", "*", "ask")
    p.start("a")
    (p.dir / "a.pem").write_text(p.run("identity", "a", "--cert").stdout)
    return port


def pair(p: Ostler, port: int, alias: str) -> http.client.HTTPSConnection:
    key, cert = (str(p.dir / f"{alias}.{end}") for end in ("key", "pem"))
    make = f"openssl req -x509 -nodes -subj /CN={alias} -newkey ec -pkeyopt ec_paramgen_curve:P-256".split()
    subprocess.run([*make, "-keyout", key, "-out", cert], check=True, capture_output=True)
    p.run("peer", "add", "a", alias, "--cert", cert)
    context = ssl.create_default_context(cafile=p.dir / "a.pem")
    context.load_cert_chain(cert, key)
    return http.client.HTTPSConnection("127.0.0.1", port, context=context)


def turn(connection: http.client.HTTPSConnection, text: str, session: str = "") -> Any:
    """The session's id."""
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}], "contextId": session}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}})
    connection.request("POST", "/", body.encode(), {"A2A-Version": "1.0"})
    task = json.load(connection.getresponse())["result"]["task"]
    assert task["artifacts"][0]["parts"] == [{"text": text}], task
    return task["contextId"]


def bare(bwrap: str, network: list[str]) -> None:
    """Starts the engine and reads its reply with as little of Python's own work as can be."""
    ours, theirs = os.pipe()
    command = ["bwrap", *SANDBOX.split(), *network, *ENGINE, "hello"]
    pid = os.posix_spawn(bwrap, command, {}, file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 1)])
    os.close(theirs)
    assert b"hello" in os.read(ours, 100) and os.waitpid(pid, 0)[1] == 0
    os.close(ours)


def long_session(turns: int) -> Figures:
    """Each turn is followed by a bare start, so that both see the same machine."""
    bwrap = shutil.which("bwrap") or sys.exit("bwrap is not installed")
    with Ostler() as p:
        connection = pair(p, serve(p), "caller")
        session = turn(connection, "hello")
        pairs = [
            (seconds(lambda: turn(connection, "hello", session)), seconds(lambda: bare(bwrap, ["--share-net"])))
            for _ in range(turns)
        ]
    door, alone = ([1000 * time for time in times] for times in zip(*pairs, strict=True))
    few = max(turns // 20, 1)
    return {
        "bare bubblewrap ms": statistics.median(alone),
        "through the door ms": statistics.median(door),
        "added ms": statistics.median(door) - statistics.median(alone),
        f"first {few} turns ms": statistics.median(door[:few]),
        f"last {few} of {turns} ms": statistics.median(door[-few:]),
    }


def crowd(size: int) -> Figures:
    """Each caller has a key of its own, and begins with its handshake."""
    with Ostler() as p:
        port, together = serve(p), threading.Barrier(size)
        connections = [pair(p, port, f"c{number}") for number in range(size)]

        def visit(number: int) -> tuple[float, float]:
            together.wait()
            begun = time.perf_counter()
            turn(connections[number], f"from {number}")
            return begun, time.perf_counter()

        with ThreadPoolExecutor(size) as pool:
            begun, ended = zip(*pool.map(visit, range(size)), strict=True)
        return {
            f"{size} callers at once, ms": 1000 * (max(ended) - min(begun)),
            "daemon peak MB": memory_mb(p.daemon_pid()),
        }


if __name__ == "__main__":
    isolate()
    given = [int(word) for word in sys.argv[1:]]
    turns, callers = [*given, *[1000, 200][len(given) :]]
    report("ostler", long_session(turns) | crowd(callers))
