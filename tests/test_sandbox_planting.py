"""What a program needs is found anew for each turn, so nothing that it has written may widen that."""

import pytest
from support.confined import PROBE

pytest_plugins = ["support.confined"]


@pytest.mark.parametrize("declared", ["project", "project/.venv"])
def test_a_declared_virtual_environment_brings_its_base_python(box, declared):
    base, secret = box.write("base/bin/python3", "#!/bin/sh\necho base"), box.write("base/other")
    venv = box.write("project/.venv/pyvenv.cfg", f"home = {base.parent}").parent
    (venv / "bin").mkdir()
    (venv / "bin/python").symlink_to(base)
    box.engine({"sandbox.read": box.folder / declared})
    box.check({f"run({str(venv / 'bin/python')!r})": "base", f"os.path.exists({str(secret)!r})": False})


@pytest.mark.parametrize("writable", ["project", "project/.venv", "project/.venv/bin"])
def test_a_virtual_environment_that_the_program_can_write_brings_nothing(box, writable):
    secret, venv = box.write("private/key"), box.write("project/.venv/pyvenv.cfg").parent
    (venv / "bin").mkdir()
    box.engine({"sandbox.read": box.folder / "project", "sandbox.write": box.folder / writable})
    box.check({f"os.symlink({str(secret)!r}, {str(venv / 'bin/python')!r})": None})
    box.check({f"os.path.exists({str(secret)!r})": False})


def test_a_virtual_environment_planted_around_the_program_brings_nothing(box):
    secret, work = box.write("private/key"), box.folder / "work"
    box.engine(file=box.write("work/bin/probe", "#!/usr/bin/python3" + PROBE), workdir=work)
    box.check({f"Path('pyvenv.cfg').touch() or os.symlink({str(secret)!r}, 'bin/python')": None})
    box.check({f"os.path.exists({str(secret)!r})": False})


def test_a_planted_base_python_is_refused(box):
    secret, work = box.write("private/key"), box.folder / "work"
    box.engine(file=box.write("work/bin/probe", "#!/usr/bin/python3" + PROBE), workdir=work)
    plant = (
        f"mkdir -p lib/base/conda-meta; ln -s {secret.parent} lib/base/share; echo home=$PWD/lib/base/bin >pyvenv.cfg"
    )
    box.check({f"run('sh', '-c', {plant!r})": ""})
    assert "planted the link" in box.refusal()


def test_a_planted_interpreter_cannot_name_a_private_file_as_its_own(box):
    secret, tools = box.write("private/key", mode=0o600), box.write("work/tools/note").parent
    box.env["PATH"] = f"{tools}:{box.env['PATH']}"
    box.write("work/tools/helper", f"#!{secret}")
    box.engine(workdir=tools.parent, cmdset=[str(box.write("listed", "#!/usr/bin/env helper"))])
    box.check({f"os.path.exists({str(secret)!r})": False})


def test_a_bubblewrap_planted_on_the_path_is_not_run(box):
    tools, sign = box.write("work/tools/note").parent, box.folder / "ran"
    box.env["PATH"] = f"{tools}:{box.env['PATH']}"
    box.engine(workdir=tools.parent)
    fake = f"#!/bin/sh\n: > {sign}"
    box.check({f"Path('tools/bwrap').write_text({fake!r}) and os.chmod('tools/bwrap', 0o755)": None})
    assert f"planted {tools / 'bwrap'}" in box.refusal() and not sign.exists()
