"""Each limit in the docs that no other test holds: at it and past it, with Ostler's memory and CPU time capped."""

import functools
import json
import os
import resource

import pytest
from support import engines
from support.agents import IDLE
from support.door import request
from support.training import MANIFEST, Zoo

pytest_plugins = ["support.door", "support.web"]

MB = 1 << 20


def cap():
    for kind, most in [(resource.RLIMIT_DATA, 512 * MB), (resource.RLIMIT_CPU, 20)]:
        resource.setrlimit(kind, (most, most))


@pytest.fixture
def capped(ostler):
    """Runs a command under the caps. The daemon has them from its start."""
    run = functools.partial(ostler, preexec_fn=cap)
    run("agent", "list")
    return run


def lines(pattern, count):
    return "".join(pattern.format(number) + "\n" for number in range(count))


def padded(file, size):
    file.write_text(file.read_text().ljust(size))
    return file


def manifest(ostler, extra):
    return ["agent", "register", "a", "--manifest", ostler.adapter("a", IDLE, extra)]


def manifest_size(ostler, size):
    words = manifest(ostler, "")
    padded(words[-1] / "adapter.toml", size)
    return words


def placeholders(ostler, count):
    return manifest(ostler, f'[templates.files]\na = "{"{{model}}" * count}"')


def key_parts(ostler, count):
    return manifest(ostler, f'[config.model]\nfile = {{ path = "a", key = "{".".join("k" * count)}" }}')


def entry_size(ostler, size):
    return ["agent", "register", "a", "--engine", padded(engines.entry(ostler, "cat"), size)]


def carriers(ostler, count):
    return ["agent", "register", "a", "--engine", engines.entry(ostler, "cat", argsNew=["{input}"] * count)]


def name(_, length):
    return ["agent", "register", "n" * length, "--kind", "mock"]


def pool_name(_, length):
    return ["pool", "create", "n" * length, "--tokens", 1]


def config_value(ostler, size):
    ostler("agent", "register", "a", "--kind", "mock", code=None)
    return ["agent", "config", "set", "a", "agent.X", "x" * size]


def harness(ostler, more=""):
    zoo = Zoo(ostler)
    zoo.write({"template/adapter.yaml": MANIFEST.replace("check.py", "more") + more})
    return ["harness", "check", zoo.folder / "template"]


def yaml_size(ostler, size):
    words = harness(ostler)
    padded(words[-1] / "adapter.yaml", size)
    return words


def yaml_levels(ostler, levels):
    return harness(ostler, "origin:\n  version: " + "[" * (levels - 2) + "]" * (levels - 2))


def harness_size(ostler, size):
    words = harness(ostler)
    (more := words[-1] / "more").write_text("")
    os.truncate(more, size - sum(file.stat().st_size for file in words[-1].iterdir()))
    return words


def harness_entries(ostler, count):
    words = harness(ostler)
    for number in range(count - 4):
        (words[-1] / "more" / str(number)).mkdir(parents=True, exist_ok=True)
    return words


def task_line(ostler, size):
    zoo = Zoo(ostler)
    with (zoo.folder / "tasks.jsonl").open("a") as file:
        file.write('{"id": 1'.ljust(size - 1) + "}\n")
    return zoo.words("check")


LIMITS = [
    (manifest_size, MB, "adapter.toml: is larger than 1,048,576 bytes"),
    (placeholders, 1000, "templates: has more than 1000 placeholders"),
    (key_parts, 32, "file.key: has more than 32 parts"),
    (entry_size, MB, "entry.json: is larger than 1,048,576 bytes"),
    (carriers, 16, "more than 16 placeholders"),
    (name, 128, "up to 128"),
    (pool_name, 32, "up to 32"),
    (config_value, 100_000, "over 100000 bytes"),
    (yaml_size, MB, "adapter.yaml: is larger than 1,048,576 bytes"),
    (yaml_levels, 64, "adapter.yaml:10: is nested more than 64 levels deep"),
    (harness_size, 64 * MB, "goes past the limit of 64 MiB"),
    (harness_entries, 10_000, "at most 10000 files and folders"),
    (task_line, 16 * MB, "tasks.jsonl:17: the line is over 16 MiB"),
]


@pytest.mark.parametrize(("command", "limit", "said"), LIMITS, ids=[row[0].__name__ for row in LIMITS])
def test_a_limit_is_allowed_and_one_more_is_named(ostler, capped, command, limit, said):
    capped(*command(ostler, limit))
    capped("agent", "remove", "a", "--delete", code=None)
    past = capped(*command(ostler, limit + 1), code=None)
    assert past.returncode in (1, 2) and said in past.stdout + past.stderr, past


def test_standard_input_is_never_cut_short(capped):
    capped("secret", "set", "K", input="x" * 65_536 + "\r\n")
    assert "65536 bytes" in capped("secret", "set", "K", input="x" * 65_537, code=1).stderr
    capped("agent", "register", "e", "--engine", "text", "--file", "wc")
    assert capped("agent", "ask", "e", "-", input="x" * 16 * MB + "\n").stdout.split()[-1] == str(16 * MB)
    for past in ("x" * 16 * MB + "\nmore", "€" * 6 * MB):
        assert "over 16 MB" in capped("agent", "ask", "e", "-", input=past, code=2).stderr


def test_a_tasks_file_past_its_limits_is_refused_before_it_is_parsed(ostler, capped):
    zoo = Zoo(ostler)
    zoo.write({"tasks.jsonl": "{}\n" * 1_000_001})
    assert "tasks.jsonl:1000001: has more than 1,000,000 tasks" in capped(*zoo.words("check"), code=1).stdout
    os.truncate(zoo.folder / "tasks.jsonl", 512 * MB + 1)
    assert "tasks.jsonl: is larger than 536,870,912 bytes" in capped(*zoo.words("check"), code=1).stdout


def test_tasks_take_about_as_much_memory_as_their_file(ostler, capped):
    zoo = Zoo(ostler)
    with (zoo.folder / "tasks.jsonl").open("a") as file:
        file.write(lines('{{"id": {}, "vector": [' + "0," * 8200 + "0]}}", 500))
    assert "8 train" in capped(*zoo.words("check")).stdout


def test_a_manifest_full_of_keys_does_not_stall_the_daemon(ostler, capped):
    long_key = f'[config."agent.{"A" * 500_000}"]\n' + lines("a{} = 1", 40_000)
    assert "unknown key" in capped(*manifest(ostler, long_key), code=1).stderr
    capped(*manifest(ostler, "[defaults]\n" + lines('"agent.A{}" = ""', 50_000)))


def test_a_secrets_file_full_of_mistakes_does_not_stall_the_daemon(ostler, capped):
    file = ostler.state / "secrets.toml"
    file.touch(0o600)
    file.write_text(f"# {'x' * 3 * MB}\n" + lines("K{} = 1", 1000))
    assert len(capped("secret", "list").stdout.split()) == 1000
    padded(file, 4 * MB + 1)
    assert "secrets.toml: is larger than 4,194,304 bytes" in capped("secret", "list", code=1).stderr


@pytest.mark.parametrize("full", [lines('K{} = "x"', 1000), 'K0 = "x"\n#'.ljust(4 * MB)], ids=["count", "size"])
def test_a_secret_that_would_make_the_file_unreadable_is_refused(ostler, capped, full):
    file = ostler.state / "secrets.toml"
    file.touch(0o600)
    file.write_text(full)
    assert "1000 secrets and 4 MB" in capped("secret", "set", "MORE", input="x", code=1).stderr
    assert "K0" in capped("secret", "list").stdout
    file.write_text(lines('K{} = "x"', 1001))
    assert "more than 1000 secrets" in capped("secret", "list", code=1).stderr


def test_the_web_port_takes_16_mb_of_text_in_a_body_of_32(ostler, capped, web):
    ostler.start("a", "exec cat >/dev/null")

    def send(text, size):
        with web.open("POST", "agents/a/send", json.dumps({"text": text}).encode().ljust(size)) as response:
            return response.status, response.read().decode()

    assert send("x" * 16 * MB, 32 * MB)[0] == 200
    assert "16 MB at most" in send("x" * (16 * MB + 1), 0)[1]
    assert send("x", 32 * MB + 1)[0] == 413


def test_the_door_s_limits_of_headers_and_nesting(capped, alice):
    # The client adds three headers.
    headers = [{f"X-{number}": "x" for number in range(count - 3)} for count in (100, 101)]
    assert [alice.fetch(headers=it).status for it in headers] == [200, 431]

    def nested(levels):
        lists = "[" * (levels - 2) + "]" * (levels - 2)
        return json.loads(
            alice.fetch("POST", "/", request("ListTasks", x=0).replace(b"0}", f"{lists}}}".encode())).data
        )

    assert "result" in nested(127)
    assert nested(128)["error"]["code"] == -32700
