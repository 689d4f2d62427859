"""GEPA, as it comes and tuned, and two controls, against the simulator."""

from __future__ import annotations

import importlib
import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import sim


class Run:
    """Counts the calls that reach the simulator, and notes what the learner would hand back after each count."""

    def __init__(self, scenario: str, seed: int, budget: int) -> None:
        self.scenario, self.seed, self.budget, self.data = scenario, seed, budget, sim.world(seed)
        self.rollouts = 0
        self.curve = [(0, sim.SEED_TEXT)]
        self.reflected_at: list[int] = []

    def task(self, messages: list[sim.Row]) -> str:
        self.rollouts += 1
        return sim.complete(f"task/{self.scenario}/{self.seed}", list(messages))

    def reflect(self, prompt: str) -> str:
        self.reflected_at.append(self.rollouts)
        return sim.complete(f"reflect/{self.scenario}/{self.seed}", [{"role": "user", "content": prompt}])

    def hold(self, text: str) -> None:
        self.curve.append((self.rollouts, text))

    def at(self, rollouts: int) -> tuple[str, int]:
        """The text that was held, and the reflections made, within so many rollouts."""
        texts = [text for count, text in self.curve if count <= rollouts]
        return texts[-1], sum(count <= rollouts for count in self.reflected_at)


Learner = Callable[[Run], None]


def with_gepa(val: int = 50, **options: object) -> Learner:
    def learn(run: Run) -> None:
        gepa = importlib.import_module("gepa")
        result = importlib.import_module("gepa.adapters.default_adapter.default_adapter").EvaluationResult

        def stop(state: Any) -> bool:
            scores = state.program_full_scores_val_set
            run.hold(state.program_candidates[scores.index(max(scores))]["p"])
            return bool(run.rollouts >= run.budget or state.i > 3000)

        train, validation = ([row | {"input": row["prompt"]} for row in run.data[split]] for split in ("train", "val"))
        gepa.optimize(
            {"p": sim.SEED_TEXT},
            train,
            validation[:val],
            task_lm=run.task,
            reflection_lm=run.reflect,
            evaluator=lambda row, answer: result(*sim.judge(row, answer)),
            stop_callbacks=stop,
            logger=SimpleNamespace(log=lambda _: None),
            seed=run.seed,
            **options,
        )

    return learn


def control(gated: bool) -> Learner:
    """Batches of 8 and no validation. With a gate, a rewrite is kept only if it beats its parent on the batch."""

    def learn(run: Run) -> None:
        def attempt(text: str, rows: list[sim.Row]) -> list[tuple[float, str]]:
            system = {"role": "system", "content": text}
            return [sim.judge(row, run.task([system, {"role": "user", "content": row["prompt"]}])) for row in rows]

        text, chance = sim.SEED_TEXT, random.Random(run.seed)
        while run.rollouts < run.budget:
            order = chance.sample(run.data["train"], 150)
            for batch in (order[start : start + 8] for start in range(0, 150, 8)):
                old = attempt(text, batch)
                if run.rollouts > run.budget or all(score for score, _ in old):
                    continue
                new = run.reflect(text + "\n" + "\n".join(feedback for _, feedback in old)).strip("`\n")
                if not gated or sum(score for score, _ in attempt(new, batch)) > sum(score for score, _ in old):
                    run.hold(text := new)

    return learn


def tuned(size: int, val: int = 50) -> Learner:
    return with_gepa(
        val, reflection_minibatch_size=size, candidate_selection_strategy="current_best", cache_evaluation=True
    )


LOOP = "keep-if-better loop"
LEARNERS = {
    "gepa default": with_gepa(),
    "gepa batch 8": tuned(8),
    "gepa batch 16": tuned(16),
    "gepa batch 8, val 20": tuned(8, 20),
    "keep-all loop": control(gated=False),
    LOOP: control(gated=True),
}
