"""Customising a template step by step, with Hermit's own example files, and then training and deploying it."""

import json
import sys

from support.harness_folders import write

MANIFEST = """\
template:
  id: my-template            # a new id: this is not prompt-only any more
  version: "1.0"
  contract: "1"
  name: My template
exports:
  context: ADAPTER.md
  skills: skills
structure:
  learnable:
    - path: ADAPTER.md
      format: {text: true, max_bytes: 40000}
    - path: skills/**
      format: {text: true, max_bytes: 4000, max_files: 8}
  fixed:
    - EVOLVER.md
    - README.md
"""
EXPORTS = """\
exports:
  context: ADAPTER.md
  skills: skills
  tools:
    - name: count_words
      description: Count whitespace-separated words in text.
      entrypoint: tools.py:count_words
      input_schema: {type: object, properties: {text: {type: string}}, required: [text], additionalProperties: false}
      output_schema: {type: object, properties: {count: {type: integer}}, required: [count], additionalProperties: false}
"""
RULES = "# Working rules\n\nRepeat the input exactly. Do not add punctuation or commentary.\n"
SKILL = """\
---
name: check-input
description: Read the input twice before answering.
---
Read the whole input, then read it again, then answer.
"""
TOOL = """\
def count_words(text: str) -> dict:
    return {"count": len(text.split())}
"""
CHECKER = """\
def check(adapter_path) -> list:
    text = (adapter_path / "ADAPTER.md").read_text()
    return [] if "Repeat the input" in text else [{"path": "ADAPTER.md", "problem": "the rule about repeating the input is gone"}]
"""


def test_the_walkthrough(ostler):
    def harness(*words, **options):
        return ostler("harness", *words, cwd=ostler.folder, env={"OSTLER_PYTHON": sys.executable}, **options)

    harness("init", ".demo")
    template = (ostler.folder / ".demo/harness").rename(ostler.folder / ".demo/my_template")
    run = ["--config", ".demo/run.yaml", "template=my_template", "trainer.run_name=my-template"]
    with_tool = MANIFEST.replace("exports:\n  context: ADAPTER.md\n  skills: skills\n", EXPORTS) + "    - tools.py\n"
    for files, entry in [
        ({"ADAPTER.md": RULES}, None),
        ({"skills/check-input/SKILL.md": SKILL}, MANIFEST),
        ({"tools.py": TOOL}, with_tool),
        ({"check.py": CHECKER}, with_tool + "    - check.py\ncheck: check.py:check\n"),
    ]:
        write(template, files)
        if entry:
            assert "neither learnable nor fixed" in harness("check", *run, code=1).stdout
            write(template, {"adapter.yaml": entry})
        harness("check", *run)

    summary = json.loads(harness("train", *run, "evolver.name=record-only", "--json").stdout)
    assert summary["held_out"]["after"]["mean"] == 1 and "/trees/my-template-" in summary["tree"]
    harness("deploy", "--adapter", ".demo/my_template", "--workspace", ".demo/ws", "--host", "codex")
    assert "Repeat the input exactly." in (ostler.folder / ".demo/ws/AGENTS.md").read_text()

    write(template, {"ADAPTER.md": "Repeat the input.\n"})
    summary = json.loads(harness("train", *run, "trainer.run_name=edited", "--json").stdout)
    assert summary["held_out"]["before"]["mean"] < summary["held_out"]["after"]["mean"] == 1
    harness("deploy", "--adapter", summary["checkout"], "--workspace", ".demo/ws", "--host", "codex")
    assert "Add no punctuation." in (ostler.folder / ".demo/ws/AGENTS.md").read_text()


def test_the_starter_learns_with_no_python(ostler):
    env = {"OSTLER_PYTHON": "/nowhere"}
    ostler("harness", "init", ostler.folder / "demo", env=env)
    summary = ostler.json("harness", "train", "--config", ostler.folder / "demo/run.yaml", env=env)
    assert summary["kept"] == 2 and summary["held_out"]["gain"]["low"] > 0
