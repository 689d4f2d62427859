"""The processes of the run's PID namespace."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Process:
    pid: int
    parent: int
    name: str
    state: str
    words: list


def table():
    """All but the namespace's init and this process."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            head, _, tail = (folder / "stat").read_text().rpartition(") ")
            state, parent = tail.split()[:2]
            words = (folder / "cmdline").read_text().split("\0")
            found.append(Process(int(folder.name), int(parent), head.partition("(")[2], state, words))
    return [process for process in found if process.pid not in (1, os.getpid())]


def playing(role):
    """The pids of the `daemon`, the `launcher` or each `keeper`."""
    return [process.pid for process in table() if process.name == f"ostler-{role}" and process.state != "Z"]


def footprint(role):
    """Resident kilobytes that no file backs, and open descriptors, summed over the role's processes."""
    folders = [Path(f"/proc/{pid}") for pid in playing(role)]
    memory = sum(int((folder / "status").read_text().split("RssAnon:")[1].split()[0]) for folder in folders)
    return memory, sum(len(os.listdir(folder / "fd")) for folder in folders)
