"""Fixtures for tests of the door: a served agent, and callers with keys of their own.

Tests import this before they load it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import http.client
import json
import select
import socket
import ssl
import subprocess
import sys
import threading
import uuid

import pytest

from support.driver import until
from support.provider import Provider

HEADERS = {"A2A-Version": "1.0", "Content-Type": "application/json"}
CARD = "/.well-known/agent-card.json"
P256 = ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]

# Reports each start to the witness, which may keep it waiting. Its session id counts the session's turns.
ENGINE = r"""
import json, os, socket, sys

def post(url, body):
    address, _, path = url.removeprefix("http://").partition("/")
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as link:
        head = f"POST /{path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        link.sendall(head.encode() + body)
        return link.makefile("rb").read().split()[1].decode()

message, turn = sys.stdin.read(), int(sys.argv[-1]) + 1
post(os.environ["WITNESS"], message[:20].encode())
if message == "fail":
    sys.exit(f"canary-stderr {os.getcwd()} {os.environ['TOKEN']}")
if message.startswith("model "):
    body = {"model": message[6:], "max_tokens": 20, "messages": []}
    message = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode())
print(json.dumps({"result": f"{os.environ['NAME']}{turn}: {message}", "session_id": str(turn)}))
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def message(text, session=None, engine=None, **more):
    fields = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    return (
        fields
        | ({"contextId": session} if session else {})
        | ({"metadata": {"engine": engine}} if engine else {})
        | more
    )


def request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}).encode()


def reply(task):
    return "".join(part["text"] for artifact in task.get("artifacts", []) for part in artifact["parts"])


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_").lower()


def events(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


class Caller:
    """A key made by OpenSSL, and Python's own HTTPS client with strict checks."""

    def __init__(self, door, alias, kind=P256):
        self.door, self.alias = door, alias
        self.key, self.cert = (door.ostler.folder / f"{alias}.{end}" for end in ("key", "pem"))
        make = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={alias}", "-newkey", *kind]
        subprocess.run([*make, "-keyout", self.key, "-out", self.cert], check=True, capture_output=True)
        self.load()

    def load(self):
        self.context = ssl.create_default_context(cafile=self.door.cert)
        self.context.verify_flags = ssl.VERIFY_X509_STRICT
        self.context.load_cert_chain(self.cert, self.key)

    def connect(self, host="127.0.0.1"):
        connection = http.client.HTTPSConnection(host, self.door.port, context=self.context, timeout=90)
        connection.connect()
        return connection

    def open(self, method="GET", path=CARD, body=None, headers=HEADERS, on=None):
        """The response, with its body unread. Closing it closes the connection, unless that was given."""
        connection = on or self.connect()
        connection.request(method, path, body, headers | ({} if on else {"Connection": "close"}))
        return connection.getresponse()

    def fetch(self, *args, **options):
        """The response, with its body in `data`."""
        with self.open(*args, **options) as response:
            response.data = response.read()
        return response

    def rpc(self, method, on=None, **params):
        """The JSON-RPC document, with the HTTP status and headers added."""
        response = self.fetch("POST", "/", request(method, **params), on=on)
        return json.loads(response.data) | {"status": response.status, "headers": response.headers}

    def result(self, method, **params):
        answer = self.rpc(method, **params)
        assert "result" in answer, answer
        return answer["result"]

    def refusal(self, method, **params):
        """The HTTP status and the JSON-RPC code."""
        answer = self.rpc(method, **params)
        assert "error" in answer, answer
        return answer["status"], answer["error"]["code"]

    def ask(self, *args, **options):
        return self.result("SendMessage", message=message(*args, **options))["task"]

    def refused(self, *args, **options):
        return self.refusal("SendMessage", message=message(*args, **options))

    def begin(self, *args, **options):
        sent = message(*args, **options)
        return self.result("SendMessage", message=sent, configuration={"returnImmediately": True})["task"]

    def stream(self, *args, **options):
        return self.open("POST", "/", request("SendStreamingMessage", message=message(*args, **options)))

    def ended(self, task):
        return until(lambda: state(found := self.result("GetTask", id=task["id"])) != "working" and found)

    def curl(self, *args, path="/", host="localhost"):
        keys = ["--cacert", self.door.cert, "--cert", self.cert, "--key", self.key]
        command = ["curl", "-qsS", "--noproxy", "*", *keys, *args, f"https://{host}:{self.door.port}{path}"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


class Door:
    """The door of an agent that is registered. Its certificate is printed before it has an address."""

    def __init__(self, ostler, name="a"):
        self.ostler, self.name, self.port = ostler, name, free_port()
        self.url, self.cert = f"https://127.0.0.1:{self.port}", ostler.folder / f"{name}.pem"
        self.cert.write_text(ostler("identity", name, "--cert").stdout)

    def start(self, host="127.0.0.1", config=None):
        self.ostler.set(self.name, {"serve.listen": f"{host}:{self.port}"} | (config or {}))
        self.ostler("agent", "start", self.name)
        return self

    def is_open(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def restart_daemon(self):
        self.ostler.kill_daemon()
        # The dying one holds the port for a moment, and only the new one answers this.
        self.ostler.daemon()
        until(self.is_open)

    def stranger(self, alias="stranger", **options):
        return Caller(self, alias, **options)

    def agent(self, name):
        """A caller with the key of an agent."""
        caller = Caller(self, name)
        caller.cert.write_text(self.ostler("identity", name, "--cert").stdout)
        caller.key.write_text(self.ostler("identity", name, "--key").stdout)
        caller.load()
        return caller

    def pair(self, alias, may=("ask",), **options):
        caller = Caller(self, alias, **options)
        self.ostler("peer", "add", self.name, alias, "--cert", caller.cert)
        if may:
            self.policy("allow", alias, *may)
        return caller

    def policy(self, verb, alias, *rule, **options):
        return self.ostler("policy", verb, self.name, "--caller", alias, *rule, **options)


class Witness(Provider):
    """Sees every engine start. One whose message begins with "wait" is held until `release` is set."""

    def __init__(self):
        super().__init__()
        self.script = self.greet
        self.left = threading.Event()

    def greet(self, call):
        link = call.handler.connection
        while call.raw.startswith(b"wait") and not self.release.wait(0.02):
            if select.select([link], [], [], 0)[0]:
                return self.left.set()
        call.reply({})

    def starts(self):
        return [call.raw.decode() for call in self.seen]

    def entry(self, folder, name="", **more):
        """Writes an engine's entry. Its replies begin with `name`."""
        script, entry = folder / "engine.py", folder / f"engine{name}.json"
        script.write_text(ENGINE)
        fields = {
            "file": sys.executable,
            "argsNew": ["-SB", str(script), "0"],
            "argsResume": ["-SB", str(script), "{sessionId}"],
            "stdin": "{message}",
            "env": {"WITNESS": self.url, "NAME": name, "TOKEN": "canary-token"},
            "replyField": "result",
            "sessionIdField": "session_id",
            "nativeSession": True,
        }
        entry.write_text(json.dumps(fields | more))
        return entry


@pytest.fixture
def witness():
    with Witness() as server:
        yield server


@pytest.fixture
def closed_door(ostler, witness):
    ostler("agent", "register", "a", "--engine", witness.entry(ostler.folder))
    return Door(ostler)


@pytest.fixture
def door(closed_door):
    return closed_door.start()


@pytest.fixture
def alice(door):
    return door.pair("alice")
