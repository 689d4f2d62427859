"""Registers small programs as engines."""

import json
import sys
import textwrap

PRELUDE = """\
import json, os, subprocess, sys, time, urllib.error, urllib.request
def say(**fields): print(json.dumps(fields), flush=True)
def wait_for(path):
    while not os.path.exists(path): time.sleep(0.01)
def model(name=None, cap=100):
    body = {"model": name or os.environ["OSTLER_MODEL"], "messages": [{"role": "user", "content": "hi"}]}
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    data = json.dumps(body | {"max_tokens": cap}).encode()
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        return urllib.request.urlopen(urllib.request.Request(url, data, headers)).status
    except urllib.error.HTTPError as error:
        return error.code
"""


def script(ostler, name, text):
    file = ostler.folder / "engines" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(text)
    file.chmod(0o755)
    return file


def shell(ostler, name, text):
    return script(ostler, name, f"#!/bin/sh\n{text}\n")


def python(ostler, name, text):
    return script(ostler, name, f"#!{sys.executable} -S\n{PRELUDE}{textwrap.dedent(text)}\n")


def entry(ostler, file, **fields):
    """Writes an entry and returns its path. A field given as None is left out."""
    fields = {"type": "process", "file": str(file), "argsNew": ["{message}"], "replyField": "result"} | fields
    path = ostler.folder / "entry.json"
    path.write_text(json.dumps({name: value for name, value in fields.items() if value is not None}, default=str))
    return path


def register(ostler, file, config=None, name="e", **fields):
    ostler("agent", "register", name, "--engine", entry(ostler, file, **fields))
    ostler.set(name, config or {})


def workdir(ostler):
    folder = ostler.folder / "work folder"
    folder.mkdir(exist_ok=True)
    return folder


def ask(ostler, *words, name="e", **options):
    return ostler("agent", "ask", name, *words, **options)


def reply(ostler, *words, **options):
    return json.loads(ask(ostler, "--json", *words, **options).stdout)["reply"]


def failure(ostler, *words, code=1, **options):
    """The stop reason and the message of a turn that fails."""
    done = ask(ostler, "--json", *words or ["go"], code=code, **options)
    return json.loads(done.stdout)["stop_reason"], done.stderr
