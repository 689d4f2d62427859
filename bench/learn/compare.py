#!/usr/bin/env python3
"""compare.py: held-out scores of Ostler's learner on the simulator, beside GEPA and two controls.

Ostler runs as the real binary, with its defaults, and its calls are counted at the simulator's HTTP server. Each of its
budgets is a run of its own, which also pays for validation. Scores do not depend on the machine or its load.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from http.server import ThreadingHTTPServer
from pathlib import Path

import peers
import sim

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from products import PEERS, Ostler, isolate

PEER_BUDGET = 3000
MANIFEST = """\
template: {id: router, version: "1"}
exports: {context: ADAPTER.md}
structure: {learnable: [ADAPTER.md]}
"""
JUDGE = """\
import sys

sys.path.insert(0, {folder!r})
import sim


def score(task, run_output):
    return dict(zip(["score", "feedback"], sim.judge(task, run_output.output)))
"""
# For each budget: the score on the test split, and the number of reflection calls.
Result = dict[int, tuple[float, int]]


def score(scenario: str, seed: int, text: str) -> float:
    rows = sim.world(seed)["test"]
    return statistics.fmean(sim.judge(row, sim.act(scenario, seed, text, row["prompt"]))[0] for row in rows)


def write_task(folder: Path, scenario: str, seed: int, url: str) -> Path:
    """The test split is left out. Returns the config."""
    world = sim.world(seed)
    (folder / "template").mkdir()
    (folder / "template/adapter.yaml").write_text(MANIFEST)
    (folder / "template/ADAPTER.md").write_text(sim.SEED_TEXT + "\n")
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in world["train"] + world["val"]))
    (folder / "judge.py").write_text(JUDGE.format(folder=str(Path(sim.__file__).resolve().parent)))
    config = {
        "template": "template",
        "data": {"tasks": "tasks.jsonl"} | {split: [row["id"] for row in world[split]] for split in ("train", "val")},
        "llm": {"base_url": url, "model": f"reflect/{scenario}/{seed}"},
        "agent": {"name": "chat", "concurrency": 1, "params": {"model": f"task/{scenario}/{seed}"}},
        "judge": {"path": "judge.py"},
    }
    (folder / "run.yaml").write_text(json.dumps(config))
    return folder / "run.yaml"


def with_ostler(scenario: str, seed: int, budgets: list[int]) -> Result:
    result = {}
    with Ostler() as p, ThreadingHTTPServer(("127.0.0.1", 0), sim.Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        p.env["OSTLER_PYTHON"] = sys.executable
        config = write_task(p.dir, scenario, seed, f"http://127.0.0.1:{server.server_port}/v1")
        for budget in budgets:
            sim.Handler.counts.clear()
            limits = f"trainer={{run_name: at-{budget}, budget: {{rollouts: {budget}}}}}"
            p.run("harness", "train", "--config", str(config), limits, timeout=300)
            rollouts, reflections = (sim.Handler.counts[f"{role}/{scenario}/{seed}"] for role in ("task", "reflect"))
            assert rollouts <= budget, f"{rollouts} rollouts on a budget of {budget}"
            text = (p.dir / f"runs/at-{budget}/checkout/ADAPTER.md").read_text()
            result[budget] = score(scenario, seed, text), reflections
        server.shutdown()
    return result


def measure(learner: str, scenario: str, seed: int, budgets: list[int]) -> Result:
    if learner == "ostler":
        return with_ostler(scenario, seed, budgets)
    peers.LEARNERS[learner](run := peers.Run(scenario, seed, PEER_BUDGET))
    held = {budget: run.at(budget) for budget in [*budgets, PEER_BUDGET]}
    return {budget: (score(scenario, seed, text), reflections) for budget, (text, reflections) in held.items()}


def lead(ours: list[float], theirs: list[float]) -> str:
    """The mean paired difference, with a 95% bootstrap interval."""
    gaps, chance = [a - b for a, b in zip(ours, theirs, strict=True)], random.Random(0)
    cuts = statistics.quantiles((statistics.fmean(chance.choices(gaps, k=len(gaps))) for _ in range(2000)), n=40)
    return f"{statistics.fmean(gaps):+.3f} ({cuts[0]:+.3f} to {cuts[-1]:+.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="100-139", help="FIRST-LAST; the learner was tuned on 0-19")
    parser.add_argument("--budgets", type=int, nargs="+", default=[300, 600])
    parser.add_argument("--scenarios", nargs="+", choices=sim.SCENARIOS, default=list(sim.SCENARIOS))
    parser.add_argument("--no-gepa", action="store_true", help=f"it is looked for in {PEERS}/learn")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    sys.path += map(str, PEERS.glob("learn/lib/*/site-packages"))
    first, last = map(int, args.seeds.split("-"))
    seeds, top = range(first, last + 1), max(args.budgets)
    learners = ["ostler", *(name for name in peers.LEARNERS if not (args.no_gepa and "gepa" in name))]
    marks = [*args.budgets, PEER_BUDGET]
    columns = ["Scenario", "Learner", *(f"At {mark:,}" for mark in marks), f"Reflections at {top}"]
    print("|", " | ".join([*columns, f"Ostler at {top}, less this"]), "|\n" + "|---" * (len(columns) + 1) + "|")
    with ProcessPoolExecutor(args.jobs) as pool:
        for scenario in args.scenarios:
            ours: list[float] = []
            for learner in learners:
                jobs = [pool.submit(measure, learner, scenario, seed, args.budgets) for seed in seeds]
                results = [job.result() for job in jobs]
                scores = {mark: [result[mark][0] for result in results] for mark in results[0]}
                cells = [f"{statistics.fmean(scores[mark]):.3f}" if mark in scores else "" for mark in marks]
                cells.append(f"{statistics.fmean(result[top][1] for result in results):.0f}")
                against = PEER_BUDGET if "gepa" in learner else top
                cells.append(f"{lead(ours, scores[against])}, at {against:,}" if ours else "")
                ours = ours or scores[top]
                print("|", " | ".join([scenario, learner, *cells]), "|", flush=True)


if __name__ == "__main__":
    isolate()
    main()
