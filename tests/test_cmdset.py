"""An engine with a mission or a command set starts only what is listed."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.confined import PROBE
from support.driver import BINARY, until

pytest_plugins = ["support.confined"]

LOADER = re.search(r"/\S*/ld-\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))[0]


def refusals(box):
    return [line for line in box.log("probe") if "refused to run" in line]


def test_only_the_exact_line_runs(box):
    box.engine(cmdset=["echo 'one two' three"])
    allowed = [
        "run('echo', 'one two', 'three')",
        "run('/bin/echo', 'one two', 'three')",
        """run('sh', '-c', "/bin/echo 'one two' three")""",
        """run('bash', '-c', 'echo "one two"  three')""",
    ]
    refused = [
        "run('echo')",
        "run('echo', 'one', 'two', 'three')",
        "run('echo', 'one two', 'three', 'four')",
        "run('id')",
        """run('sh', '-c', "echo 'one two' three; id")""",
        """run('sh', '-c', "echo 'one two' $(echo three)")""",
        "run('echo', 'one two', 'three', executable='/usr/bin/printf')",
        "run('echo', 'one two', 'three', env={'LD_PRELOAD': '/tmp/other.so'})",
        "run(__import__('shutil').copy('/bin/echo', '/tmp'), 'one two', 'three')",
    ]
    box.check(dict.fromkeys(allowed, "one two three") | dict.fromkeys(refused, "EACCES"))
    until(lambda: len(refusals(box)) == len(refused))
    assert sum('["id"]' in line for line in refusals(box)) == 1


@pytest.mark.parametrize("entry", [{"cmdset": []}, {"mission": {"name": "m", "instructions": "Sort."}}], ids=str)
def test_with_no_commands_nothing_starts(box, entry):
    tries = [
        "run('true')",
        "run('sh', '-c', ':')",
        "run(sys.executable, '-c', '')",
        f"run({LOADER!r}, '/bin/true')",
        "run('/usr/bin/env', 'true')",
        "run('/proc/self/exe', '-c', '')",
        "run(sys.argv[0], input='[]') and ''",
        "os.execve(os.open('/bin/true', os.O_RDONLY), ['true'], {})",
        "os.execv('/usr/bin/env', ['env', 'true'])",
    ]
    box.engine(name="free")
    assert box.probe(*tries[:-2], name="free") == [""] * len(tries[:-2])
    # A mission puts its own text around the message, so here the probe brings its list along.
    script = box.write("scripts/fixed", "#!/usr/bin/env python3" + PROBE.replace("json.load(sys.stdin)", repr(tries)))
    box.engine(file=script, **entry)
    assert box.probe() == ["EACCES"] * len(tries)


def test_a_listed_script_is_visible_fixed_and_free_to_start_others(box):
    tool = box.write("tools/report", "#!/usr/bin/env sh\necho report | tr a-z A-Z")
    work = box.write("work/check.sh", "expr 1 + 1").parent
    box.write("work/elsewhere/check.sh", "echo other")
    box.engine(cmdset=[str(tool), "sh check.sh"], workdir=work)
    box.check(
        {
            f"run({str(tool)!r})": "REPORT",
            f"open({str(tool)!r}, 'w')": "EROFS",
            "run('tr', 'a-z', 'A-Z')": "EACCES",
            "run('sh', 'check.sh')": "2",
            "open('check.sh', 'w')": "EROFS",
            "run('sh', 'check.sh', cwd='elsewhere')": "EACCES",
        }
    )


def test_a_listed_command_that_fails_to_start_frees_nobody(box):
    box.engine(cmdset=["true"])
    box.check({"os.execve('/bin/true', ['true'], {'LONG': 'x' * 200_000})": "E2BIG", "run('id')": "EACCES"})


@pytest.mark.parametrize("start", ['exec "$@"', '"$@"; exit', 'exec python3 "$@"'])
def test_a_wrapper_starts_the_engine_and_nothing_else(box, start):
    box.engine(cmdset=[], wrapper=box.write("wrap", f"#!/usr/bin/env bash\nexport SAID=$(id)wrapped\n{start}"))
    box.check({"os.environ['SAID']": "wrapped", "run('id')": "EACCES", "run(sys.argv[0])": "EACCES"})


def test_an_interpreter_may_be_behind_a_shim(box):
    box.write("pyenv/shims/python3", '#!/usr/bin/env bash\nexec "$(dirname "$0")/../versions/$(echo 3 | cat)" "$@"')
    (box.folder / "pyenv/versions").mkdir()
    (box.folder / "pyenv/versions/3").symlink_to("/usr/bin/python3")
    box.env["PATH"] = f"{box.folder / 'pyenv/shims'}:{box.env['PATH']}"
    box.engine(cmdset=[])
    box.check({"sys.executable.endswith('versions/3')": True, "run('id')": "EACCES", "run('python3')": "EACCES"})


def test_an_npm_launcher_hands_over_once(box):
    native = box.write("node_modules/tool-linux/native", "#!/bin/sh\necho native $1")
    launcher = box.write("node_modules/tool/main", f'#!/bin/sh\n{native} other; {native} "$@"; {native} "$@"; exit 0')
    box.engine(file=launcher, argsNew=["given"], cmdset=[])
    assert box("agent", "ask", "probe", "hello").stdout.strip() == "native given"


def test_a_set_that_cannot_be_held_refuses_the_turn(box):
    box.engine(cmdset=["no-such-command"])
    assert "the command set names no-such-command" in box.refusal()
    box.set("probe", {"sandbox.enabled": "false"})
    assert "only the sandbox" in box.refusal()


def test_the_set_holds_after_the_binary_is_deleted(box):
    copy = Path(shutil.copy(BINARY, box.folder / "old"))
    box.options, usual = box.options | {"executable": copy}, box.options
    box.engine(cmdset=["echo listed"])
    box.options = usual
    copy.unlink()
    assert os.readlink(f"/proc/{box.daemon()['pid']}/exe").endswith("(deleted)")
    box.check({"run('echo', 'listed')": "listed", "run('id')": "EACCES"})
