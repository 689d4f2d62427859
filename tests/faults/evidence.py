"""What Ostler says, beside what the provider, the programs and the kernel saw. Each part is read when first used."""

import json
from functools import cached_property

from faults import processes
from faults.fleet import KEPT, TELLERS

SLOT = 1024


class Evidence:
    """`before` is the fleet as the round began, `havoc` its faults, and `killed` every pid killed in any round."""

    def __init__(self, fleet, before, havoc, killed, summaries):
        self.fleet, self.before, self.havoc, self.killed, self.summaries = fleet, before, havoc, killed, summaries
        self.ostler = fleet.ostler

    @cached_property
    def agents(self):
        return self.fleet.agents()

    @cached_property
    def processes(self):
        return processes.table()

    @cached_property
    def calls(self):
        return self.ostler.json("calls", "--limit", 100_000)["calls"]

    @cached_property
    def bills(self):
        return list(self.fleet.provider.bills)

    @cached_property
    def events(self):
        return self.ostler.events()

    @cached_property
    def logs(self):
        guest = self.ostler("agent", "logs", "host", "--caller", "client", "--json").stdout.splitlines()
        own = {name: self.ostler.log(name) for name in [*TELLERS, "talker"]}
        return own | {"host": [json.loads(line)["text"] for line in guest]}

    @cached_property
    def open_slots(self):
        file = self.ostler.state / "reservations"
        return sum(map(bool, file.read_bytes()[::SLOT])) if file.exists() else 0

    def history(self, name):
        return list(map(json.loads, (self.ostler.home(name) / "logs/instance.log").read_text().splitlines()))

    def lives(self, name):
        """For each process that the agent has had: the lines that it wrote, and whether its keeper was killed."""
        files = self.fleet.witness(name).glob("life-*")
        # A process whose keeper died at once finds that its parent is 1.
        killed = self.killed | {1} if name in KEPT else set()
        return {file.stem: (int(file.read_text() or 0), int(file.suffix[1:]) in killed) for file in files}
