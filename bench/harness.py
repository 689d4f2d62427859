#!/usr/bin/env python3
"""harness.py [TASKS]: what checking, training and deploying cost beside Hermit, and how training grows with tasks.

The template has a skill, a Python tool and a Python checker. The agent echoes and the learner records, so all of the
time is overhead. Both products run the same Python agent and judge on the same interpreter.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from products import PEERS, Figures, Ostler, isolate, median_ms, report, seconds

PROGRAMS = PEERS / "learn/bin"
ROUNDS = int(os.environ.get("ROUNDS", "5"))
TASKS = int(sys.argv[1]) if sys.argv[1:] else 10_000
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
COUNT = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
TOOL = {"name": "count_words", "description": "Count words.", "entrypoint": "tools.py:count_words"}
MANIFEST = {
    "template": {"id": "my-template", "version": "1.0", "contract": "1", "name": "My template"},
    "exports": {
        "context": "ADAPTER.md",
        "skills": "skills",
        "tools": [TOOL | {"input_schema": TEXT, "output_schema": COUNT}],
    },
    "structure": {
        "learnable": [
            {"path": "ADAPTER.md", "format": {"text": True, "max_bytes": 40000}},
            {"path": "skills/**", "format": {"text": True, "max_bytes": 4000, "max_files": 8}},
        ],
        "fixed": ["EVOLVER.md", "README.md", "tools.py", "check.py"],
    },
    "check": "check.py:check",
}
FILES = {
    "template/adapter.yaml": json.dumps(MANIFEST),
    "template/ADAPTER.md": "# Working rules\n\nRepeat the input exactly.\n",
    "template/EVOLVER.md": "Edit ADAPTER.md and the skills.\n",
    "template/README.md": "A template.\n",
    "template/skills/check-input/SKILL.md": "---\nname: check-input\ndescription: Read twice.\n---\nRead it twice.\n",
    "template/tools.py": "def count_words(text):\n    return {'count': len(text.split())}\n",
    # Hermit passes a string.
    "template/check.py": "import pathlib\n\ndef check(folder):\n"
    "    text = (pathlib.Path(folder) / 'ADAPTER.md').read_text()\n"
    "    return [] if 'Repeat the input' in text else [{'path': 'ADAPTER.md', 'problem': 'the rule is gone'}]\n",
    "info/README.md": "Echo the prompt.\n",
    "judge.py": "def score(task, run_output):\n    return float(run_output.output == task['expected'])\n",
    "ostler_agent.py": "def run(task, adapter):\n    return task['prompt']\n",
    "hermit_agent.py": "from hermit.task import RunOutput\n\n"
    "def run(task, adapter):\n    return RunOutput(output=task['prompt'], cost_usd=0.0)\n",
    "record-only/evolver.yaml": "class: recorder.py:Recorder\n",
    "record-only/recorder.py": "from hermit.evolver.base import Evolver, StepResult\n\n"
    "class Recorder(Evolver):\n    def step(self, ctx):\n        return StepResult(status='done', summary='seen')\n",
}


def write_task(folder: Path, product: str, size: int = 2, step_size: int = 1) -> None:
    ids = [f"train-{number}" for number in range(size)]
    config = {
        "template": "template",
        "task_info": "info",
        "data": {"tasks": "tasks.jsonl", "train": "train.txt", "test": "test.txt", "step_size": step_size},
        "agent": {"name": f"{product}_agent.py:run", "concurrency": 1},
        "judge": {"path": "judge.py"},
        "evolver": {"name": "record-only"},
        "sandbox": {"enabled": False},
        "trainer": {"budget": {"tokens": 1000, "hours": 1}},
    }
    tasks = "".join(json.dumps({"id": name, "prompt": name, "expected": name}) + "\n" for name in [*ids, "test-1"])
    data = {"run.yaml": json.dumps(config), "tasks.jsonl": tasks, "train.txt": "\n".join(ids), "test.txt": "test-1"}
    for name, text in (FILES | data).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def environment(p: Ostler) -> dict[str, str]:
    """Hermit dials public addresses to test its sandbox if it finds bubblewrap, so PATH has only what is needed."""
    (p.dir / "bin").mkdir()
    for name in ("git", "tar", "sh"):
        (p.dir / "bin" / name).symlink_to(shutil.which(name) or name)
    return p.env | {"PATH": f"{PROGRAMS}:{p.dir}/bin", "HOME": str(p.dir)}


def walkthrough(product: str) -> Figures:
    with Ostler() as p:
        write_task(p.dir, product)
        env, numbers = environment(p), itertools.count()
        program = [str(p.binary), "harness"] if product == "ostler" else [str(PROGRAMS / "hermit")]

        def run(*args: str) -> None:
            done = subprocess.run([*program, *args], cwd=p.dir, env=env, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stdout + done.stderr

        def train() -> None:
            run("train", "--config", "run.yaml", f"trainer.output_dir=runs-{next(numbers)}")

        def cold() -> float:
            p.run("daemon", "stop", check=False)
            return 1000 * seconds(train)

        def deploy() -> None:
            run("deploy", "--adapter", "template", "--workspace", f"ws-{next(numbers)}", "--host", "codex")

        figures = {
            "check ms": median_ms(lambda: run("check", "--config", "run.yaml"), ROUNDS),
            "train ms": median_ms(train, ROUNDS),
            "deploy ms": median_ms(deploy, ROUNDS),
        }
        if product == "ostler":
            figures["train with no daemon yet, ms"] = sorted(cold() for _ in range(ROUNDS))[ROUNDS // 2]
        return figures


def growth(size: int) -> Figures:
    with Ostler() as p:
        write_task(p.dir, "ostler", size, step_size=8)
        env = environment(p)
        took = seconds(lambda: p.run("harness", "train", "--config", "run.yaml", cwd=p.dir, env=env, timeout=600))
        return {f"{size:,} tasks, s": took}


if __name__ == "__main__":
    isolate()
    ours, theirs = walkthrough("ostler"), walkthrough("hermit")
    report("ostler", ours)
    report("hermit", theirs)
    report("times faster", {name.removesuffix(" ms"): theirs[name] / ours[name] for name in theirs})
    report("ostler", growth(TASKS // 10) | growth(TASKS))
