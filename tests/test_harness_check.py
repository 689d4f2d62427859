"""Templates, and `harness check` on a folder."""

import os

import pytest
from support.harness_folders import PYTHON, edit, make, skill, snapshot, write


@pytest.fixture
def harness(ostler):
    ostler.env |= PYTHON
    return make(ostler.folder / "my harness")


def problems(ostler, folder):
    report = ostler.json("harness", "check", folder, code=1)
    assert not report["passed"]
    return [f"{each['path']}:{each['line'] or ''}: {each['problem']}" for each in report["problems"]]


def test_a_sound_harness_passes_and_is_left_as_it_was(ostler, harness):
    before = snapshot(harness)
    assert "my-template 1.0 passes: 1 skill, 1 role, 1 tool" in ostler("harness", "check", harness).stdout
    assert snapshot(harness) == before
    assert not ostler.state.exists()


def test_the_hash_follows_the_content_and_not_litter(ostler, harness):
    def hash():
        return ostler.json("harness", "check", harness)["hash"]

    first = hash()
    write(
        harness, dict.fromkeys([".DS_Store", "skills/.DS_Store", ".git/HEAD", "__pycache__/a.pyc", "ADAPTER.md~"], "")
    )
    assert hash() == first
    edit(harness / "ADAPTER.md", "exactly", "faithfully")
    assert hash() != first


def test_every_problem_is_reported_at_once_with_its_file_and_line(ostler, harness):
    edit(harness / "adapter.yaml", "  skills: skills", "  skils: skills")
    edit(harness / "adapter.yaml", 'version: "1.0"', "version: 1.0")
    edit(harness / "adapter.yaml", "max_files", "max_file")
    edit(harness / "adapter.yaml", "{type: integer}", "{type: whole}")
    write(
        harness, {"notes.txt": "", "ADAPTER.md": "Be brief.\n", "agents/reader.md": "---\nname: reader\n---\nRead.\n"}
    )
    expected = [
        "ADAPTER.md:: the rule is gone",
        'adapter.yaml:3: template.version: expected text; write it in quotes, as "1.0"',
        "adapter.yaml:8: exports.skils: unknown key; did you mean 'skills'?",
        "adapter.yaml:15: exports.tools.output_schema.properties.count.type: is not valid JSON Schema",
        "adapter.yaml:21: structure.learnable.format.max_file: unknown key; did you mean 'max_files'?",
        "agents/reader.md:1: 'description' is missing",
        "notes.txt:: is neither learnable nor fixed",
    ]
    found = problems(ostler, harness)
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected
    assert f"{harness}/adapter.yaml:8: exports.skils" in ostler("harness", "check", harness, code=1).stdout


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
WIDE_BOMB = f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 90}]\n"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("structure:", "exports:\n  context: ADAPTER.md\nstructure:", "adapter.yaml:16: duplicate key 'exports'"),
        ("  name: My template", "  name: [My template", "adapter.yaml:6: "),
        ("  skills: skills", "\tskills: skills", "adapter.yaml:8: "),
        (
            "id: my-template",
            "id:\u00a0my-template",
            "adapter.yaml:2: mapping values are not allowed in this context; rep",
        ),
        ("id: my-template", "id: ../up", "adapter.yaml:2: template.id: '../up' must start with"),
        ("skills: skills", "skills: ../skills", "adapter.yaml:8: exports.skills: is not a plain path"),
        ("skills: skills", "skills: skill", "adapter.yaml:8: exports.skills: there is no folder skill; did you"),
        ("agents: agents", "agents: /etc", "adapter.yaml:9: exports.agents: is not a plain path"),
        ("tools.py:count", "../tools.py:count", "adapter.yaml:13: exports.tools.entrypoint: ../tools.py is not a file"),
        ("check.py:check", "sh ../check.sh", "adapter.yaml:27: check: leaves the harness"),
        ("check.py:check", "check.py", "adapter.yaml:27: check: name the function too"),
        ("tools.py:count_words", "tools.py:count", "tools.py:: the tool count_words does not load: LookupError"),
        ("tools.py:count_words", "no-such-program", "adapter.yaml:: the tool count_words does not load"),
        ("context: ADAPTER.md", "context: README.md", "adapter.yaml:7: exports.context: must be ADAPTER.md"),
        ("max_bytes: 4000,", "max_bytes: lots,", "adapter.yaml:21: structure.learnable.format.max_bytes: invalid type"),
        ("{type: string}", "{$ref: 'file:///nowhere.json'}", "adapter.yaml:14: exports.tools.input_schema"),
        pytest.param("template:", BOMB + "template:", "adapter.yaml:", id="deep aliases"),
        pytest.param("template:", WIDE_BOMB + "template:", "adapter.yaml:", id="wide aliases"),
        pytest.param("My template", "[" * 5000, "adapter.yaml:5: ", id="nesting"),
    ],
)
def test_a_wrong_manifest_is_one_clear_problem(ostler, harness, old, new, said):
    edit(harness / "adapter.yaml", old, new)
    [found] = problems(ostler, harness)
    assert found.startswith(said)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"skills/bare/SKILL.md": "Just text.\n"}, "skills/bare/SKILL.md:1: has no front matter"),
        ({"skills/open/SKILL.md": "---\nname: open\n"}, "skills/open/SKILL.md:1: the front matter has no closing"),
        ({"skills/small/skill.md": skill("small")}, "skills/small/skill.md:: would be ignored"),
        ({"skills/twice/SKILL.md": skill("twice", "a\nname: b")}, "skills/twice/SKILL.md:4: duplicate key 'name'"),
        ({"skills/check-input/long": "x\n" * 2000 + "x"}, "skills/check-input/long:2001: has 4,001 bytes"),
        ({"skills/check-input/latin": b"a\n\xe9"}, "skills/check-input/latin:2: is not UTF-8"),
        ({"agents/reader.md": skill("reader").encode("utf-16")}, "agents/reader.md:1: is UTF-16"),
        ({f"skills/z/{n}": "x" * 4000 for n in range(8)}, "skills/z/7:: makes 9 files under skills/**"),
        ({"agents/second.md": skill("proof_reader")}, "agents/second.md:2: name: there are two roles"),
        ({"agents/reader.md": skill("../up")}, "agents/reader.md:2: name: the role's name"),
        ({"agents/deeper/more.md": skill("more")}, "agents/deeper/more.md:: is neither learnable nor fixed"),
        ({"ADAPTER.md": "Repeat the input\n<!-- ostler:other:end -->\n"}, "ADAPTER.md:2: holds a marker"),
        (
            {"tools.py": "import os\n\ndef count_words(:\n"},
            "tools.py:3: the tool count_words does not load: SyntaxError",
        ),
        ({"check.py": "def check(path):\n    return 1 / 0\n"}, "check.py:2: the checker failed: ZeroDivisionError"),
        ({"check.py": "def check(path):\n    pass\n"}, "check.py:: the checker must return a list"),
        ({"check.py": "def check(path):\n    return {'issues': ['no']}\n"}, ":: no"),
    ],
)
def test_a_wrong_file_is_one_clear_problem(ostler, harness, files, said):
    [found] = problems(ostler, write(harness, files))
    assert found.startswith(said)


def test_the_checker_s_argument_is_both_a_path_and_a_string(ostler, harness):
    checker = """\
import os, pathlib
from .helper import WORD
import helper

def check(folder):
    print("this is no result")
    files = [folder / "ADAPTER.md", folder + "/ADAPTER.md", os.path.join(folder, "ADAPTER.md"), f"{folder}/ADAPTER.md"]
    files += [pathlib.Path(folder) / "ADAPTER.md", folder.joinpath("ADAPTER.md"), *folder.glob("AD*")]
    assert isinstance(folder, str) and folder.is_dir() and folder.endswith(folder.name) and folder == files[0].parent
    return [{"path": files[0], "line": 3, "problem": f"{sum(WORD in open(file).read() for file in files)} ways"}]
"""
    write(harness, {"check.py": checker, "helper.py": "WORD = 'Repeat'\n"})
    assert problems(ostler, harness) == ["ADAPTER.md:3: 7 ways"]
    assert not list(harness.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ('grep -q Repeat "$1/ADAPTER.md"', None),
        ('echo \'[{"path": "ADAPTER.md", "problem": "too dull"}]\'', "ADAPTER.md:: too dull"),
        ("echo too dull; exit 1", ":: too dull"),
        ("echo '[]'; exit 1", ":: the checker failed: `sh check.sh` exited with code 1"),
        ("echo broken >&2; exit 3", ":: the checker failed: `sh check.sh` exited with code 3: broken"),
    ],
)
def test_a_checker_and_a_tool_may_be_commands_and_then_need_no_python(ostler, harness, script, said):
    ostler.env["OSTLER_PYTHON"] = "no-such-python"
    assert "OSTLER_PYTHON" in problems(ostler, harness)[0]
    edit(harness / "adapter.yaml", "check.py:check", "sh check.sh")
    edit(harness / "adapter.yaml", "tools.py:count_words", "[cat]")
    write(harness, {"check.sh": script})
    assert problems(ostler, harness) == [said] if said else ostler.json("harness", "check", harness)["passed"]


def test_files_saved_on_windows_pass(ostler, harness):
    for file in filter(os.path.isfile, harness.rglob("*")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert "1 skill, 1 role, 1 tool" in ostler("harness", "check", harness).stdout


@pytest.mark.parametrize("target", ["outside/SKILL.md", "outside", "nowhere", "my harness/ADAPTER.md"])
def test_every_link_is_a_problem_and_no_code_runs_beside_one(ostler, harness, target):
    write(ostler.folder, {"outside/SKILL.md": skill("outside")})
    write(harness, {"check.py": f"open({str(ostler.folder / 'ran')!r}, 'w')\n"})
    (harness / "skills/linked").symlink_to(ostler.folder / target)
    [found] = problems(ostler, harness)
    assert found.startswith("skills/linked:: is a link")
    assert not (ostler.folder / "ran").exists()


def test_a_pipe_or_a_huge_file_is_refused_unread(ostler, harness):
    os.mkfifo(harness / "skills/pipe")
    with open(harness / "skills/huge", "wb") as huge:
        huge.truncate(1 << 36)
    assert problems(ostler, harness) == [
        "skills/huge:: goes past the limit of 64 MiB",
        "skills/pipe:: is not a plain file",
    ]


def test_roles_may_come_from_code(ostler, harness):
    edit(harness / "adapter.yaml", "agents: agents", "agents: {entrypoint: 'roles.py:roles'}")
    roles = (
        "[dict(name='a', description='A', body='Be A.'), dict(name='b', description='B', instructions='ADAPTER.md')]"
    )
    write(harness, {"roles.py": f"def roles():\n    return {roles}\n"})
    ostler("harness", "deploy", "--adapter", harness, "--workspace", ostler.folder / "ws", "--host", "claude-code")
    assert "Repeat the input" in (ostler.folder / "ws/.claude/agents/b.md").read_text()
    write(ostler.folder, {"private.md": "Private."})
    edit(harness / "roles.py", "ADAPTER.md", "../private.md")
    assert problems(ostler, harness) == ["roles.py:: ../private.md is not a file inside the harness"]


def test_a_folder_that_is_no_harness_is_explained(ostler):
    assert "harness init" in ostler("harness", "check", ostler.folder, code=1).stderr
    assert "is not a folder" in ostler("harness", "check", ostler.folder / "nowhere", code=3).stderr
    ostler("harness", "check", code=2)


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("prompt-only", "0 skills, 0 roles, 0 tools"),
        ("skills", "1 skill, 0 roles"),
        ("full", "1 skill, 1 role, 1 tool"),
    ],
)
def test_init_writes_a_harness_and_a_task_that_improves_it(ostler, template, parts):
    ostler.env |= PYTHON
    folder = ostler.folder / "new"
    ostler("harness", "init", folder, "--template", template)
    assert parts in ostler("harness", "check", folder / "harness").stdout
    ostler("harness", "check", folder)
    before = snapshot(folder)
    assert "is not empty" in ostler("harness", "init", folder, code=1).stderr
    assert snapshot(folder) == before
    ostler("harness", "init", ostler.folder / "bare", "--template", template, "--no-task")
    assert snapshot(ostler.folder / "bare") == snapshot(folder / "harness")
    ostler("harness", "train", "--config", folder / "run.yaml")
    trained = folder / "runs/echo/checkout"
    ostler("harness", "deploy", "--adapter", trained, "--workspace", ostler.folder / "ws")
    learned = (trained / "ADAPTER.md").read_text()
    assert learned in (ostler.folder / "ws/AGENTS.md").read_text() and learned != before["harness/ADAPTER.md"].decode()
