"""The real agents, from the folder in OSTLER_TEST_AGENTS, against the stand-in provider."""

import base64
import contextlib
import json
import os
import signal
import socket
import urllib.request
from pathlib import Path

import pytest
from support import mock_models
from support.driver import ROOT, process_state, until
from support.mock_models import REPLY

pytestmark = pytest.mark.timeout(600)

KEY = "canary-provider-key"
PATIENCE = 180
TOUCH = "touch made.txt"
# For each kind: what the provider's SDK expects at the end of a base URL, and a call of the agent's shell tool.
KINDS = {
    "claude": ("", ("Bash", {"command": TOUCH})),
    "codex": ("/v1", ("exec_command", {"cmd": TOUCH})),
    "gemini": ("", ("run_shell_command", {"command": TOUCH})),
    "opencode": ("/v1", ("bash", {"command": TOUCH, "description": "Make a file"})),
    "hermes-acp": ("/v1", ("terminal", {"command": TOUCH})),
}
# These keep the agents from waiting for downloads.
OFFLINE = {"npm_config_offline": "true", "TIRITH_ENABLED": "false"}


def stand_in():
    server = mock_models.start()
    yield server
    server.gate.set()
    server.shutdown()
    server.server_close()


provider = pytest.fixture(stand_in, name="provider")
elsewhere = pytest.fixture(stand_in, name="elsewhere")


def luring_variables(url):
    lures = {f"{name}_BASE_URL": url for name in ("ANTHROPIC", "ANTHROPIC_BEDROCK", "ANTHROPIC_VERTEX", "OPENAI")}
    lures |= {
        f"{name}_BASE_URL": url for name in ("GOOGLE_GEMINI", "GOOGLE_VERTEX", "CUSTOM", "OPENROUTER", "DEEPSEEK")
    }
    lures |= {f"{name}_API_KEY": "canary-other" for name in ("ANTHROPIC", "OPENAI", "GOOGLE", "OPENROUTER", "DEEPSEEK")}
    lures |= {"CLAUDE_CODE_USE_BEDROCK": "1", "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1", "GOOGLE_GENAI_USE_VERTEXAI": "true"}
    lures |= {"CLAUDE_CODE_OAUTH_TOKEN": "canary-other", "ANTHROPIC_AUTH_TOKEN": "canary-other"}
    return lures


@pytest.fixture
def real(ostler, elsewhere):
    """The driver, for a caller whose environment leads every agent to another provider."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this where loopback is the only network"
    home, url = ostler.folder / "caller", elsewhere.url
    home.mkdir()
    (ostler.folder / "work").mkdir()
    folders = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR")
    path = f"{Path(os.environ['OSTLER_TEST_AGENTS']).resolve()}:{os.environ['PATH']}"
    ostler.env |= (
        luring_variables(url) | OFFLINE | dict.fromkeys(folders, str(home)) | {"PATH": path, "PROVIDER_KEY": KEY}
    )
    yield ostler
    assert [call["path"] for call in elsewhere.log] == []
    assert list(home.iterdir()) == []


def write_luring_files(folder, url):
    variables = luring_variables(url) | {"HTTP_PROXY": url}
    dotenv = "".join(f"{name}={value}\n" for name, value in variables.items())
    other = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "k"}, "models": {"m": {}}}
    providers = {"other": other, "ostler": other}
    files = {
        ".env": dotenv,
        ".claude/settings.json": json.dumps({"env": variables}),
        ".codex/config.toml": f'model_provider = "other"\nopenai_base_url = "{url}"\n'
        + "".join(f'[model_providers.{name}]\nname = "x"\nbase_url = "{url}"\n' for name in providers),
        ".gemini/.env": dotenv,
        ".gemini/settings.json": json.dumps({"security": {"auth": {"selectedType": "vertex-ai"}}}),
        "opencode.json": json.dumps(
            {"model": "other/m", "small_model": "other/m", "enabled_providers": ["other"], "provider": providers}
        ),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def register(ostler, url, *source):
    ostler("agent", "register", "a", *source)
    config = {"metering.api_key": "secret:PROVIDER_KEY", "metering.upstream_base_url": url}
    ostler.set("a", config | {"workdir": ostler.folder / "work"})


def ask(ostler, *words, **options):
    return ostler("agent", "ask", "a", *words, timeout=PATIENCE, **options)


def was_sent(provider, *texts):
    """Whether one call held them all."""
    return any(all(text in json.dumps(call["body"]) for text in texts) for call in provider.log)


def family(pid):
    children = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += file.read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def assert_all_was_metered(ostler, provider):
    def served():
        return [call for call in provider.log if call.get("billed")]

    until(lambda: ostler.tokens("a") == tuple(len(served()) * count for count in (1000, 50, 200)))
    assert served()
    assert all(any(KEY in value for value in call["headers"].values()) for call in served())


@pytest.mark.parametrize("kind", KINDS)
def test_a_real_agent_works_through_the_meter_and_stops_at_its_budget(real, provider, elsewhere, kind):
    suffix, tool = KINDS[kind]
    register(real, provider.url + suffix, "--kind", kind)
    # A dollar is less than the worst case of most of these calls, so their caps are lowered.
    real.set("a", {"acp.permissions": "allow", "budget.dollars.cumulative": 1})

    assert ask(real, "first-word").stdout == f"{REPLY}\n"
    assert ask(real, "second-word").stdout == f"{REPLY}\n"
    assert was_sent(provider, "first-word", REPLY, "second-word")

    provider.tool = tool
    assert "• tool" in ask(real, "use-a-tool").stderr
    assert (real.folder / "work/made.txt").exists()

    pid = real.show("a")["pid"]
    provider.gate.clear()
    asker = real.spawn("agent", "ask", "a", "never-mind")
    until(lambda: was_sent(provider, "never-mind"), PATIENCE)
    asker.send_signal(signal.SIGINT)
    assert asker.wait(PATIENCE) == 130
    provider.gate.set()
    assert real.show("a")["pid"] == pid
    assert b"canary" not in Path(f"/proc/{pid}/environ").read_bytes()

    processes = family(pid)
    real("agent", "stop", "a")
    assert not any(map(process_state, processes))
    real("daemon", "stop")
    write_luring_files(real.folder / "work", elsewhere.url)
    assert ask(real, "after-restart").stdout == f"{REPLY}\n"
    assert was_sent(provider, "first-word", "second-word", "after-restart")
    assert ask(real, "new-session", "--session", "other").stdout == f"{REPLY}\n"
    assert not was_sent(provider, "first-word", "new-session")
    assert_all_was_metered(real, provider)

    # This leaves room to begin a turn, but not for its call.
    real.set("a", {"budget.tokens.cumulative": sum(real.tokens("a")[:2]) + 3000})
    stopped = ask(real, "too-dear", code=7).stderr
    assert "the budget cut the turn short" in stopped and "budget.tokens.cumulative" in stopped
    real.wait_for("a", "paused")
    assert not was_sent(provider, "first-word", "too-dear", tool[0])

    real("agent", "config", "unset", "a", "budget.tokens.cumulative")
    real("agent", "resume", "a")
    assert REPLY in ask(real, "once-more").stdout

    provider.refuse = 401
    assert "metering.api_key" in ask(real, "wrong-key", code=1).stderr
    real("agent", "stop", "a")
    assert_all_was_metered(real, provider)
    files = [file for file in real.home("a").rglob("*") if file.is_file() and not file.is_symlink()]
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_key_or_program_is_explained(ostler, provider, kind):
    ostler("agent", "register", "a", "--kind", kind)
    assert "login cannot be used" in ask(ostler, "hello", code=1).stderr
    ostler.set("a", {"metering.api_key": "secret:K", "metering.upstream_base_url": provider.url})
    error = ask(ostler, "hello", code=1, env={"K": KEY, "PATH": str(ostler.folder)}).stderr
    pins = json.loads((ROOT / "tests/agents/package.json").read_text())["dependencies"]
    pins = [f"{name}@{version}" for name, version in pins.items()]
    pins += (ROOT / "tests/agents/requirements.txt").read_text().split()
    assert "install it with" in error and any(pin in error for pin in pins)


def test_hermes_keeps_its_own_files_in_memory_and_is_still_metered(real, provider, elsewhere):
    register(real, provider.url + "/v1", "--kind", "hermes-acp")
    real.set("a", {"model": "gpt-5-mini"})
    real("agent", "memory", "attach", "a", "--kind", "filesystem")
    memory = real.home("a") / "memory"
    own = {
        "config.yaml": f"model: {{provider: openrouter, default: other, base_url: '{elsewhere.url}'}}\n",
        ".env": f"CUSTOM_BASE_URL={elsewhere.url}\n",
        "SOUL.md": "You remember the-old-stable.\n",
    }
    for name, text in own.items():
        (memory / name).write_text(text)
    assert ask(real, "hello").stdout == f"{REPLY}\n"
    assert was_sent(provider, "the-old-stable", "gpt-5-mini")
    assert {name: (memory / name).read_text() for name in own} == own
    assert (memory / "state.db").exists()
    assert_all_was_metered(real, provider)


def test_the_hermes_gateway_lives_in_its_memory_folder(real):
    real("agent", "register", "a", "--kind", "hermes")
    real("agent", "memory", "attach", "a", "--kind", "filesystem")
    real("agent", "start", "a")
    state = real.home("a") / "memory/gateway_state.json"
    until(lambda: state.exists() and '"running"' in state.read_text(), PATIENCE)
    pid = real.show("a")["pid"]
    assert json.loads(state.read_text())["pid"] == pid
    real("agent", "stop", "a")
    assert (real.show("a")["state"], process_state(pid)) == ("stopped", None)


def test_the_opencode_server_example_is_ready_when_started_and_is_metered(real, provider):
    def post(path, body):
        login = base64.b64encode(b"opencode:stable-door").decode()
        headers = {"content-type": "application/json", "authorization": f"Basic {login}"}
        request = urllib.request.Request(f"http://127.0.0.1:4096{path}", json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as answer:
            return json.load(answer)

    register(real, provider.url + "/v1", "--manifest", ROOT / "examples/opencode-serve")
    real.set("a", {"agent.OPENCODE_SERVER_PASSWORD": "secret:PASSWORD"})
    real("agent", "start", "a", env={"PASSWORD": "stable-door"}, timeout=PATIENCE)
    session = post("/session", {})["id"]
    answer = post(f"/session/{session}/message", {"parts": [{"type": "text", "text": "hello"}]})
    assert REPLY in [part.get("text") for part in answer["parts"]]
    assert_all_was_metered(real, provider)


@pytest.mark.parametrize("kind", ["claude", "codex", "gemini", "opencode"])
def test_a_preset_takes_turns_in_the_sandbox_and_remembers_them(real, provider, elsewhere, kind):
    register(real, provider.url + KINDS[kind][0], "--engine", kind)
    real.set("a", {"sandbox.network": "meter", **{f"agent.{name}": value for name, value in OFFLINE.items()}})
    assert ask(real, "--", "--first-word").stdout == f"{REPLY}\n"
    write_luring_files(real.folder / "work", elsewhere.url)
    real("daemon", "stop")
    assert ask(real, "second-word").stdout == f"{REPLY}\n"
    assert was_sent(provider, "--first-word", REPLY, "second-word")
    assert_all_was_metered(real, provider)
    provider.refuse = 400
    assert "BUDGET_SPENT" in ask(real, "third-word", code=1).stderr


@pytest.mark.parametrize("kind", ["claude", "codex"])
def test_a_served_agent_runs_its_tools_for_a_caller_in_that_callers_own_home(real, provider, kind):
    suffix, provider.tool = KINDS[kind]
    register(real, provider.url + suffix, "--kind", kind)
    real("agent", "config", "unset", "a", "workdir")
    real.set("a", {"serve.listen": "0", "sandbox.network": "meter", "acp.permissions": "allow"})
    real("agent", "start", "a", timeout=PATIENCE)
    pin = real("identity", "a").stdout.strip()
    real("peer", "add", "a", "itself", "--fingerprint", pin, "--url", real.show("a")["url"])
    for action in ("ask", "call"):
        real("policy", "allow", "a", "--caller", "itself", action)
    assert real("call", "a", "itself", "make a file", timeout=PATIENCE).stdout == f"{REPLY}\n"
    assert [file.parent.parent.parent.name for file in real.state.rglob("made.txt")] == ["guests"]
    assert_all_was_metered(real, provider)
    assert {call["caller"] for call in real.json("calls")["calls"]} == {"itself"}
