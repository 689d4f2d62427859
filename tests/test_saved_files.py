"""Each file that people write, as their editors save it, in a folder with spaces and accents."""

import json
import sys

import pytest
from support import harness_folders
from support.driver import MANIFEST
from support.engines import script
from support.harness_folders import write
from support.training import Zoo

HARMLESS = {
    "plain": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "loose": lambda text: "\n \n" + text.replace("}\n", "} \t\r\n\n").replace('"\n', '"  \n\n').rstrip("\n"),
}
SECRETS = "# Keys\nKEY = '''\ncrème\nbrûlée'''\n"
SKILL = harness_folders.skill("a", "Thé")
FILES = {
    "adapter.toml": MANIFEST.format(
        exec='"/bin/sh"',
        args="""["-c", '''\necho "café $KEY" >seen\nexit\n''']""",
        pause="guaranteed",
        source="self-reported",
        extra='[defaults]\n"agent.KEY" = "secret:KEY"\n',
    ),
    "entry.json": '{\n  "file": "echo",\n  "argsNew": ["café", "{message}"],\n  "output": "text"\n}\n',
}


@pytest.fixture
def ostler(ostler):
    ostler.folder /= "déjà vu"
    ostler.folder.mkdir()
    ostler.state = ostler.folder / "état"
    ostler.env["OSTLER_STATE_DIR"] = str(ostler.state)
    return ostler


class Desk:
    """A sound file of each kind, and the commands that read them."""

    def __init__(self, ostler):
        self.ostler, self.folder, self.zoo = ostler, ostler.folder, Zoo(ostler)
        write(self.folder, FILES | {"état/secrets.toml": SECRETS, "my zoo/template/skills/a/SKILL.md": SKILL})
        (ostler.state / "secrets.toml").chmod(0o600)
        self.commands = {
            "adapter.toml": ["agent", "register", "a", "--manifest", self.folder],
            "entry.json": ["agent", "register", "e", "--engine", self.folder / "entry.json"],
            "état/secrets.toml": ["secret", "set", "OTHER"],
            "my zoo/template/adapter.yaml": ["harness", "check", self.zoo.folder / "template"],
            "my zoo/template/skills/a/SKILL.md": ["harness", "check", self.zoo.folder / "template"],
            **{f"my zoo/{name}": self.zoo.words("check") for name in ("run.yaml", "tasks.jsonl", "test.txt")},
        }

    def save(self, name, change):
        write(self.folder, {name: change((self.folder / name).read_text())})

    def read(self, name, code=0):
        done = self.ostler(*self.commands[name], input="value", code=code)
        return done.stdout + done.stderr


@pytest.fixture
def desk(ostler):
    return Desk(ostler)


@pytest.mark.parametrize("form", HARMLESS)
def test_a_harmless_change_gives_the_same_result(ostler, desk, form):
    for name in desk.commands:
        # Front matter must be at the very top.
        if form != "loose" or not name.endswith(".md"):
            desk.save(name, HARMLESS[form])
        desk.read(name)
    ostler("agent", "start", "a")
    ostler.wait_for("a", "stopped")
    assert (ostler.home("a") / "seen").read_bytes().decode() == "café crème\nbrûlée\n"
    assert ostler("agent", "ask", "e", "-", input=HARMLESS[form]("noir\n")).stdout.split() == ["café", "noir"]
    desk.zoo.write({"template/ADAPTER.md": "cow: moo\n"})
    results = desk.zoo.json("eval", "--adapter", desk.zoo.folder / "template")["results"]
    assert [(it["id"], it["score"]) for it in results] == [(f"test-{n}", n == 1) for n in range(4)]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text.encode("utf-16"), ":1: is UTF-16; save it as UTF-8"),
        (lambda text: text.replace("\n", "\n# é\n", 1).encode("cp1252"), ":2: is not UTF-8; save it as UTF-8"),
        (lambda text: f"```\n{text}```\n", ":1: "),
    ],
    ids=["UTF-16", "Windows-1252", "fenced"],
)
def test_a_file_that_cannot_be_read_is_named_with_its_line(desk, change, said):
    for name in desk.commands:
        sound = (desk.folder / name).read_bytes()
        desk.save(name, change)
        assert name + said in desk.read(name, code=1)
        write(desk.folder, {name: sound})


def test_a_no_break_space_is_found_above_the_line_that_it_breaks(desk):
    desk.save("my zoo/run.yaml", lambda text: text.replace(" template\n", "\u00a0template\n\n# Data\n"))
    assert "run.yaml:1: " in (said := desk.read("my zoo/run.yaml", code=1)) and "U+00A0" in said


def test_task_files_that_were_joined_keep_every_task(desk):
    desk.save("my zoo/tasks.jsonl", lambda text: text.replace('{"id": "val-0"', '\ufeff{"id": "val-0"'))
    assert "8 train, 4 val and 4 test" in desk.read("my zoo/tasks.jsonl")


@pytest.mark.parametrize(
    ("line", "said"), [("#!/bin/sh\r", "has CRLF line ends"), ("#! /no/python -u", "its #! line names /no/python")]
)
def test_a_script_with_a_broken_first_line_is_not_called_missing(ostler, line, said):
    file = script(ostler, "agent", f"{line}\necho hi\n")
    ostler.register("a", [file])
    assert said in ostler("agent", "start", "a", code=1).stderr
    assert said in ostler("run", "--", file, code=126).stderr


def test_python_tools_load_from_a_folder_with_accents_in_an_ascii_locale(ostler):
    ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "OSTLER_PYTHON": sys.executable}
    harness = harness_folders.make(ostler.folder / "harness")
    assert "1 tool" in ostler("harness", "check", harness, env=ascii).stdout


def test_a_checker_s_finding_with_half_a_character_is_kept(ostler):
    finding = json.dumps([{"path": "ADAPTER.md", "problem": "cut \ud83d"}])
    harness = harness_folders.make(ostler.folder / "harness")
    manifest = (harness / "adapter.yaml").read_text().replace("check.py:check", "sh check.sh")
    write(harness, {"adapter.yaml": manifest, "check.sh": f"printf %s '{finding}'"})
    assert "ADAPTER.md: cut �" in ostler("harness", "check", harness, env=harness_folders.PYTHON, code=1).stdout
