"""Made-up secrets, and a driver that searches all that Ostler prints, writes and starts for them."""

import base64
import contextlib
import fnmatch
import hashlib
import os
import subprocess
from pathlib import Path

from support.driver import Ostler, process_state
from support.machine import children

NAMES = [
    "provider",
    "stored",
    "agent",
    "entry",
    "header",
    "database",
    "webhook",
    "proxy",
    "training",
    "daemon",
    "shell",
]
CANARY = {name: hashlib.sha256(name.encode()).hexdigest()[:36] for name in NAMES}
# A third of a secret counts, so that one which was cut short before it was masked is found.
PIECE = 12


def spellings(secret):
    for start in range(0, len(secret) - PIECE + 1, PIECE):
        piece = secret[start : start + PIECE].encode()
        yield piece
        for spelt in (piece.hex(), "%" + piece.hex("%")):
            yield from (spelt.encode(), spelt.upper().encode())
        yield ",".join(map(str, piece)).encode()
        # Base64 spells it in three ways, by where it falls. The ends depend on the bytes around it.
        for shift in range(3):
            for encode in (base64.b64encode, base64.urlsafe_b64encode):
                yield encode(bytes(shift) + piece)[4:16]


def tree(pid):
    yield pid
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for child in children(pid):
            yield from tree(child)


class Watched(Ostler):
    """Everything under its folder is searched, the home and temporary folders included."""

    def __init__(self, folder):
        (folder / "tmp").mkdir(parents=True)
        super().__init__(folder)
        self.env["TMPDIR"] = str(folder / "tmp")
        self.canaries, self.heard = dict(CANARY), []

    def __call__(self, *args, **options):
        done = super().__call__(*args, **options)
        self.hear(" ".join(map(str, args[:3])), done.stdout + done.stderr)
        return done

    def hear(self, place, text):
        self.heard.append((f"output:{place}", text if isinstance(text, bytes) else text.encode()))
        return text

    def found_in(self, data):
        return {name for name, secret in self.canaries.items() if any(it in data for it in spellings(secret))}

    def given(self, text):
        """The canaries that a program has spelt backwards, which no mask hides, to show that it has them."""
        return self.found_in(text[::-1].encode())

    def files(self):
        for folder, folders, files in os.walk(self.folder):
            place = str(folder).removeprefix(str(self.state)).removeprefix(str(self.folder))
            yield f"names:{place}", " ".join(folders + files).encode()
            if "objects" in folders and "HEAD" in files:
                unpack = ["git", "--git-dir", folder, "cat-file", "--batch-all-objects", "--batch"]
                yield f"git:{place}", subprocess.check_output(unpack)
            for file in filter(Path.is_file, (Path(folder, name) for name in files)):
                with contextlib.suppress(FileNotFoundError):
                    yield f"file:{place}/{file.name}", file.read_bytes()

    def processes(self):
        """The daemon, its launcher and the test's commands, each with its descendants."""
        status = self.daemon()
        commands = [child.pid for child in self.children if child.poll() is None]
        roots = commands + [status[role] for role in ("pid", "launcher_pid") if role in status]
        for pid in filter(process_state, {pid for root in roots for pid in tree(root)}):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                words, env = (Path(f"/proc/{pid}/{part}").read_bytes() for part in ("cmdline", "environ"))
                program = os.path.basename(words.split(b"\0")[0].decode())
                yield f"arguments:{program}", words
                if pid not in commands:
                    yield f"environment:{program}", env

    def leaks(self, allowed=None):
        """Each place with its canaries. `allowed` maps patterns of places to the canaries that belong there."""
        allowed, leaks = {"file:/secrets.toml": NAMES} | (allowed or {}), {}
        for place, data in [*self.processes(), *self.files(), *self.heard]:
            belong = {name for pattern, names in allowed.items() if fnmatch.fnmatch(place, pattern) for name in names}
            if found := self.found_in(data) - belong:
                leaks.setdefault(place, set()).update(found)
        return leaks
