"""Engines' entries are sealed, and changed only through Ostler."""

import json

import pytest
from support.driver import BINARY
from support.engines import ask, entry, failure, register, reply, shell

ECHO = """printf '{"result": "%s"}\\n' "$*$TOKEN" """


def store(ostler):
    return ostler.state / "stalls/e/store.sealed"


def test_set_changes_one_field_for_the_next_turn_and_keeps_the_wrapper(ostler):
    wrapper = shell(ostler, "wrap", 'exec "$@" wrapped')
    register(ostler, shell(ostler, "e", ECHO), wrapper=wrapper)
    before = json.loads(ostler("engine", "export", "e").stdout)
    assert reply(ostler, "a") == "a wrapped"
    ostler("engine", "set", "e", "argsNew", '["-v", "{message}"]')
    assert reply(ostler, "a") == "-v a wrapped"
    assert json.loads(ostler("engine", "export", "e").stdout) == before | {"argsNew": ["-v", "{message}"]}
    assert "replyField" in ostler("engine", "set", "e", "replyFeild", "x", code=2).stderr
    assert "invalid type" in ostler("engine", "set", "e", "nativeSession", "maybe", code=2).stderr
    assert "no longer has a wrapper" in ostler("engine", "add", "e", "default", "--file", before["file"]).stderr


def test_more_engines_stand_behind_one_identity_each_with_its_sessions(ostler):
    register(ostler, shell(ostler, "e", ECHO))
    identity = ostler("identity", "e").stdout
    second = entry(ostler, shell(ostler, "e", ECHO), argsNew=["new"], argsResume=["again"])
    ostler("engine", "add", "e", "second", "--engine", second)
    assert [reply(ostler, *words) for words in (["a"], *[["--engine", "second", "a"]] * 2)] == ["a", "new", "again"]
    assert [(it["name"], it["sealed"]) for it in ostler.json("engine", "list", "e")["engines"]] == [
        ("default", True),
        ("second", True),
    ]
    ostler("engine", "remove", "e", "second")
    assert "no engine named" in ask(ostler, "--engine", "second", "a", code=3).stderr
    ostler("agent", "remove", "e", "--force")
    register(ostler, shell(ostler, "e", ECHO))
    assert ostler("identity", "e").stdout == identity
    ostler("agent", "register", "m", "--kind", "mock")
    ostler("engine", "add", "m", "x", "--engine", second, code=5)


def test_secrets_in_an_entry_are_hidden_everywhere_unless_asked_for(ostler):
    engine = shell(ostler, "e", """echo "$TOKEN $API_TOKEN" >&2; echo "{\\"result\\": \\"$TOKEN ${#API_TOKEN}\\"}" """)
    ostler("secret", "set", "T", input="canary-stored")
    register(ostler, engine, env={"TOKEN": "secret:T", "API_TOKEN": "canary-literal"})
    shown = [reply(ostler, "a"), *ostler.log("e")]
    shown += [ostler("engine", *words).stdout for words in (["show", "e"], ["list", "e", "--json"], ["export", "e"])]
    assert shown[0].endswith(" 14") and "canary" not in "".join(shown)
    assert b"canary" not in store(ostler).read_bytes() and str(engine).encode() not in store(ostler).read_bytes()
    out = ostler.folder / "out.json"
    out.write_text("")
    out.chmod(0o644)
    ostler("engine", "export", "e", "--out", out)
    assert out.stat().st_mode & 0o777 == 0o600
    assert "--plaintext" in ostler("engine", "add", "e", "copy", "--engine", out, code=1).stderr
    ostler("engine", "export", "e", "--plaintext", "--out", out)
    assert json.loads(out.read_text())["env"] == {"TOKEN": "secret:T", "API_TOKEN": "canary-literal"}
    ostler("engine", "add", "e", "copy", "--engine", out)


@pytest.mark.parametrize("how", ["flip", "cut", "delete", "older", "another's"])
def test_a_store_that_was_touched_is_refused_until_it_is_restored(ostler, how):
    register(ostler, shell(ostler, "e", ECHO), name="other")
    register(ostler, shell(ostler, "e", ECHO))
    older = store(ostler).read_bytes()
    ostler("policy", "deny", "e", "--caller", "*", "ask")
    good = store(ostler).read_bytes()
    assert reply(ostler, "a") == "a"
    bad = {
        "flip": good[:40] + bytes([good[40] ^ 1]) + good[41:],
        "cut": good[:-1],
        "older": older,
        "another's": (ostler.state / "stalls/other/store.sealed").read_bytes(),
    }
    store(ostler).unlink() if how == "delete" else store(ostler).write_bytes(bad[how])
    for _ in range(2):
        for command in (["agent", "ask", "e", "a"], ["policy", "allow", "e", "--caller", "*", "ask"]):
            assert "sealed store of 'e' is refused" in ostler(*command, code=1).stderr
        ostler.kill_daemon()
    store(ostler).write_bytes(good)
    assert reply(ostler, "a") == "a"


def test_a_reset_gives_a_new_key_and_an_empty_store(ostler):
    register(ostler, shell(ostler, "e", ECHO), argsResume=["again"])
    before = ostler("identity", "e").stdout
    assert reply(ostler, "a") == "a"
    ostler("identity", "e", "--reset", code=4)
    ostler("agent", "stop", "e")
    store(ostler).write_text("spoilt")
    assert ostler("identity", "e", "--reset").stdout not in ("", before)
    ostler("engine", "add", "e", "default", "--engine", ostler.folder / "entry.json")
    assert reply(ostler, "a") == "a"


@pytest.mark.parametrize("part", ["file", "wrapper", "script"])
def test_a_changed_program_is_refused_until_it_is_sealed_again(ostler, part):
    files = {"file": shell(ostler, "e", ECHO), "wrapper": shell(ostler, "wrap", 'exec "$@"')}
    if part == "script":
        register(ostler, "sh", argsNew=[files["file"], "{message}"])
    else:
        register(ostler, files["file"], wrapper=files["wrapper"])
    assert reply(ostler, "a") == "a"
    changed = files.get(part, files["file"])
    changed.write_text(changed.read_text() + "\n")
    reason, message = failure(ostler)
    assert reason == "engine-changed" and str(changed) in message and "ostler engine seal e" in message
    assert "changed" in ostler("engine", "list", "e").stdout
    ostler("engine", "seal", "e")
    assert reply(ostler, "a") == "a"


@pytest.mark.parametrize("field", ["file", "wrapper", "workdir"])
def test_nothing_inside_the_state_folder_can_be_sealed_even_by_a_link(ostler, field):
    engine = shell(ostler, "e", ECHO)
    register(ostler, engine)
    inside = ostler.home("e") / "hidden"
    inside.mkdir() if field == "workdir" else inside.write_bytes(engine.read_bytes())
    (ostler.folder / "link").symlink_to(inside)
    for path in (inside, ostler.folder / "link"):
        assert "inside the state folder" in ostler("engine", "set", "e", field, path, code=1).stderr
    assert reply(ostler, "a") == "a"


def test_an_engine_cannot_change_its_store_or_read_its_key_even_with_no_sandbox(ostler):
    tries = ["policy allow e --caller x ask", "identity e --key", "engine export e --plaintext", "engine list e"]
    engine = "".join(f"'{BINARY}' {words} >/dev/null 2>&1; printf $?\n" for words in tries)
    config = {"sandbox.enabled": "false", "agent.OSTLER_STATE_DIR": ostler.state}
    register(ostler, shell(ostler, "e", engine), config, output="text", replyField=None)
    assert reply(ostler, "a") == "1110"
