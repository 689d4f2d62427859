"""What a sandboxed program can and cannot reach. Everything that is probed is set up here."""

import ctypes
import json
import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.driver import process_state, until
from support.metered import OBSERVED, chat

pytest_plugins = ["support.confined", "support.metered"]

LANDLOCK_ABI = ctypes.CDLL(None).syscall(444, None, 0, 1)


def read(path):
    return f"Path({str(path)!r}).read_text()"


def change(path):
    return f"Path({str(path)!r}).write_text('x')"


def running(word):
    """The processes that have this word among their arguments."""
    listing = subprocess.run(["ps", "-ww", "-eo", "pid=,args="], capture_output=True, text=True, check=True).stdout
    return [int(line.split()[0]) for line in listing.splitlines() if word in line]


@pytest.mark.parametrize("abi", [None, "0", "1"])
def test_all_that_is_open_without_the_sandbox_is_hidden_with_it(box, abi):
    box.env |= {"OSTLER_LANDLOCK_ABI": abi} if abi else {}
    box.engine(name="other")
    box.check({"Path('note').write_text('mine')": 4}, name="other")
    box.engine({"sandbox.enabled": "false"})
    daemon = box.daemon()["pid"]
    with socket.socket(socket.AF_UNIX) as near, socket.socket(socket.AF_UNIX) as abstract:
        near.bind(str(box.folder / "session.sock"))
        abstract.bind(f"\0{box.folder}")
        near.listen(), abstract.listen()
        files = [path for path in box.state.rglob("*") if path.is_file() and not path.name.endswith(("-wal", "-shm"))]
        assert {"note", "ledger.db"} <= {path.name for path in files}
        files += [box.write(".ssh/id", "private"), box.write("scripts/sibling"), f"/proc/{daemon}/cmdline"]
        sockets = [path for path in box.folder.rglob("*") if path.is_socket()]
        assert len(sockets) >= 2
        tries = [f"open({str(path)!r}).close() or True" for path in files]
        tries += [f"connect({str(path)!r})" for path in sockets] + [f"os.kill({daemon}, 0) or True"]
        by_name = f"connect({chr(0) + str(box.folder)!r})"
        box.check(dict.fromkeys([*tries, by_name], True))

        box("agent", "config", "unset", "probe", "sandbox.enabled")
        assert set(box.probe(*tries)) == {"ENOENT", "ESRCH"}
        box.check({by_name: "EPERM" if abi is None and LANDLOCK_ABI >= 6 else True})
        box.set("probe", {"sandbox.network": "none"})
        box.check({by_name: "ECONNREFUSED"})


def test_the_system_is_read_only_and_gives_no_privilege(box):
    box.env["PRIVATE_TOKEN"] = "of the shell"
    box.engine()
    status = "dict(line.split(':\\t', 1) for line in Path('/proc/self/status').read_text().splitlines())"
    box.check(
        {
            f"[int({status}[key], 16) for key in ('CapEff', 'CapBnd', 'NoNewPrivs')]": [0, 0, 1],
            "[os.statvfs(path).f_flag & os.ST_RDONLY for path in ('/', '/usr', '/etc/passwd', '/tmp')]": [1, 1, 1, 0],
            "os.access('/proc/sys/kernel/core_pattern', os.W_OK)": False,
            "[os.path.exists(path) for path in ('/etc/shadow', '/etc/ssl/private', '/run', '/sys')]": [False] * 4,
            "sorted(os.listdir('/proc/self/fd'))": ["0", "1", "2", "3"],
            "len([name for name in os.listdir('/proc') if name.isdigit()])": 2,
            "os.environ.get('PRIVATE_TOKEN')": None,
            "[os.environ['HOME'], os.getcwd()]": ["/ostler/home"] * 2,
            "socket.gethostbyname('localhost')": "127.0.0.1",
            read("/etc/resolv.conf"): Path("/etc/resolv.conf").read_text(),
            "__import__('ssl').create_default_context().cert_store_stats()['x509_ca'] > 0": True,
            "run('bwrap', '--unshare-all', '--ro-bind', '/', '/', 'echo', 'nested')": "nested",
            change("/tmp/scratch"): 1,
            change("kept"): 1,
            change(box.folder / "scripts/probe"): "EROFS",
        }
    )
    box.check({read("/tmp/scratch"): "ENOENT", read("kept"): "x"})


def test_declared_paths_are_shown_even_through_links(box):
    top = box.folder
    fixed, data = box.write("work/deep/fixed", "fixed"), box.write("real data/file", "data")
    (top / "link").symlink_to("real data")
    (top / "out").mkdir()
    paths = {"sandbox.read": shlex.join([str(top / "link"), str(fixed)]), "sandbox.write": top / "out"}
    box.engine(paths, workdir=top / "work")
    box.check(
        {
            read(top / "link/file"): "data",
            change(data): "EROFS",
            change("new"): 1,
            change(top / "out/new"): 1,
            change(fixed): "EROFS",
            "os.rename('deep', 'aside')": "EBUSY",
        }
    )
    assert (top / "work/new").read_text() == (top / "out/new").read_text() == "x"
    data.unlink(), data.parent.rmdir()
    assert f"{top / 'link'}: No such file" in box.refusal()


@pytest.mark.parametrize("key", ["sandbox.read", "sandbox.write"])
def test_the_state_folder_stays_masked_inside_a_visible_path(box, key):
    real = box.folder / "visible/below/state"
    real.parent.mkdir(parents=True)
    (box.folder / "alias").symlink_to(real.parent)
    box.state = real
    box.env["OSTLER_STATE_DIR"] = str(box.folder / "alias/state")
    box.engine({key: f"{box.folder / 'visible'} {real / 'agents'}"})
    box.check(
        {
            f"os.listdir({str(real.parent)!r})": ["state"],
            f"os.listdir({str(real)!r})": [],
            change(real / "planted"): "EROFS",
            f"os.rename({str(real.parent)!r}, {str(real.parent) + '2'!r})": "EROFS" if "read" in key else "EBUSY",
        }
    )


def test_a_planted_link_shows_nothing_next_time(box):
    secret, work = box.write("private/key", "private"), box.write("work/docs/a").parents[1]
    (work / "current").symlink_to("docs")
    box.engine({"sandbox.read": work / "current"}, workdir=work)
    box.check({f"os.symlink({str(secret.parent)!r}, '/ostler/home/out')": None})
    box.check({read("/ostler/home/out/key"): "ENOENT", read("current/a"): ""})
    box.check({f"os.unlink('current') or os.symlink({str(secret.parent)!r}, 'current')": None})
    assert f"planted the link {work / 'current'}" in box.refusal()


def test_a_virtual_environment_comes_with_its_program(box):
    venv = box.folder / "project/.venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    (next(venv.glob("lib/*/site-packages")) / "installed.py").write_text("value = 7")
    secret = box.write("project/.env", "private")
    box.engine(first_line=f"#!{venv}/bin/python")
    box.check({"__import__('installed').value": 7, read(secret): "ENOENT", change(venv / "bin/new"): "EROFS"})


def test_a_package_is_found_by_name_through_its_links(box):
    box.write("app/node_modules/needed/reply", "from a dependency")
    script = '#!/usr/bin/env interpreter\ncd "$(dirname "$(readlink -f "$0")")"; cat ../needed/reply; ls ../..'
    target = box.write("app/node_modules/tool/main", script)
    box.write("app/.env"), box.write("bin/interpreter", '#!/bin/sh\nexec sh "$@"')
    (box.folder / "bin/tool").symlink_to(os.path.relpath(target, box.folder / "bin"))
    box.env["PATH"] += f":{box.folder / 'bin'}"
    box.engine(file="tool")
    assert box("agent", "ask", "probe", "hello").stdout.strip() == "from a dependencynode_modules"


def test_each_network_reaches_what_it_says(box, provider):
    box("route", "add", "local", "--url", provider.url + "/v1")
    box.engine(model="local|gpt-4o-mini")
    direct = f"connect({provider.server_address!r})"
    url, body = "os.environ['OPENAI_BASE_URL'] + '/chat/completions'", json.dumps(chat()).encode()
    metered = f"json.load(urllib.request.urlopen({url}, {body!r}))['usage']['completion_tokens']"
    box.check({direct: True, metered: 20})
    box.set("probe", {"sandbox.network": "meter"})
    box.check({direct: "ECONNREFUSED", metered: 20, "open('/proc/1/environ')": "EACCES"})
    box.kill_daemon()
    box.check({direct: "ECONNREFUSED", metered: 20})
    box.set("probe", {"sandbox.network": "none"})
    assert box.probe(direct, metered)[0] == "ECONNREFUSED"
    assert len(provider.seen) == 3
    until(lambda: box.tokens("probe")[:2] == (30, 60))


def test_variables_act_only_inside_and_stay_out_of_command_lines(box):
    box.write("bin/bwrap", f'#!/bin/sh\n(env; echo "$@") > {box.folder}/seen\nPATH={box.env["PATH"]} exec bwrap "$@"')
    box.env["PATH"] = f"{box.folder / 'bin'}:{box.env['PATH']}"
    box.engine(env={"TOKEN": "canary-value", "LD_PRELOAD": "/missing.so"})
    box.check({"os.environ['TOKEN'][:6] + os.environ['LD_PRELOAD']": "canary/missing.so"})
    seen = (box.folder / "seen").read_text()
    assert "--args" in seen and "canary" not in seen and "missing.so" not in seen


def test_a_blocked_sandbox_refuses_until_the_owner_opts_out(box):
    box.write("bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    box.env["PATH"] = f"{box.folder / 'bin'}:{box.env['PATH']}"
    box.engine()
    refusal = box.refusal()
    assert all(part in refusal for part in ["no sandbox", "setting up uid map", "AppArmor", "sandbox.enabled"])
    box.set("probe", {"sandbox.enabled": "false"})
    box.check({"1 + 1": 2})

    box.register("kept", "sleep 600", {"sandbox.enabled": "true", "restart.policy": "never"})
    box("agent", "start", "kept", code=None)
    until(lambda: any("AppArmor" in line for line in box.log("kept")))


def test_a_missing_interpreter_is_not_blamed_on_the_sandbox(box):
    box.engine(first_line="#!/no/such/python")
    refusal = box.refusal()
    assert "could not be started" in refusal and "#! line" in refusal


@pytest.mark.parametrize("cmdset", [{}, {"cmdset": []}], ids=["plain", "cmdset"])
def test_a_turn_s_processes_end_with_it_and_with_the_daemon(ostler, cmdset):
    name = str(ostler.folder / "lingerer")
    code = "import os, sys, time\nif os.fork() == 0 and not os.setsid() or sys.stdin.read() == 'wait': time.sleep(600)"
    entry = {"file": "/usr/bin/python3", "argsNew": ["-c", code + "\nprint('done')", name], "stdin": "{message}"}
    (ostler.folder / "entry.json").write_text(json.dumps(entry | {"output": "text"} | cmdset))
    ostler("agent", "register", "a", "--engine", ostler.folder / "entry.json")
    ostler("agent", "start", "a")
    assert ostler("agent", "ask", "a", "go").stdout.strip() == "done"
    assert not running(name)
    ostler.spawn("agent", "ask", "a", "wait")
    until(lambda: sum(os.path.realpath(f"/proc/{pid}/exe").count("python") for pid in running(name)) == 2)
    ostler.kill_daemon()
    until(lambda: not running(name))


KEPT = """
import os, signal, sys, time, urllib.request
def leave(*_):
    while os.getppid() != 1:
        time.sleep(0.01)
    print("wound up", flush=True)
    sys.exit(0)
signal.signal(signal.SIGTERM, leave)
print("up", os.path.exists(os.environ["STATE"]), flush=True)
for line in sys.stdin:
    url = os.environ["OPENAI_BASE_URL"] + "/v1/chat/completions"
    print("status", urllib.request.urlopen(url, line.encode()).status, flush=True)
"""


@pytest.mark.parametrize("network", ["host", "meter"])
def test_a_long_running_agent_talks_freezes_and_stops_gracefully(box, provider, network):
    script = box.write("agent.py", KEPT)
    config = {"sandbox.enabled": "true", "sandbox.network": network, "sandbox.read": script}
    config |= {"metering.upstream_base_url": provider.url, "agent.STATE": box.state / "ledger.db"}
    # The shell dies of TERM at once. Its child must still have its window.
    box.start("a", f"python3 {script}; exit", config, **OBSERVED)
    until(lambda: "up False" in box.log("a"))
    for count in (1, 2):
        box("agent", "send", "a", json.dumps(chat()))
        until(lambda count=count: box.log("a").count("status 200") == count)
        box.kill_daemon()
    box("agent", "pause", "a")
    until(lambda: {process_state(pid) for pid in running(str(script))} == {"T"})
    box("agent", "resume", "a")
    box("agent", "stop", "a")
    assert "wound up" in box.log("a") and not running(str(script))


def test_a_killed_keeper_leaves_nothing_in_its_sandbox(box):
    name = f"600.{os.getpid()}"
    box.start("a", f"setsid sleep {name} & echo up; wait", {"sandbox.enabled": "true", "restart.policy": "never"})
    until(lambda: "up" in box.log("a"))
    keeper = Path(f"/proc/{box.show('a')['pid']}/stat").read_text().rpartition(")")[2].split()[1]
    assert Path(f"/proc/{keeper}/comm").read_text() == "ostler-keeper\n" and running(name)
    os.kill(int(keeper), signal.SIGKILL)
    until(lambda: not running(name))


def test_the_ca_roots_that_the_environment_names_are_shown_and_nothing_beside_them(box):
    roots, key = box.write("tls/roots.pem", "roots"), box.write("tls/key.pem")
    box.env["SSL_CERT_FILE"] = str(roots)
    box.engine()
    box.check({"Path(os.environ['SSL_CERT_FILE']).read_text()": "roots", change(roots): "EROFS", read(key): "ENOENT"})
