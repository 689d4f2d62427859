"""`ostler ui`: opening, keeping and closing the port, and who may use it."""

import contextlib
import http.client
import json
import re
import socket
import stat
from pathlib import Path

import pytest
from support import engines
from support.driver import BINARY, until
from support.web import Web

pytest_plugins = ["support.web"]


def listening(ostler):
    """The daemon's listening TCP sockets, as the kernel spells their addresses."""
    held = set()
    for fd in Path(f"/proc/{ostler.daemon()['pid']}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(str(fd.readlink()))
    rows = [line.split() for table in ("tcp", "tcp6") for line in Path("/proc/net", table).read_text().splitlines()[1:]]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


def wait_until_cut(stream):
    with contextlib.suppress(http.client.IncompleteRead, ConnectionError):
        stream.response.read()


def port(web):
    return int(web.address.rpartition(":")[2])


def test_no_port_is_open_until_asked_for_and_then_only_on_loopback(ostler):
    ostler("agent", "list")
    assert listening(ostler) == []
    link = ostler("ui", "--no-open").stdout
    number = re.fullmatch(r"http://127\.0\.0\.1:(\d+)/#token=[\w-]{32,}\n", link)[1]
    assert listening(ostler) == [f"0100007F:{int(number):04X}"]
    assert ostler("ui", "--no-open").stdout == link


def test_the_port_and_tokens_outlast_the_daemon_and_are_in_no_file(ostler, web):
    onlooker = Web(ostler, "--read-only")
    for end_daemon in [ostler.kill_daemon, lambda: ostler("daemon", "stop")]:
        end_daemon()
        ostler("agent", "list")
        assert [it.get("status")["access"] for it in (web, onlooker)] == ["full", "read-only"]
    stored = b"".join(file.read_bytes() for file in ostler.state.rglob("*") if file.is_file())
    assert web.token.encode() not in stored and onlooker.token.encode() not in stored


def test_rotating_cuts_off_the_old_tokens_and_their_streams(ostler, web):
    onlooker = Web(ostler, "--read-only")
    stream = onlooker.stream("fleet/stream")
    new = Web(ostler, "--rotate")
    wait_until_cut(stream)
    assert new.address == web.address
    assert [it.status("GET", "agents") for it in (web, onlooker, new)] == [401, 401, 200]


def test_closing_lasts_and_forgets_the_tokens(ostler, web):
    stream = web.stream("fleet/stream")
    assert "Closed" in ostler("ui", "--close").stdout
    wait_until_cut(stream)
    assert listening(ostler) == []
    ostler.kill_daemon()
    assert "not open" in ostler("ui", "--close").stderr
    assert Web(ostler).token != web.token


def test_a_port_that_was_taken_meanwhile_gives_way_to_a_new_one_with_new_tokens(ostler, web):
    ostler("daemon", "stop")
    with socket.create_server(("127.0.0.1", port(web))):
        opened = ostler.json("ui")
    assert opened["listen"] != web.address and opened["token"] != web.token
    assert "has taken" in opened["notes"][0]


def test_a_chosen_port_is_used_or_else_nothing_changes(ostler, web):
    with socket.create_server(("127.0.0.1", 0)) as other:
        chosen = other.getsockname()[1]
        assert f"cannot listen on 127.0.0.1:{chosen}" in ostler("ui", "--json", "--listen", chosen, code=1).stderr
        assert web.status("GET", "agents") == 200
    moved = Web(ostler, "--listen", chosen)
    assert (port(moved), moved.token, len(listening(ostler))) == (chosen, web.token, 1)
    assert "such as 7070" in ostler("ui", "--listen", "everywhere", code=2).stderr


def test_the_browser_gets_the_link_in_a_private_file_and_not_on_its_command_line(ostler):
    opener = ostler.folder / "xdg-open"
    opener.write_text(f'#!/bin/sh\necho "$@" > {ostler.folder}/new; mv {ostler.folder}/new {ostler.folder}/opened\n')
    opener.chmod(0o755)
    link = ostler("ui", env={"PATH": f"{ostler.folder}:{ostler.env['PATH']}"}).stdout.strip()
    until((ostler.folder / "opened").exists)
    file = Path((ostler.folder / "opened").read_text().strip())
    assert link in file.read_text() and stat.S_IMODE(file.stat().st_mode) == 0o600
    ostler("ui", "--close")
    assert not file.exists()
    assert "open the link yourself" in ostler("ui", env={"PATH": "/nowhere"}).stderr


def operations(web):
    for path, item in web.document["paths"].items():
        for method in item:
            yield method.upper(), re.sub(r"{\w+}", "a", path)


def test_every_operation_needs_a_token(web):
    wrong = [None, "Bearer", f"Bearer {web.token[:-1]}", f"Bearer {web.token}0", f"Basic {web.token}"]
    for method, path in [*operations(web), ("GET", "/api/v1/nothing"), ("GET", f"/metrics?token={web.token}")]:
        assert {web.status(method, path, headers={"authorization": it}) for it in wrong} == {401}, path


def test_the_read_only_token_changes_nothing_and_sees_no_config(ostler):
    ostler.register("a", "exec cat", {"agent.KEY": "canary-plain"})
    onlooker = Web(ostler, "--read-only")
    for method, path in operations(onlooker):
        is_allowed = method == "GET" and not path.endswith("/config")
        with onlooker.open(method, path) as response:
            assert response.status == (200 if is_allowed else 403), path
            assert path.endswith("/stream") or b"canary" not in response.read()


@pytest.mark.parametrize("path", ["/", "agents", "/metrics"])
def test_other_sites_are_refused_even_with_the_token(web, path):
    def status(**headers):
        return web.status("GET", path, headers=headers)

    for host in [f"example.test:{port(web)}", "127.0.0.1.example.test", "localhost@example.test", "192.0.2.1", ""]:
        assert status(host=host) == 403, host
    for origin in ["http://example.test", "null", "http://127.0.0.1:1", f"http://{web.address}.example.test"]:
        assert status(origin=origin) == 403, origin
    assert status(origin=f"http://{web.address}") == 200
    assert status(host="LocalHost:9", origin="http://localhost:9") == 200


def test_a_proxy_s_name_can_be_allowed(ostler):
    web = Web(ostler, "--allow-host", "Fleet.Example.Test")
    assert (
        web.status("GET", "agents", headers={"host": "fleet.example.test", "origin": "https://fleet.example.test"})
        == 200
    )
    assert "not a host name" in ostler("ui", "--json", "--allow-host", "https://a/", code=2).stderr


def test_an_agent_cannot_get_a_token(ostler, web):
    commands = ["ui --no-open", "ui --no-open --read-only", "ui --close", "daemon status --json"]
    script = "".join(f"'{BINARY}' {command}; " for command in commands)
    ostler.start("a", f"export OSTLER_STATE_DIR='{ostler.state}'; {script} echo done; exec cat")
    until(lambda: "done" in ostler.log("a"))
    log = "\n".join(ostler.log("a"))
    assert log.count("a supervised process may not") == 3 and "launcher_pid" in log
    assert web.token not in log and web.status("GET", "agents") == 200


def test_a_sandboxed_engine_finds_no_token_and_is_refused_without_one(ostler, web):
    probe = f"""
        try: urllib.request.urlopen("http://{web.address}/api/v1/agents")
        except urllib.error.HTTPError as error: say(result=[error.code, os.path.exists({str(ostler.state / "agents")!r})])
    """
    engines.register(ostler, engines.python(ostler, "e", probe))
    assert json.loads(engines.reply(ostler, "go")) == [401, False]
