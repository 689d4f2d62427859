"""A probe engine, and a driver that runs Ostler as this user and, under root, as another one too.

Tests import this before they load it as a plugin, hence: PYTEST_DONT_REWRITE
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.driver import BINARY, Ostler

OTHER_USER = 1 if os.geteuid() == 0 else None

# The message is a JSON list of expressions. The reply has the value of each, or the name of its error.
PROBE = """
import errno, json, os, socket, subprocess, sys, urllib.request
from pathlib import Path

def connect(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as client:
        if isinstance(address, str) and address.startswith("/"):
            folder, name = os.path.split(address)
            address = f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{name}"
        client.connect(address)
    return True

def run(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, **options).stdout.strip()

def attempt(expression):
    try:
        return eval(expression)
    except OSError as error:
        return errno.errorcode.get(error.errno, str(error))

print(json.dumps([attempt(expression) for expression in json.load(sys.stdin)], default=str))
"""


class Box(Ostler):
    def __init__(self, folder, user):
        super().__init__(folder)
        self.env["PATH"] = f"{Path(shutil.which('bwrap')).parent}:/usr/bin:/bin"
        self.user, self.options = user, {"cwd": folder}
        if user:
            # The build folder may be closed to that user.
            self.options |= {"executable": shutil.copy(BINARY, folder), "user": user, "group": user, "extra_groups": []}

    def __call__(self, *args, **options):
        for path in [self.folder, *self.folder.rglob("*")] if self.user else []:
            if not path.is_relative_to(self.state):
                os.lchown(path, self.user, self.user)
        return super().__call__(*args, **self.options | options)

    def write(self, name, text="", mode=0o755):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def engine(self, config=None, *, name="probe", first_line="#!/usr/bin/env python3", **entry):
        """Registers and starts the probe, or the `file` given."""
        entry.setdefault("file", self.write(f"scripts/{name}", first_line + PROBE))
        entry = json.dumps({"type": "process", "output": "text", "stdin": "{message}"} | entry, default=str)
        self("agent", "register", name, "--engine", self.write(f"{name}.json", entry))
        self.set(name, config or {})
        self("agent", "start", name)

    def probe(self, *expressions, name="probe"):
        return json.loads(self("agent", "ask", name, "-", input=json.dumps(expressions)).stdout)

    def check(self, expected, name="probe"):
        """Asserts the value of each expression."""
        found = dict(zip(expected, self.probe(*expected, name=name), strict=True))
        assert found == expected, {key: value for key, value in found.items() if value != expected[key]}

    def refusal(self, name="probe"):
        return self("agent", "ask", name, "[]", code=1).stderr


@pytest.fixture(params=[None, OTHER_USER] if OTHER_USER else [None], ids=lambda user: "other" if user else "own")
def box(request):
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        driver = Box(Path(folder).resolve(), request.param)
        yield driver
        driver.close()
