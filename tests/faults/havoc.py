"""The faults. The seed fixes their order and their targets; what each one interrupts is left to timing."""

import contextlib
import errno
import os
import signal
import time
from itertools import pairwise

from support.driver import until

from faults import processes
from faults.fleet import AGENTS, KEPT
from faults.stand_in import BREAKAGES

KILLS = ["daemon"] * 3 + ["launcher", "daemon and launcher", "trainer", "guest"] + ["keeper", "agent", "engine"] * 2
COMMANDS = [["restart"], ["restart"], ["stop"], ["start"], ["start"], ["pause"], ["resume"], ["drain"]]


def send(number, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Havoc:
    """One round's faults. `killed` holds pids; `crashed` and `commanded` hold the names of agents."""

    def __init__(self, fleet, load, chance, tally):
        self.fleet, self.load, self.chance, self.tally = fleet, load, chance, tally
        self.killed, self.crashed, self.commanded = set(), set(), set()
        self.filler = fleet.disk / "filler"

    def record(self, kind, *details):
        self.tally[kind] += 1
        with open(self.fleet.folder / "faults.log", "a") as log:
            print(f"{time.time():.3f}", self.load.run, kind, *details, file=log)

    def wreak(self, kills, seconds):
        """With no kills, only the provider and the askers' commands suffer."""
        steps = [self.break_provider, self.interrupt_asker] * 2
        if kills:
            steps += [self.kill] * kills + [self.fill_disk, self.command, self.command] * 2
        else:
            steps += [self.interrupt_asker] * 10
        self.chance.shuffle(steps)
        moments = sorted(self.chance.uniform(0, seconds) for _ in steps)
        for step, (last, moment) in zip(steps, pairwise([0, *moments]), strict=True):
            time.sleep(moment - last)
            if self.chance.random() < 0.3 or not kills:
                self.mend()
            step()
        time.sleep(seconds - moments[-1])
        self.mend()

    def mend(self):
        self.filler.unlink(missing_ok=True)
        self.fleet.provider.breakage = None

    def victims(self, kind, name):
        table = [process for process in processes.table() if process.state != "Z"]
        agents = [process for process in table if str(self.fleet.witness(name)) in process.words]
        match kind:
            case "agent":
                return [process.pid for process in agents]
            case "keeper":
                return [keeper for keeper in processes.playing("keeper") if keeper in [it.parent for it in agents]]
            case "engine":
                return [process.pid for process in table if process.words[-2:-1] == ["engine"]][:1]
            case "guest":
                return [process.pid for process in table if process.words[-2:-1] == [str(self.fleet.witness("host"))]][
                    -1:
                ]
            case "trainer":
                return [process.pid for process in table if process.words[1:3] == ["harness", "train"]][:1]
        return [pid for role in kind.split(" and ") for pid in processes.playing(role)]

    def kill(self):
        """A target that does not turn up soon gives way to the daemon."""
        kind, name = self.chance.choice(KILLS), self.chance.choice(KEPT)
        deadline = time.monotonic() + 0.5
        while not (pids := self.victims(kind, name)) and time.monotonic() < deadline:
            time.sleep(0.01)
        if not pids:
            kind, pids = "daemon", until(lambda: processes.playing("daemon"))
        if kind in ("agent", "keeper"):
            self.crashed.add(name)
        elif kind == "guest":
            self.crashed.add("host")
        self.killed.update(pids)
        self.record(f"kills of the {kind}", name, pids)
        # Frozen first, so that neither sees the other die.
        send(signal.SIGSTOP, pids)
        send(signal.SIGKILL, pids)

    def fill_disk(self):
        self.record("full disks")
        with open(self.filler, "ab", buffering=0) as file:
            for size in (1 << 22, 1 << 16, 1 << 12):
                try:
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
                except OSError as error:
                    assert error.errno == errno.ENOSPC, error

    def break_provider(self):
        self.fleet.provider.breakage = self.chance.choice(BREAKAGES)
        self.record("provider failures", self.fleet.provider.breakage)

    def interrupt(self, child):
        number = self.chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
        if child and child.poll() is None:
            child.send_signal(number)
            self.record("interrupted commands", number.name, *child.args[1:4])

    def interrupt_asker(self):
        self.interrupt(
            self.load.children.get(self.chance.choice(["ACP turns", "door calls", "guest turns", "training runs"]))
        )

    def command(self):
        """A lifecycle command, which is interrupted or left to meet the faults that follow."""
        verb, name = self.chance.choice(COMMANDS), self.chance.choice(AGENTS)
        self.commanded.add(name)
        self.record("lifecycle commands", *verb, name)
        child = self.load.begin(["agent", *verb, name])
        if self.chance.random() < 0.5:
            time.sleep(self.chance.uniform(0, 0.03))
            self.interrupt(child)
