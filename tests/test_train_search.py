"""The learner on the benchmark's simulator, through the real binary."""

import hashlib
import json
import sys

from support.driver import BINARY, ROOT

sys.path.insert(0, str(ROOT / "bench/learn"))
import compare
import sim


def test_the_simulator_is_frozen():
    said = []
    for scenario in sim.SCENARIOS:
        text = sim.SEED_TEXT
        for row in sim.world(7)["train"]:
            said.append(answer := sim.act(scenario, 7, text, row["prompt"]))
            said.append(text := sim.reflect(scenario, 7, f"{text}\n{sim.judge(row, answer)[1]}"))
    assert hashlib.sha256(json.dumps(said).encode()).hexdigest()[:16] == "a03ddb67197675cb"


def test_reflect_beats_the_keep_if_better_loop(monkeypatch):
    monkeypatch.setenv("OSTLER", str(BINARY))
    ours, loop = (
        sum(compare.measure(learner, "collapse", seed, [300])[300][0] for seed in range(3))
        for learner in ("ostler", compare.peers.LOOP)
    )
    assert ours > loop
