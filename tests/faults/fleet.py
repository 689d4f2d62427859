"""The agents, their limits, and the ways to ask them for work."""

import json
import shlex
import sys
from pathlib import Path

from support.door import free_port
from support.driver import Ostler
from support.engines import entry, script
from support.metered import OBSERVED
from support.training import Zoo

from faults import programs
from faults.stand_in import INPUT, TIMEOUT

TELLERS = ["free-teller", "held-teller", "capped-teller"]
STREAMERS = ["blocked-streamer", "paused-streamer"]
# Each of these has one process and a keeper.
KEPT = [*TELLERS, *STREAMERS, "talker"]
# Behind doors: an engine, and an ACP agent that runs as a guest for its caller.
SERVED = ["server", "host"]
AGENTS = [*KEPT, *SERVED]
RATES = {"input": 3, "output": 15}
TEXT_ENGINE = {"argsNew": ["engine"], "output": "text", "replyField": None}
CALL = INPUT + programs.CAP
TRAINING_TOKENS = 12 * CALL
# For each limit: whom it holds, its unit, about what they spend in one rest, and the command that sets it.
LIMITS = {
    "capped-teller": (["capped-teller"], "tokens", 3, "agent config set capped-teller budget.tokens.cumulative"),
    "blocked-streamer": (
        ["blocked-streamer"],
        "tokens",
        CALL,
        "agent config set blocked-streamer budget.tokens.cumulative",
    ),
    "paused-streamer": (
        ["paused-streamer"],
        "dollars",
        15 * CALL,
        "agent config set paused-streamer budget.dollars.cumulative",
    ),
    "pool": (["talker", *SERVED], "tokens", CALL // 2, "pool set pool --tokens"),
    "caller": (["server"], "tokens", CALL // 6, "peer limit server client --tokens"),
}


class Fleet:
    def __init__(self, folder, provider):
        self.folder, self.provider, self.disk = folder, provider, folder / "disk"
        self.ostler = ostler = Ostler(folder)
        ostler.state = self.disk / "state"
        ostler.env |= {"OSTLER_STATE_DIR": str(ostler.state), "OPENAI_API_KEY": "none"}
        self.limits = {}
        ostler("pool", "create", "pool", "--tokens", 1)
        for name in TELLERS:
            ostler.register(name, self.program("teller", name))
        ostler.set("held-teller", {"budget.tokens.per_run": 10**9})
        for name in STREAMERS:
            ostler.register(name, self.program("streamer", name), self.metering(name), **OBSERVED)
        ostler.set("blocked-streamer", {"budget.breach_action": "block"})
        self.add_talker("talker")
        self.add_talker("host")
        ostler.set("host", {"serve.idle_secs": 1, "sandbox.write": shlex.join([str(self.witness("host"))])})
        self.add_engines()
        for name in SERVED:
            self.serve(name)
        for name in [*KEPT, "host"]:
            ostler.set(name, {"restart.policy": "always"})
        self.zoo = Zoo(ostler)
        self.zoo.tasks(train=4, val=0, test=2)
        self.zoo.write({"agent.sh": "exec " + shlex.join(self.program("actor", "actor"))})

    def witness(self, name):
        return self.folder / "witness" / name

    def program(self, role, name):
        self.witness(name).mkdir(parents=True)
        return [sys.executable, "-SB", programs.__file__, role, str(self.witness(name))]

    def metering(self, name):
        rates = {f"cost.rate.{side}": rate for side, rate in RATES.items()}
        return rates | {"metering.upstream_base_url": f"{self.provider.url}/{name}", "metering.timeout_secs": TIMEOUT}

    def add_talker(self, name):
        command, *args = self.program("talker", name)
        self.ostler("agent", "register", name, "--kind", "acp")
        config = {"acp.command": command, "acp.args": json.dumps(args), "budget.pool": "pool"}
        self.ostler.set(name, self.metering(name) | config)

    def add_engines(self):
        ostler = self.ostler
        file = script(ostler, "engine", f"#!{sys.executable} -SB\n{Path(programs.__file__).read_text()}")
        ostler("agent", "register", "server", "client", "--engine", entry(ostler, file, **TEXT_ENGINE))
        config = {"budget.pool": "pool", "sandbox.network": "meter", "model": "gpt-4o-mini"}
        ostler.set("server", self.metering("server") | config)

    def serve(self, name):
        ostler, port = self.ostler, free_port()
        ostler.set(name, {"serve.listen": port})
        server, client = (ostler("identity", it).stdout.strip() for it in (name, "client"))
        ostler("peer", "add", name, "client", "--fingerprint", client)
        ostler("peer", "add", "client", name, "--fingerprint", server, "--url", f"https://127.0.0.1:{port}")
        ostler("policy", "allow", name, "--caller", "client", "ask")
        ostler("policy", "allow", "client", "--caller", name, "call")

    def set_limit(self, name, amount):
        """Dollars are given in millionths."""
        _, unit, _, command = LIMITS[name]
        self.ostler(*command.split(), f"{amount / 1e6:.6f}" if unit == "dollars" else amount)
        self.limits[name] = amount

    def agents(self):
        return {agent["name"]: agent for agent in self.ostler.json("agent", "list")["instances"]}

    @staticmethod
    def ask(cap=programs.CAP):
        return ["agent", "ask", "talker", cap]

    @staticmethod
    def call(name, cap=programs.CAP):
        return ["call", "client", name, cap]

    def train(self, run):
        price = json.dumps(RATES)
        llm = f"llm={{base_url: '{self.provider.url}/train-{run}', model: gpt-4o-mini, price: {price}}}"
        trainer = f"{{run_name: {run}, output_dir: '{self.disk}/runs', budget: {{tokens: {TRAINING_TOKENS}}}}}"
        return self.zoo.words("train", llm, f"trainer={trainer}", "agent.concurrency=2")


def spent(agents, limit):
    names, unit, *_ = LIMITS[limit]
    fields = ["dollars"] if unit == "dollars" else ["input_tokens", "output_tokens"]
    return sum(agents[name]["usage"].get(f"cumulative_{field}", 0) for name in names for field in fields)
