"""A small task to train on, and a stand-in model for it.

The prompt of a task is an animal, and its answer a sound. The agent knows a sound if its instructions have the line
`animal: sound`, and the last such line wins.
"""

import json
import re
import subprocess
import sys

import pytest

from support.harness_folders import write
from support.provider import Provider

SOUNDS = {"cat": "meow", "cow": "moo", "dog": "woof", "owl": "hoot"}
RULES = "".join(f"{animal}: {sound}\n" for animal, sound in SOUNDS.items())
START = "Name the sound.\n"
MANIFEST = """\
# This comment must survive.
template: {id: zoo, version: "1.0"}
exports: {context: ADAPTER.md, skills: skills}
structure:
  learnable:
    - {path: ADAPTER.md, format: {text: true, max_bytes: 4000}}
    - {path: skills/**, format: {text: true, max_files: 2}}
  fixed: [EVOLVER.md, check.py]
"""
AGENT = """read -r animal _; sed -n "s/^$animal: //p" "$OSTLER_HARNESS/ADAPTER.md" | tail -n 1"""
CONFIG = """\
template: template
data: {tasks: tasks.jsonl, train: train.txt, val: val.txt, test: test.txt, step_size: 4, shuffle: false}
agent: {name: sh agent.sh}
judge: {name: exact}
evolver: {name: sh learner.sh}
trainer: {run_name: r}
"""
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


class Zoo:
    """`zoo.train("a.b=c")` trains with overrides, and returns the summary."""

    def __init__(self, ostler):
        self.ostler, self.folder = ostler, ostler.folder / "my zoo"
        self.config, self.run = self.folder / "run.yaml", self.folder / "runs/r"
        self.base = []
        ostler.env["OSTLER_PYTHON"] = sys.executable
        template = {"adapter.yaml": MANIFEST, "ADAPTER.md": START, "EVOLVER.md": "One line for each animal.\n"}
        write(self.folder / "template", template)
        self.write({"run.yaml": CONFIG, "agent.sh": AGENT, "learner.sh": f"printf '{RULES}' >ADAPTER.md"})
        self.tasks(train=8, val=4, test=4)

    def write(self, files):
        write(self.folder, files)

    def tasks(self, **sizes):
        rows = []
        for split, size in sizes.items():
            animals = [(f"{split}-{number}", [*SOUNDS][number % 4]) for number in range(size)]
            rows += [{"id": id, "prompt": f"{it} of the {split} pen", "expected": SOUNDS[it]} for id, it in animals]
            self.write({f"{split}.txt": "".join(f"{id}\n" for id, _ in animals)})
        self.write({"tasks.jsonl": "".join(json.dumps(row) + "\n" for row in rows)})

    def steps(self, *scripts):
        """Makes the learner run one shell script for each step."""
        cases = "".join(f"{number}) {script} ;;\n" for number, script in enumerate(scripts, 1))
        count = 'echo >>"$OSTLER_NOTES/steps"\ncase $(wc -l <"$OSTLER_NOTES/steps" | tr -d " ") in\n'
        self.write({"learner.sh": f"{count}{cases}esac\n"})

    def words(self, verb, *words):
        return ["harness", verb, "--config", self.config, *self.base, *words]

    def __call__(self, verb, *words, **options):
        return self.ostler(*self.words(verb, *words), **options)

    def json(self, verb, *words, **options):
        return self.ostler.json(*self.words(verb, *words), **options)

    def train(self, *words, **options):
        return self.json("train", *words, **options)

    def log(self):
        return self.ostler.json("harness", "log", self.run)["steps"]

    def verdicts(self):
        return [step["status"] for step in self.log()]

    def result(self, path="ADAPTER.md"):
        return (self.run / "checkout" / path).read_text()


def git(summary, *words):
    command = ["git", "--git-dir", summary["tree"], *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def answer(instructions, prompt):
    return (re.findall(f"^{prompt.split()[0]}: (.*)", instructions, re.MULTILINE) or ["?"])[-1]


def lessons(prompt):
    """The lines that the failures in a request to the learner call for."""
    pairs = re.findall(r"Task:\n```\n(\w+).*?exactly: (\w+)", prompt, re.DOTALL)
    return [f"{animal}: {sound}" for animal, sound in dict.fromkeys(pairs)]


class Model(Provider):
    """Answers as `act` for the model `actor`, and as `reflect` for any other."""

    def __init__(self):
        super().__init__()
        self.act, self.script = answer, self.complete
        self.reflect = lambda lines, prompt: self.fenced(lines + [it for it in lessons(prompt) if it not in lines])

    @staticmethod
    def fenced(lines):
        return "Here it is:\n```markdown\n" + "\n".join(lines) + "\n```\nGood luck."

    def complete(self, call):
        *system, user = (message["content"] for message in call.body["messages"])
        if call.body["model"] == "actor":
            text = self.act("".join(system), user)
        else:
            text = self.reflect(re.search(r"```\n(.*?)\n```", user, re.DOTALL)[1].splitlines(), user)
        call.reply({"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": USAGE})

    def calls(self, model):
        return [call.body["messages"] for call in self.seen if call.body["model"] == model]


@pytest.fixture
def zoo(ostler):
    return Zoo(ostler)


@pytest.fixture
def model(zoo):
    """Also makes the zoo's agent `chat` and its learner `reflect`."""
    with Model() as server:
        llm = f"llm={{base_url: '{server.url}/v1', model: thinker, max_tokens: 300}}"
        zoo.base = [llm, "agent={name: chat, params: {model: actor}}", "evolver="]
        yield server
