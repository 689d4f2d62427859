"""Mistakes that are easily made with engines, by their owners and by their host."""

import json
import shutil
import subprocess

import pytest
from support.door import Door
from support.door import reply as task_reply
from support.driver import BINARY, ROOT
from support.engines import entry, failure, python, register, reply, script, shell

pytest_plugins = ["support.confined", "support.metered"]

TEXT = {"output": "text", "replyField": None}


@pytest.mark.parametrize("flags", [[], ["-B", "-X", "utf8"]])
def test_the_script_of_an_interpreter_behind_a_shim_is_found_and_pinned(ostler, flags):
    shim = shell(ostler, "python3", 'exec /usr/bin/python3 "$@"')
    file = script(ostler, "runner.py", "print('ran')")
    register(ostler, shim, argsNew=[*flags, "engines/runner.py"], **TEXT)
    assert reply(ostler, "go") == "ran"
    file.write_text("print('other')")
    assert failure(ostler)[0] == "engine-changed"


def test_sealing_points_out_what_will_go_wrong(ostler):
    file = script(ostler, "e", "#!/bin/sh\r\necho hi\r\n")
    file.chmod(0o644)
    args = ["{mesage}", "{session_id}", "{input}", '{"json": 1}', "{}"]
    notes = ostler("agent", "register", "e", "--engine", entry(ostler, file, argsNew=args)).stderr
    assert all(part in notes for part in ["mean {message}?", "mean {sessionId}?", "CRLF", "chmod +x"])
    assert notes.count("note:") == 4
    assert failure(ostler)[1].count(str(file)) == 1
    assert "is not a folder" in ostler("engine", "set", "e", "workdir", file, code=1).stderr


def test_an_engine_is_named_the_same_way_to_each_command(ostler):
    register(ostler, "cat")
    for words in (["two"], ["--name", "two"]):
        ostler("engine", "add", "e", *words, "--file", "tac")
        assert all("tac" in ostler("engine", verb, "e", *words).stdout for verb in ("show", "export"))
        assert "two" in ostler("engine", "seal", "e", *words).stdout
        ostler("engine", "remove", "e", *words)
    ostler("engine", "remove", "e", code=2)
    ostler("engine", "add", "e", "--file", "tac", code=2)
    assert [it["entry"]["replyField"] for it in ostler.json("engine", "list", "e")["engines"]] == ["result"]


def test_an_engine_that_stays_after_a_reply_with_no_line_end_is_ended(ostler):
    register(ostler, shell(ostler, "e", """printf '{\\n"result": "done"\\n}'; sleep 600"""))
    assert reply(ostler, "go") == "done"


def test_a_session_that_the_engine_has_lost_says_how_to_go_on(ostler):
    file = shell(ostler, "e", """[ $1 = new ] && echo '{"result": "ok", "id": "1"}'""")
    register(ostler, file, argsNew=["new"], argsResume=["{sessionId}"], sessionIdField="id")
    assert reply(ostler, "one") == "ok"
    assert "--session" in failure(ostler)[1]
    assert reply(ostler, "--session", "fresh", "one") == "ok"


def test_read_only_folders_in_a_home_can_be_deleted(box):
    box.engine()
    box.check({"run('sh', '-c', 'mkdir -p cache/a/b; chmod 0 cache/a; chmod 500 cache; ls -d cache')": "cache"})
    box("agent", "remove", "probe", "--force", "--delete")
    assert not box.home("probe").exists()


def test_with_no_bubblewrap_the_turn_is_refused(ostler):
    register(ostler, "cat", argsNew=[], **TEXT)
    ostler("daemon", "stop")
    bwrap = shutil.which("bwrap")
    ostler.env["PATH"] = "/usr/bin:/bin"
    hidden = [bwrap, "--dev-bind", "/", "/", "--ro-bind", "/dev/null", bwrap]
    commands = ["sh", "-c", '"$0" agent ask e --json hi; "$0" daemon stop >&2', BINARY]
    done = subprocess.run(hidden + commands, env=ostler.env, capture_output=True, text=True, timeout=60, check=True)
    assert json.loads(done.stdout)["stop_reason"] == "no-sandbox" and "Install the package bubblewrap" in done.stderr


def test_a_provider_that_does_not_know_the_path_is_named_as_the_cause(ostler, provider):
    provider.script = lambda call: call.reply({"error": {"message": "no such path"}}, status=404)
    ostler("route", "add", "main", "--url", provider.url)
    register(ostler, python(ostler, "e", "sys.exit(model() != 200)"), model="main|vendor/model-1")
    reason, message = failure(ostler)
    assert reason == "exit-status" and "its provider" in message and "404" in message


def test_a_model_with_a_slash_is_matched_by_a_star(ostler, provider):
    ostler("route", "add", "main", "--url", provider.url + "/v1")
    register(ostler, python(ostler, "e", "say(result=model('vendor/large'))"), model="main|small")
    reason, message = failure(ostler)
    assert reason == "policy" and "main|vendor/large" in message
    ostler("policy", "allow", "e", "--caller", "owner", "model", "main|*")
    assert reply(ostler, "go") == "200"


@pytest.mark.parametrize("sandbox", ["true", "false"])
def test_a_home_has_neither_the_user_s_settings_nor_another_caller_s_files(ostler, sandbox):
    (ostler.folder / ".claude").mkdir()
    (ostler.folder / ".claude/settings.json").write_text("{}")
    file = shell(ostler, "e", 'echo "$OSTLER_CALLER" >> seen; cat ~/.claude/settings.json ~/seen; true')
    register(ostler, file, {"sandbox.enabled": sandbox}, **TEXT)
    door = Door(ostler, "e").start()
    alice, bob = door.pair("alice"), door.pair("bob")
    assert reply(ostler, "go") == "owner"
    assert [task_reply(caller.ask("go")) for caller in (alice, bob, alice)] == ["alice", "bob", "alice\nalice"]


def test_every_package_of_every_runner_is_pinned():
    files = list(ROOT.glob("examples/frameworks/*/requirements.txt"))
    lines = [line for file in files for line in file.read_text().splitlines() if not line.startswith("#")]
    assert len(files) == 10 and [line for line in lines if "==" not in line] == []
