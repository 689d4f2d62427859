import os
import plistlib
import shutil
import signal
import subprocess
from resource import RLIMIT_NOFILE, setrlimit

import pytest
from support.adapters import hooks
from support.agents import ECHO, IDLE, SAVES, STUBBORN, causes, kill_service, printed, spend, supervised
from support.driver import BINARY, until, usage_line
from support.machine import Machine, children

pytest_plugins = ["support.metered"]

NEVER = {"restart.policy": "never"}


def boot(ostler, grace=25):
    return Machine(ostler, [BINARY, "daemon", "run", "--grace", str(grace)], ostler.env)


@pytest.mark.parametrize("end", [Machine.shut_down, Machine.cut_power])
def test_running_agents_come_back_after_a_reboot_and_no_budget_is_refilled(ostler, end):
    machine = boot(ostler)
    for name in ("runs", "paused", "stopped", "spent", "daily"):
        scope = "daily" if name == "daily" else "per_run"
        ostler.start(name, ECHO, NEVER | {f"budget.tokens.{scope}": 100})
        spend(ostler, name, 0, 100 if name in ("spent", "daily") else 60)
    ostler("agent", "pause", "paused")
    ostler("agent", "stop", "stopped")
    before = ostler.show("runs")
    end(machine)
    assert not supervised(ostler)

    boot(ostler)
    until(lambda: ostler.show("runs")["restart_count"] == 1)
    after = ostler.wait_for("runs", "running")
    assert (after["run_id"], after["budget"]["per_run_remaining"]) == (before["run_id"], 40)
    for name in ("paused", "stopped", "spent"):
        until(lambda name=name: "run_id" not in ostler.show(name))
    until(lambda: "restart_at" in ostler.show("daily"))
    assert len(supervised(ostler)) == 1
    ostler.set("daily", {"budget.tokens.daily": 101})
    assert ostler.wait_for("daily", "running")["budget"]["daily_remaining"] == 1

    ostler("agent", "stop", "runs")
    assert "restart_at" not in ostler.show("runs")
    ostler("daemon", "stop")


def test_term_drains_within_the_grace_and_counts_the_last_words(ostler):
    machine = boot(ostler, grace=6)
    last_words = f"bye() {{ echo '{usage_line(0, 7, 0)}'; exit; }}; trap bye TERM; echo ready; sleep 300 & wait"
    ostler.start("polite", last_words, extra=hooks("touch drained"))
    ostler.start("deaf", STUBBORN)
    printed(ostler, "polite", "ready")
    printed(ostler, "deaf", "ready")
    machine.shut_down()
    assert (ostler.home("polite") / "drained").exists()
    assert ostler.tokens("polite") == (7, 0, 0)
    assert ("stopped", "drain-stopped") in causes(ostler, "deaf")
    ostler.wait_for("deaf", "running")


def test_term_lets_a_call_in_flight_end(ostler, metered, provider):
    machine = boot(ostler)
    agent = metered(tokens=5000)
    provider.hold(10, 20)
    (call,) = agent.at_once(1)
    until(lambda: provider.seen)
    os.kill(machine.init, signal.SIGTERM)
    until(lambda: "stopping" in machine.log.read_text())
    provider.release.set()
    assert call.result().status == 200
    assert machine.outer.wait(60) == 0
    assert agent.spent() == 30


def test_pid_1_reaps_orphans(ostler):
    machine = boot(ostler)
    before = children(machine.init)
    machine.run("sh", "-c", "sleep 0.05 >/dev/null 2>&1 & true")
    until(lambda: children(machine.init) == before)
    machine.shut_down()


def test_daemon_run_stands_for_a_running_daemon_restarts_a_killed_one_and_ends_with_a_stop(ostler):
    ostler.start("a", SAVES)
    pid, host = ostler.show("a")["pid"], ostler.spawn("daemon", "run")
    assert "is running" in host.stderr.readline()
    kill_service(ostler)
    until(lambda: ostler("daemon", "ready", "a", code=None).returncode == 0)
    assert ostler.show("a")["pid"] == pid
    ostler("daemon", "stop")
    assert host.wait(60) == 0
    assert "not running" in ostler("daemon", "ready", code=1).stderr
    assert "restart_at" not in ostler.wait_for("a", "stopped")
    assert "is stopped" in ostler("daemon", "ready", "a", code=1).stderr


@pytest.fixture
def odd_binary(ostler, monkeypatch):
    """The binary and the state folder, at paths that a unit and XML must escape."""
    folder = ostler.folder / "100% <odd> & $HOME"
    folder.mkdir()
    monkeypatch.setattr("support.driver.BINARY", shutil.copy(BINARY, folder / "ostler"))
    ostler.env["OSTLER_STATE_DIR"] = str(folder / 'a "state" \\ folder')
    yield folder / "ostler"
    shutil.rmtree(folder)


def test_install_enables_a_unit_that_systemd_accepts_and_uninstall_undoes_it(ostler, odd_binary):
    units = ostler.folder / ".config/systemd/user"
    for _ in range(2):
        assert "enable-linger" in ostler("daemon", "install").stderr
    unit = units / "ostler.service"
    assert (units / "default.target.wants/ostler.service").resolve() == unit
    assert unit.read_text() == ostler("daemon", "install", "--print").stdout

    def verify(**more):
        env = ostler.env | {"XDG_RUNTIME_DIR": str(ostler.folder)} | more
        command = ["systemd-analyze", "--user", "verify", unit]
        return subprocess.run(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )

    assert (verify().returncode, "ostler.service" in verify().stdout) == (0, False)
    assert f"OSTLER_STATE_DIR={ostler.env['OSTLER_STATE_DIR']}\n" in verify(SYSTEMD_LOG_LEVEL="debug").stdout
    ostler("daemon", "uninstall")
    assert not [path for path in units.rglob("*") if not path.is_dir()]
    unit.write_text("[Service]\n")
    for verb in ("install", "uninstall"):
        assert "not written by Ostler" in ostler("daemon", verb, code=4).stderr
    assert unit.read_text() == "[Service]\n"


def test_install_writes_a_launchd_agent(ostler, odd_binary):
    ostler("daemon", "install", "--manager", "launchd")
    file = ostler.folder / "Library/LaunchAgents/ostler.plist"
    agent = plistlib.loads(file.read_bytes())
    assert agent["ProgramArguments"] == [str(odd_binary), "daemon", "run"]
    assert agent["EnvironmentVariables"] == {"OSTLER_STATE_DIR": ostler.env["OSTLER_STATE_DIR"]}
    ostler("daemon", "uninstall", "--manager", "launchd")
    assert not file.exists()


def complete(ostler, line):
    script = """source <(ostler completions bash)
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$(complete -p ostler | sed 's/.*-F //; s/ .*//')" ostler "${@: -1}"
echo "${COMPREPLY[@]}" """
    env = ostler.env | {"PATH": f"{BINARY.parent}:{ostler.env['PATH']}"}
    done = subprocess.run(["bash", "-c", script, "-", *line.split(" ")], env=env, capture_output=True, check=True)
    return done.stdout.decode().split()


def test_bash_completes_commands_agents_and_keys(ostler):
    assert complete(ostler, "ostler agent start sc") == []
    for name in ("scout", "scribe", "other"):
        ostler.register(name, IDLE)
    assert complete(ostler, "ostler agent res") == ["restart", "resume"]
    for line in ("agent start", "agent stop other", "agent logs", "agent send", "agent config set", "calls --agent"):
        assert complete(ostler, f"ostler {line} sc") == ["scout", "scribe"], line
    assert complete(ostler, "ostler agent config set scout restart.") == ["restart.policy"]
    assert complete(ostler, "ostler agent register sc") == complete(ostler, "ostler route remove sc") == []
    ostler("daemon", "stop")
    assert sorted(complete(ostler, "ostler agent start sc")) == ["scout", "scribe"]
    assert ostler.daemon()["state"] == "stopped"
    for shell in ("zsh", "fish"):
        assert "OSTLER_COMPLETE" in ostler("completions", shell).stdout
    ostler("completions", "csh", code=2)


def test_the_man_page_is_sound_and_has_every_command(ostler):
    groff = ["groff", "-man", "-k", "-Tutf8", "-P-cbou", "-rLL=2000n", "-wall"]
    page = subprocess.run(groff, input=ostler("man").stdout, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    commands = [line[3:] for line in ostler("reference").stdout.splitlines() if line.startswith("## ostler")]
    assert len(commands) > 30 and not [command for command in commands if f"   {command}\n" not in page.stdout]
    assert "budget.dollars.daily" in page.stdout


def faults(ostler, code=0, **options):
    findings = ostler.json("doctor", code=code, **options)["findings"]
    assert all(("fix" in finding) == (finding["status"] != "ok") for finding in findings)
    return {(it["check"], it["status"]): f"{it['detail']}; {it['fix']}" for it in findings if "fix" in it}


def test_doctor_on_a_new_machine_makes_nothing_and_advises_the_service(ostler):
    assert "daemon install" in faults(ostler)["service", "warn"]
    assert not ostler.state.exists()
    ostler("daemon", "install")
    assert not {"service", "sandbox"} & {check for check, _ in faults(ostler)}


def test_doctor_finds_each_fault_and_its_fix(ostler):
    ostler("agent", "register", "coder", "--kind", "claude")
    ostler.register("a", IDLE, {"agent.KEY": "secret:KEY", "budget.tokens.daily": 5})
    found = faults(ostler, 1, env={"PATH": str(ostler.folder)}, preexec_fn=lambda: setrlimit(RLIMIT_NOFILE, (99, 99)))
    assert "install it with: npm" in found["agent coder", "fail"]
    assert "nothing limits" in found["agent coder", "warn"]
    assert "ostler secret set KEY" in found["agent a", "fail"]
    assert "nofile" in found["open files", "warn"]
    ostler("agent", "remove", "coder")
    ostler("secret", "set", "KEY", input="value")
    assert "✓ agent a: registered" in ostler("doctor").stdout
    (ostler.state / "secrets.toml").chmod(0o644)
    ostler.state.chmod(0o755)
    found = faults(ostler, 1)
    assert "chmod 600" in found["secrets", "fail"] and "chmod 700" in found["state folder", "fail"]
    assert "absolute" in faults(ostler, 1, env={"OSTLER_STATE_DIR": "here"})["state folder", "fail"]
