"""Keeps the fleet at work for one round."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

from support.driver import BINARY, until

from faults.fleet import STREAMERS, TELLERS

# Longer than the minute for which `ostler call` tries to rejoin.
LONGEST_COMMAND = 90


def is_whole(reply):
    """The talker's reply is two lines with consecutive numbers."""
    numbers = re.fullmatch(r"life-\d+ (\d+)\.\nlife-\d+ (\d+)\.\n", reply)
    return numbers and int(numbers[1]) + 1 == int(numbers[2])


class Load:
    """A context in which the agents work. Leaving it waits for every command, and for the training run's end."""

    def __init__(self, fleet, run, rest, tally):
        self.fleet, self.run, self.rest, self.tally = fleet, run, rest, tally
        self.over, self.threads = threading.Event(), ThreadPoolExecutor(32)
        self.children, self.summary = {}, None
        self.summary_file = fleet.disk / "runs" / run / "summary.json"
        self.gates = [fleet.witness(name) / "rest" for name in TELLERS + STREAMERS]

    def __enter__(self):
        for gate in self.gates:
            gate.symlink_to(str(self.rest))
        self.work = [self.threads.submit(loop) for loop in (self.ask, self.call, self.visit, self.train)]
        return self

    def __exit__(self, *_):
        self.over.set()
        for gate in self.gates:
            gate.unlink()
        for work in self.work:
            work.result()
        self.threads.shutdown()
        # The ledger takes a moment to notice that there is space again, so a try may fail.
        until(lambda: self.summary_file.exists() or self.finish(self.spawn(self.fleet.train(self.run))) is not None)
        self.summary = json.loads(self.summary_file.read_text())

    def spawn(self, words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([BINARY, *map(str, words)], env=self.fleet.ostler.env, text=True, **pipes)

    def finish(self, child):
        """What it printed, if it succeeded. It may fail, but must neither hang nor panic."""
        out, err = child.communicate(timeout=LONGEST_COMMAND)
        with open(self.fleet.folder / "commands.log", "a") as log:
            print(self.run, child.args[1:5], child.returncode, repr(err), file=log)
        assert "panicked" not in err, err
        self.tally["commands refused for a full disk"] += "space" in err
        return out if child.returncode == 0 else None

    def begin(self, words):
        child = self.spawn(words)
        self.work.append(self.threads.submit(self.finish, child))
        return child

    def repeat(self, kind, words, rests):
        """Yields the document of each try that succeeds."""
        while not self.over.wait(rests * self.rest):
            self.children[kind] = self.spawn([*words, "--json"])
            if out := self.finish(self.children[kind]):
                self.tally[kind] += 1
                yield json.loads(out)

    def ask(self):
        for turn in self.repeat("ACP turns", self.fleet.ask(), 1):
            assert is_whole(turn["reply"]), turn

    def call(self):
        for turn in self.repeat("door calls", self.fleet.call("server"), 2):
            assert re.fullmatch(r"\d+\n?", turn["reply"]), turn

    def visit(self):
        for turn in self.repeat("guest turns", self.fleet.call("host"), 2):
            assert is_whole(turn["reply"]), turn

    def train(self):
        next(self.repeat("training runs", self.fleet.train(self.run), 2), None)
