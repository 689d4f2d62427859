"""The fleet's programs: `programs.py ROLE FOLDER`. Those that work unasked do so while `FOLDER/rest` exists."""

import contextlib
import json
import os
import socket
import sys
import threading
import time

CAP = 300
# A full disk refuses only a write that needs a new page.
PADDING = "-" * 1000


def call_model(base_url, cap=CAP, stream=False):
    """Returns the status, or 0 for a broken call. The path is unique, and so pairs the ledger's row with the bill."""
    address, _, prefix = base_url.removeprefix("http://").partition("/")
    messages = [{"role": "user", "content": "word " * 40}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "max_tokens": cap, "stream": stream})
    head = f"POST /{prefix}/{os.urandom(8).hex()}/chat/completions HTTP/1.1\r\nHost: {address}\r\nConnection: close"
    host, port = address.split(":")
    with contextlib.suppress(OSError, IndexError), socket.socket() as link:
        link.settimeout(60)
        link.connect((host, int(port)))
        link.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return int(link.makefile("rb").read().split()[1])
    return 0


def paced():
    while True:
        try:
            time.sleep(float(os.readlink(f"{sys.argv[2]}/rest")))
        except FileNotFoundError:
            time.sleep(0.1)
        else:
            yield


class Life:
    """One process's numbered lines. A file outside the small disk counts those that it has written."""

    def __init__(self):
        self.id, self.count = f"life-{time.time_ns()}", 0
        self.file = os.open(f"{sys.argv[2]}/{self.id}.{os.getppid()}", os.O_WRONLY | os.O_CREAT)

    def write(self, wrap):
        os.write(1, wrap(f"{self.id} {self.count}.\n").encode())
        self.count += 1
        os.pwrite(self.file, b"%12d" % self.count, 0)


def teller():
    life = Life()
    for sequence, _ in enumerate(paced()):
        usage = {"sequence": sequence, "input_tokens": 2, "output_tokens": 1, "model": life.id}
        life.write(lambda line, usage=usage: f"{line}{PADDING}\nKTESIO_USAGE {json.dumps(usage)}\n")


def streamer():
    def stream():
        for _ in paced():
            call_model(os.environ["OPENAI_BASE_URL"], stream=True)

    for _ in range(3):
        threading.Thread(target=stream).start()


def talker():
    """An ACP agent. A prompt is an output cap, and the reply is a numbered line before and after a model call."""

    def message(**fields):
        return json.dumps({"jsonrpc": "2.0", **fields}) + "\n"

    def chunk(text):
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        return message(method="session/update", params={"sessionId": "s", "update": update})

    life = Life()
    for request in map(json.loads, sys.stdin):
        result = {"protocolVersion": 1, "sessionId": "s"}
        if request["method"] == "session/prompt":
            life.write(chunk)
            call_model(os.environ["OPENAI_BASE_URL"], int(request["params"]["prompt"][0]["text"]))
            life.write(chunk)
            result = {"stopReason": "end_turn"}
        if "id" in request:
            os.write(1, message(id=request["id"], result=result).encode())


def engine():
    print(call_model(os.environ["OPENAI_BASE_URL"], int(sys.stdin.read())))


def actor():
    call_model(os.environ["OPENAI_BASE_URL"])
    with open(os.environ["OSTLER_HARNESS"] + "/ADAPTER.md") as instructions:
        print(dict(line.partition(": ")[::2] for line in instructions).get(input().split()[0], "?"))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
